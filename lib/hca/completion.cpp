#include "hca/completion.h"

namespace uhca::hca {

[[gnu::noinline]] hw::cqe* cq_writer::find_slot(device& dev, cq_bearings& target) {
    cq& queue = *target.queue;
    if (target.layout != queue.layout) {
        target.entries = dev.at<hw::cqe>(queue.buffer);
        if (target.entries == nullptr) {
            return nullptr;
        }
        target.layout = queue.layout;
    }
    // After an overrun it stays full for good.
    if (!has_room(queue) && !queue.overrun.get()) {
        const std::optional<std::uint32_t> consumed = consumed_from(dev, *target.on, queue);
        if (!consumed) {
            return nullptr;
        }
        queue.known_consumed = *consumed;
    }
    return has_room(queue) ? &target.entries[queue.produced.get() & queue.last_entry]
                           : &queue.lost_entry;
}

[[gnu::noinline]] void cq_writer::overrun(device& dev, const cq_bearings& target) {
    if (!target.queue->overrun.atomic().exchange(true)) {
        dev.notify(*target.on, *target.queue);
    }
}

std::optional<std::uint32_t> consumed_from(device& dev, host& on, cq& queue) {
    if (on.chip == hw::chip::tavor) {
        return queue.consumed_by_doorbell.observe();
    }
    const auto* record = dev.at<hw::doorbell_record>(queue.record);
    return record != nullptr ? std::optional{record->counter.load(std::memory_order_acquire)}
                             : std::nullopt;
}

void arm(device& dev, host& on, cq& queue, arming kind, std::uint32_t from,
         std::optional<std::uint8_t> sequence) {
    cq_trigger old = queue.trigger.get();
    cq_trigger next{};
    do {
        if (old.kind == arming::none && old.sequence == sequence) {
            return; // that request has fired, and software has not yet read its event
        }
        // A CQE triggers one event at most. Programs arm before they poll, and would get each
        // twice.
        const bool has_triggered = old.from - from <= hw::max_cqes;
        next = {has_triggered ? old.from : from, old.fired, std::max(kind, old.kind),
                sequence.value_or(0)};
    } while (!queue.trigger.atomic().compare_exchange_weak(old, next));
    fire_if_due(dev, on, queue);
}

void announce_again(device& dev, host& on, cq& queue) {
    const std::uint32_t unread = consumed_from(dev, on, queue).value_or(queue.produced.get() - 1);
    cq_trigger old = queue.trigger.get();
    while (!queue.trigger.atomic().compare_exchange_weak(
        old, {unread, old.fired, old.kind, old.sequence})) {
    }
    fire_if_due(dev, on, queue);
}

[[gnu::noinline]] void fire_if_due(device& dev, host& on, cq& queue) {
    cq_trigger old = queue.trigger.atomic().load();
    cq_trigger next{};
    do {
        const std::uint32_t produced = queue.produced.atomic().load();
        const std::uint32_t solicited_end = queue.solicited_end.get();
        if (old.kind == arming::none || !is_before(old.from, produced) ||
            (old.kind == arming::solicited && produced - solicited_end >= produced - old.from)) {
            return;
        }
        next = {old.kind == arming::any ? old.from + 1 : solicited_end,
                static_cast<std::uint16_t>(old.fired + 1), arming::none, old.sequence};
    } while (!queue.trigger.atomic().compare_exchange_weak(old, next));
    dev.notify(on, queue);
}

void finish_interrupted_completion(device& dev, host& on, cq& queue) {
    if (queue.journal_committed.observe()) {
        const completion_journal& journal = queue.journal;
        auto* slot =
            dev.at<hw::cqe>(queue.buffer, (journal.position & queue.last_entry) * sizeof(hw::cqe));
        const bool unpublished =
            slot != nullptr && std::atomic_ref{slot->owner}.load() == cq_writer::staged;
        qp& pair = on.qp_at(journal.qp_index);
        cq_writer::carry_out(dev, queue, unpublished ? slot : nullptr, journal.position, pair,
                             journal.srq_index != 0 ? on.srq_at(journal.srq_index).rq : pair.rq,
                             journal.step);
    }
    os::full_fence();
    fire_if_due(dev, on, queue);
}

} // namespace uhca::hca
