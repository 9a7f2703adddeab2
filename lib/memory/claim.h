// A lock in shared memory that names its holder. Only the daemon takes one away, from a dead
// holder. Nobody waits long for another process, since that one may be stopped: work is put off
// instead.
//
// A claim that one thread keeps taking becomes *reserved* for it. That thread then takes it with a
// mark in its own slot (see worker.h), and anyone else must first cancel the reservation.
#pragma once

#include "memory/worker.h"

#include <utility>

namespace uhca::memory {

class claim {
public:
    // For the daemon: whether a dead process was inside, and so may have left work half done.
    [[nodiscard]] bool was_entered_by(process_id dead) const;
    // For the daemon, before worker::release_slots. Returns whether the process had a hand on it.
    bool take_from(process_id dead);

    // For the daemon, when it gives a free entry to a new object, which has no history of sharing.
    void renew() { _cancellations = 0; }

private:
    friend class held_claim;

    // Above the tag in _reserved_for, so that its thread no longer recognises it.
    static constexpr std::uint16_t cancelled = 0x8000;
    static constexpr std::uint16_t fenced = 0x4000;
    static_assert(max_threads < fenced);

    [[nodiscard]] bool lock();
    [[nodiscard]] bool cancel_reservation();
    void consider_reserving();
    [[nodiscard]] const thread_slot* reserving_slot() const;
    [[nodiscard]] bool is_marked_in(const thread_slot& slot) const;

    cell<std::uint32_t> _id;     // what a mark names; given at its first reservation
    cell<std::uint32_t> _locker; // a process_id
    cell<std::uint16_t> _reserved_for;
    cell<bool> _demanded;
    // The locker's.
    std::uint8_t _cancellations;
    std::uint16_t _last_taker;
    std::uint16_t _streak;
};

template <claim_kind Kind>
class claim_on : public claim {};

// Holds a claim for a scope, if it could be had within a few microseconds. A thread holds at most
// one claim of each kind at a time.
class [[nodiscard]] held_claim {
public:
    held_claim() = default;

    template <claim_kind Kind>
    [[gnu::always_inline]] explicit held_claim(claim_on<Kind>& kinded) {
        claim& wanted = kinded;
        const worker& self = worker::current();
        cell<std::uint32_t>& mark = self._slot->claims[static_cast<std::size_t>(Kind)];
        mark.set(wanted._id.get());
        os::program_order();
        _sign = &mark;
        if (wanted._reserved_for.observe() != self._tag) [[unlikely]] {
            mark.set(0);
            _sign = wanted.lock() ? &wanted._locker : nullptr;
        }
    }

    // For the daemon. After a failure others stand back, so it must call again until it succeeds.
    template <claim_kind Kind>
    [[nodiscard]] static held_claim demanded(claim_on<Kind>& wanted) {
        wanted._demanded.set(true);
        held_claim held{wanted};
        wanted._demanded.set(!held);
        return held;
    }

    held_claim(held_claim&& other) noexcept : _sign(std::exchange(other._sign, nullptr)) {}
    held_claim& operator=(held_claim&& other) noexcept {
        std::swap(_sign, other._sign);
        return *this;
    }
    held_claim(const held_claim&) = delete;
    held_claim& operator=(const held_claim&) = delete;

    [[gnu::always_inline]] ~held_claim() {
        if (_sign != nullptr) {
            _sign->publish(0);
        }
    }

    explicit operator bool() const { return _sign != nullptr; }

private:
    cell<std::uint32_t>* _sign = nullptr; // the mark or the lock
};

} // namespace uhca::memory
