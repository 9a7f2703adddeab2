#include "hca/doorbells.h"

#include "hca/incidents.h"
#include "hca/receive_queue.h"
#include "hca/ring.h"
#include "hca/send_queue.h"
#include "hw/model_chores.h"

namespace uhca::hca {
namespace {

constexpr std::uint64_t stale_views = std::uint64_t{1} << memory::process_slot::stale_views;

template <typename Object>
bool is_own(const device& dev, const Object& object, std::uint32_t number) {
    return number != 0 && object.number.observe() == number && object.owner.get() == dev.self;
}

// Only this process and the daemon hold an SQ, so waiting for it depends on no other member.
[[gnu::noinline]] held_claim wait_for_sq(device& dev, qp& pair) {
    while (dev.daemon.is_connected()) {
        syscall(SYS_sched_yield);
        if (held_claim held{pair.sq.holder}) {
            return held;
        }
    }
    return {};
}

held_claim hold_sq(device& dev, qp& pair) {
    held_claim held{pair.sq.holder};
    return held ? std::move(held) : wait_for_sq(dev, pair);
}

// The receiver is polling that cache line, and getting it takes longer than all the checks.
void fetch_receivers_cqe(const device& dev, const route& way) {
    if (const cq_bearings& target = way.to.completions;
        way.generation == dev.state.generation.get() && target.entries != nullptr) {
        os::prefetch_for_writing(target.entries +
                                 (target.queue->produced.get() & target.queue->last_entry));
        if (way.to.target.direct == nullptr) {
            payload_ring& ring = dev.state.ring(target.queue->ring.get());
            os::prefetch_for_writing(bytes_at(ring, ring.tail.get()));
        }
    }
}

[[gnu::noinline, gnu::cold]] void ignore_in_reset(device& dev, const host& on, std::uint32_t qpn) {
    say_why(dev, fate::dropped, {{true, on.id, {}, qpn}},
            "a request was posted while its own QP is in RESET, and never completes");
}

// Only after letting go of the queue: the daemon may take this very core, and needs the queue.
[[gnu::noinline, gnu::cold]] void wake_daemon(device& dev, const host& on, qp& pair,
                                              held_claim held) {
    pair.sq.runner.set(queue_runner::packets);
    held = {};
    dev.notify(on, pair);
}

[[gnu::always_inline]] inline void run_own_sends(device& dev, host& on, qp& pair,
                                                 held_claim& held) {
    run_sends(dev, on, pair, pair.sq.owners_bearings);
    if (pair.sq.runner.get() == queue_runner::packets_asleep) [[unlikely]] {
        wake_daemon(dev, on, pair, std::move(held));
    }
}

void ring_send(device& dev, host& on, hw::doorbell bell) {
    const std::uint32_t qpn = hw::send_doorbell::qpn.of(bell.word1);
    qp& pair = os::kept_in_register(on.qp_at(qpn));
    if (!is_own(dev, pair, qpn)) {
        return;
    }
    held_claim held = hold_sq(dev, pair);
    if (held && pair.number.get() == qpn && pair.state() != hw::qp_state::reset) {
        if (hw::send_doorbell::first_opcode.of(bell.word0) == hw::opcode::send) {
            fetch_receivers_cqe(dev, pair.sq.owners_bearings.way);
        }
        announce_sends(dev, on, pair, bell);
        run_own_sends(dev, on, pair, held);
    } else if (held) {
        ignore_in_reset(dev, on, qpn);
    }
}

[[gnu::noinline]] void ring_receive(device& dev, host& on, hw::doorbell bell) {
    const std::uint32_t number = hw::receive_doorbell::queue.of(bell.word1);
    if (number < hw::srq_table.entries) {
        if (srq& shared = on.srq_at(number); is_own(dev, shared, number)) {
            announce_receives(dev, shared.rq, bell, false);
        }
    } else if (qp& pair = on.qp_at(number);
               is_own(dev, pair, number) && pair.state() != hw::qp_state::reset) {
        announce_receives(dev, pair.rq, bell, true);
        receives_posted(dev, on, number);
    }
}

[[gnu::noinline]] void ring_cq(device& dev, host& on, hw::doorbell bell) {
    namespace fields = hw::cq_doorbell;
    const std::uint32_t cqn = fields::cqn.of(bell.word0);
    cq& queue = on.cq_at(cqn);
    if (!is_own(dev, queue, cqn)) {
        return;
    }
    if (on.chip == hw::chip::arbel) {
        const hw::arbel_cq_command command = fields::arbel_command.of(bell.word0);
        if (command != hw::arbel_cq_command::none) {
            arm(dev, on, queue,
                command == hw::arbel_cq_command::arm_solicited ? arming::solicited : arming::any,
                bell.word1, static_cast<std::uint8_t>(fields::arbel_sequence.of(bell.word0)));
        }
        return;
    }
    const hw::tavor_cq_command command = fields::tavor_command.of(bell.word0);
    cell<std::uint32_t>& consumed = queue.consumed_by_doorbell;
    if (command == hw::tavor_cq_command::advance) {
        consumed.publish(consumed.get() + bell.word1 + 1); // software rings under its CQ lock
    } else {
        arm(dev, on, queue,
            command == hw::tavor_cq_command::arm_solicited ? arming::solicited : arming::any,
            consumed.observe(), std::nullopt);
    }
}

void retry(device& dev, device::stalled_qp stalled) {
    host* on = dev.fabric.find(stalled.host);
    qp& pair = on->qp_at(stalled.index);
    if (!is_own(dev, pair, pair.number.get())) {
        return;
    }
    held_claim held = hold_sq(dev, pair);
    if (held && is_own(dev, pair, pair.number.get())) {
        pair.sq.listed = false;
        run_own_sends(dev, *on, pair, held);
    }
}

} // namespace

[[gnu::flatten, gnu::hot]] void ring(device& dev, host& on, hw::uar_register target,
                                     hw::doorbell bell) {
    // A doorbell must not be lost, and slots come free as threads end.
    while (!dev.enter()) [[unlikely]] {
        syscall(SYS_sched_yield);
    }
    if (target == hw::uar_register::send) {
        ring_send(dev, on, bell);
    } else if (target == hw::uar_register::cq) {
        ring_cq(dev, on, bell);
    } else if (target == hw::uar_register::receive && on.chip == hw::chip::tavor) {
        ring_receive(dev, on, bell);
    }
}

void do_chores(device& dev) {
    drop_stale_views(dev);
    constexpr std::uint64_t others = stale_views | hw::packet_bits;
    if ((dev.chores.load() & ~others) == 0 || !dev.enter()) {
        return;
    }
    for (std::uint64_t bits = dev.chores.fetch_and(others) & ~others; bits != 0; bits &= bits - 1) {
        retry(dev, dev.stalled[std::countr_zero(bits)].atomic().exchange({}));
    }
}

void drop_stale_views(device& dev) {
    if ((dev.chores.load() & stale_views) != 0) {
        dev.chores.fetch_and(~stale_views);
        dev.reach.mapped().drop_retired();
    }
}

[[gnu::flatten]] const void* place_deferred(device& dev, host& on, std::uint32_t cqn,
                                            std::uint32_t position) {
    cq& queue = on.cq_at(cqn);
    const ring_id ring = queue.ring.get();
    if (ring == ring_id::none || (dev.enter() && place_until(dev, dev.state.ring(ring), position)))
        [[likely]] {
        return bytes_at(dev.state.ring(ring), position);
    }
    // The poll will seem empty, and its caller may then sleep until an event.
    announce_again(dev, on, queue);
    return nullptr;
}

void receives_posted(device& dev, host& on, std::uint32_t qpn) {
    qp& pair = on.qp_at(qpn);
    if (pair.state() == hw::qp_state::error && is_own(dev, pair, qpn) &&
        !(dev.enter() && flush_receives(dev, on, pair))) {
        dev.notify(on, pair);
    }
}

} // namespace uhca::hca
