// A thread that runs the engine, and the marks by which it tells others what it is using.
//
// The thread stores a mark in its own slot and then checks that it may go on; whoever wants it out
// withdraws the permission and then looks for the mark. That needs a fence on both sides. The
// frequent side has none: the rare side forces one upon it, with membarrier. A locked instruction
// would wait for all earlier stores, and so for cache lines that a polling peer is holding.
#pragma once

#include "memory/tables.h"

namespace uhca::memory {

class worker {
public:
    [[nodiscard]] static worker& current();

    // Gives the thread its slot, at its first call. False if the fabric has none left.
    [[nodiscard]] bool enlist(tables& shared, process_id process) {
        return _slot != nullptr || take_slot(shared, process);
    }

    // Whether any thread may still be copying a region that has left the `live` state.
    [[nodiscard]] bool finds_pinned(std::uint32_t region_id) const;

    // In a forked child, whose slot is still its parent's.
    static void forget_after_fork() { current() = {}; }

    // For the daemon. After release_slots, the marks of a dead process are gone.
    static void probe_remote_fences(tables& shared);
    static void release_slots(tables& shared, process_id dead);

private:
    friend class claim;
    friend class held_claim;
    friend class pin;

    // For a thread on which no fence can be forced. No claim is ever reserved for it.
    static constexpr std::uint16_t no_tag = 0xffff;

    [[nodiscard]] bool take_slot(tables& shared, process_id process);
    [[nodiscard]] bool force_fences() const;

    thread_slot* _slot = nullptr;
    tables* _shared = nullptr;
    process_id _process = process_id::none;
    std::uint16_t _tag = 0; // its slot's number, from 1
};

[[gnu::tls_model("initial-exec")]] inline thread_local constinit worker this_worker{};

inline worker& worker::current() {
    return this_worker;
}

// One of this thread's marks for a region that it is copying.
class pin {
public:
    explicit pin(std::size_t position) : _position(position) {}

    // Check the region's key afterwards.
    [[gnu::always_inline]] void set(std::uint32_t region_id) const {
        const worker& self = worker::current();
        self._slot->pins[_position].publish(region_id);
        if (self._tag == worker::no_tag) [[unlikely]] {
            os::full_fence();
        }
        os::program_order();
    }
    [[gnu::always_inline]] void clear() const {
        worker::current()._slot->pins[_position].publish(0);
    }

private:
    std::size_t _position;
};

} // namespace uhca::memory
