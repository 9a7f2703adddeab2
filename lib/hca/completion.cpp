#include "hca/completion.h"

#include "hca/qp_errors.h"
#include "hca/receive_queue.h"
#include "hw/model_link.h"

namespace uhca::hca {
namespace {

// Still the device's, but unlike the value that software leaves after reading. It tells the daemon
// that a dead writer's CQE has not been published, rather than published and read already.
constexpr std::uint8_t staged = hw::cqe::device_owns | 0x01;

hw::cqe* slot_at(device& dev, cq& queue, std::uint32_t position) {
    return dev.at<hw::cqe>(queue.buffer, (position & (queue.entries - 1)) * sizeof(hw::cqe));
}

// Each of these stores can be repeated without harm. `slot` is null if its CQE is published.
[[gnu::always_inline]] inline void carry_out(device& dev, host& on, cq& queue,
                                             const completion_journal& journal, hw::cqe* slot) {
    if ((journal.owner_byte & hw::payload_deferred) != 0) {
        dev.state.ring(queue.ring.get()).tail.publish(journal.ring_tail);
    }
    take_step(on, journal.step);
    if (slot != nullptr) {
        std::atomic_ref{slot->owner}.store(journal.owner_byte, std::memory_order_release);
    }
    if (journal.solicited) {
        queue.solicited_end.set(journal.position + 1);
    }
    queue.produced.publish(journal.position + 1);
    queue.journal.committed.publish(false);
}

} // namespace

cq_writer::cq_writer(device& dev, host& on, cq& queue)
    : _dev(&dev), _host(&on), _cq(&queue), _held(queue.holder, dev.self) {
    if (_held) {
        _slot = slot_at(dev, queue, queue.produced.get());
    }
    if (_slot != nullptr && !has_room()) [[unlikely]] {
        if (const auto consumed = consumed_from(dev, on, queue)) {
            queue.known_consumed = *consumed;
        } else {
            _slot = nullptr;
        }
    }
}

bool cq_writer::has_room() {
    return _cq->produced.get() - _cq->known_consumed < _cq->entries - 1;
}

void cq_writer::commit(const hw::cqe& entry, bool solicited, const receive_step& step,
                       std::optional<std::uint32_t> ring_tail) {
    cq& queue = *_cq;
    if (!has_room() || queue.overrun.get()) [[unlikely]] {
        if (!queue.overrun.atomic().exchange(true)) {
            _dev->notify(*_host, queue);
        }
        take_step(*_host, step);
        return;
    }

    std::memcpy(static_cast<void*>(_slot), &entry, offsetof(hw::cqe, owner));
    if (ring_tail) {
        _slot->ee_context = hw::be32{*ring_tail};
    }
    std::atomic_ref{_slot->owner}.store(staged, std::memory_order_relaxed);

    completion_journal& journal = queue.journal;
    journal.owner_byte = ring_tail ? hw::payload_deferred : 0;
    journal.solicited = solicited;
    journal.position = queue.produced.get();
    journal.ring_tail = ring_tail.value_or(0);
    journal.step = step;
    journal.committed.publish(true);
    os::program_order();
    carry_out(*_dev, *_host, queue, journal, _slot);

    if (queue.has_channel.get()) {
        os::full_fence(); // pairs with the exchange in arm()
        fire_if_due(*_dev, *_host, queue);
    }
}

hw::cqe error_cqe(const qp& pair, bool is_send, hw::syndrome why, std::uint32_t wqe) {
    return {.local_qpn = pair.context.local_qpn,
            .immediate = hw::be32{hw::cqe::error(why)},
            .wqe = hw::be32{wqe},
            .opcode = is_send ? hw::cqe::send_error : hw::cqe::receive_error};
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
        next = {from, old.fired, std::max(kind, old.kind), sequence.value_or(0)};
    } while (!queue.trigger.atomic().compare_exchange_weak(old, next));
    fire_if_due(dev, on, queue);
}

void fire_if_due(device& dev, host& on, cq& queue) {
    cq_trigger old = queue.trigger.atomic().load();
    cq_trigger next{};
    do {
        const std::uint32_t produced = queue.produced.atomic().load();
        if (old.kind == arming::none || !is_before(old.from, produced) ||
            (old.kind == arming::solicited &&
             produced - queue.solicited_end.get() >= produced - old.from)) {
            return;
        }
        next = {old.from, static_cast<std::uint16_t>(old.fired + 1), arming::none, old.sequence};
    } while (!queue.trigger.atomic().compare_exchange_weak(old, next));
    dev.notify(on, queue);
}

void finish_interrupted_completion(device& dev, host& on, cq& queue) {
    if (queue.journal.committed.observe()) {
        hw::cqe* slot = slot_at(dev, queue, queue.journal.position);
        const bool unpublished = slot != nullptr && std::atomic_ref{slot->owner}.load() == staged;
        carry_out(dev, on, queue, queue.journal, unpublished ? slot : nullptr);
    }
    os::full_fence();
    fire_if_due(dev, on, queue);
}

} // namespace uhca::hca
