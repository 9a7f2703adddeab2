// Writing CQEs, and the events that they trigger.
#pragma once

#include "hca/device.h"
#include "hca/qp_errors.h"
#include "hw/model_link.h"

#include <optional>

namespace uhca::hca {

[[nodiscard]] inline cq_bearings bearings_of(host& on, cq& queue) {
    return {&on, &queue, nullptr, 0};
}

// How many CQEs software has read, modulo 2^32. Empty if its record cannot be mapped.
[[nodiscard]] std::optional<std::uint32_t> consumed_from(device& dev, host& on, cq& queue);

// Asks for an event when a CQE at or past `from` exists that has not triggered one. `sequence` is
// Arbel's.
void arm(device& dev, host& on, cq& queue, arming kind, std::uint32_t from,
         std::optional<std::uint8_t> sequence);

// Lets the unread CQEs trigger an event again.
void announce_again(device& dev, host& on, cq& queue);

void fire_if_due(device& dev, host& on, cq& queue);

// For the daemon, when the holder of the CQ has died.
void finish_interrupted_completion(device& dev, host& on, cq& queue);

// Holds a CQ for one completion.
class cq_writer {
public:
    [[gnu::always_inline]] cq_writer(device& dev, cq_bearings& target)
        : _dev(dev), _target(target), _cq(*target.queue), _held(_cq.holder) {
        if (_held) [[likely]] {
            take_slot(target.layout == _cq.layout);
        }
    }

    // After a commit, for one more completion.
    [[gnu::always_inline]] void move_on() { take_slot(true); }

    // False if the CQ is in other hands.
    explicit operator bool() const { return _slot != nullptr; }

    // To be filled in, all but the owner byte, before one of the two calls below.
    [[nodiscard]] hw::cqe& entry() { return *_slot; }
    void describe_error(const qp& pair, bool is_send, hw::syndrome why, std::uint32_t wqe);

    // A send's CQ dies with the one process that completes it, so this needs no journal.
    [[gnu::always_inline]] void commit_send(bool has_failed) {
        if (is_lost()) [[unlikely]] {
            return;
        }
        publish(_cq, _slot, _position, 0, has_failed);
        look_ahead();
    }

    // Reports the entry and takes the step, both or neither whenever this process dies.
    [[gnu::always_inline]] void commit_receive(const responder_bearings& by, receive_step step) {
        if (is_lost()) [[unlikely]] {
            take_step(*by.pair, *by.queue, step);
            return;
        }
        std::atomic_ref{_slot->owner}.store(staged, std::memory_order_relaxed);
        _cq.journal = {_position, by.qp_index, by.srq_index, step};
        _cq.journal_committed.publish(true);
        os::program_order();
        carry_out(_dev, _cq, _slot, _position, *by.pair, *by.queue, step);
        look_ahead();
    }

private:
    friend void finish_interrupted_completion(device& dev, host& on, cq& queue);

    // Still the device's, but unlike the value that software leaves after reading. It tells the
    // daemon that a dead writer's CQE has not been published, rather than published and read.
    static constexpr std::uint8_t staged = hw::cqe::device_owns | 0x01;

    [[nodiscard]] static bool has_room(const cq& queue) {
        return queue.produced.get() - queue.known_consumed < queue.last_entry;
    }
    [[gnu::always_inline]] void take_slot(bool knows_layout) {
        _position = _cq.produced.get();
        _slot = knows_layout && has_room(_cq) ? &_target.entries[_position & _cq.last_entry]
                                              : find_slot(_dev, _target);
    }
    [[nodiscard]] static hw::cqe* find_slot(device& dev, cq_bearings& target);
    static void overrun(device& dev, const cq_bearings& target);

    [[nodiscard, gnu::always_inline]] bool is_lost() {
        if (_slot == &_cq.lost_entry) [[unlikely]] {
            overrun(_dev, _target);
            return true;
        }
        return false;
    }

    [[gnu::always_inline]] static void take_step(qp& pair, receive_queue& queue,
                                                 receive_step step) {
        queue.head = step.head;
        queue.consumed = step.consumed;
        pair.expected_psn = step.expected_psn;
        if (step.fails_qp) [[unlikely]] {
            set_state(pair, hw::qp_state::error);
        }
    }

    // `slot` is null if its CQE is published already.
    [[gnu::always_inline]] static void publish(cq& queue, hw::cqe* slot, std::uint32_t position,
                                               std::uint8_t owner, bool solicited) {
        if (slot != nullptr) [[likely]] {
            std::atomic_ref{slot->owner}.store(owner, std::memory_order_release);
        }
        if (solicited) {
            queue.solicited_end.set(position + 1);
        }
        queue.produced.publish(position + 1);
    }

    // Each of these stores can be repeated without harm.
    [[gnu::always_inline]] static void carry_out(device& dev, cq& queue, hw::cqe* slot,
                                                 std::uint32_t position, qp& pair,
                                                 receive_queue& from, receive_step step) {
        if (step.is_deferred) {
            dev.state.ring(queue.ring.get()).tail.publish(step.ring_tail);
        }
        take_step(pair, from, step);
        publish(queue, slot, position, step.is_deferred ? hw::payload_deferred : 0, step.solicited);
        queue.journal_committed.publish(false);
    }

    [[gnu::always_inline]] void look_ahead() {
        // Software wrote the owner bytes ahead, so their cache lines are with its processor.
        constexpr std::uint32_t distance = 16;
        os::prefetch_for_writing(&_target.entries[(_position + distance) & _cq.last_entry]);
        if (_cq.has_channel.get()) [[unlikely]] {
            os::full_fence(); // pairs with the exchange in arm()
            fire_if_due(_dev, *_target.on, _cq);
        }
    }

    device& _dev;
    cq_bearings& _target;
    cq& _cq;
    held_claim _held;
    hw::cqe* _slot = nullptr;
    std::uint32_t _position = 0;
};

inline void cq_writer::describe_error(const qp& pair, bool is_send, hw::syndrome why,
                                      std::uint32_t wqe) {
    const hw::cqe error{.local_qpn = pair.context.local_qpn,
                        .immediate = hw::be32{hw::cqe::error(why)},
                        .wqe = hw::be32{wqe},
                        .opcode = is_send ? hw::cqe::send_error : hw::cqe::receive_error};
    std::memcpy(static_cast<void*>(_slot), &error, offsetof(hw::cqe, owner));
}

} // namespace uhca::hca
