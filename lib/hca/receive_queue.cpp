#include "hca/receive_queue.h"

#include "hca/keys.h"

namespace uhca::hca {

next_receive::next_receive(device& dev, host& on, qp& pair)
    : _dev(dev), _host(on), _qp(pair), _queue(&pair.rq) {
    if (const std::uint32_t word = pair.context.srq.load(); hw::qp_context::has_srq.of(word)) {
        _srq = &on.srq_at(word);
        _queue = &_srq->rq;
        _srq_held = held_claim{_queue->holder, dev.self};
        if (!_srq_held) {
            return;
        }
    }
    if (_queue->known_posted == _queue->consumed) {
        const std::optional<std::uint32_t> waiting = count_waiting(dev, on, *_queue);
        if (!waiting) {
            return;
        }
        if (*waiting == 0) {
            _status = outcome::no_receive;
            return;
        }
    }
    _wqe = dev.at<hw::next_segment>(_queue->buffer,
                                    std::uint64_t{_queue->head} * _queue->shape.stride);
    if (_wqe != nullptr) {
        _status = outcome::done;
    }
}

std::uint32_t next_receive::listed_sges() const {
    if (_host.chip == hw::chip::arbel || _srq != nullptr) {
        return _queue->shape.sges;
    }
    return std::min(_wqe->immediate.load() - 1, _queue->shape.sges);
}

outcome next_receive::scatter(std::uint32_t skip, std::uint32_t length, memory::span_list& to) {
    const std::uint32_t pd = _srq != nullptr ? _srq->pd.get() : _qp.context.pd.load();
    const auto* segment = reinterpret_cast<const hw::data_segment*>(_wqe + 1);
    for (std::uint32_t left = listed_sges(); (skip | length) != 0; --left, ++segment) {
        if (left == 0) {
            return failure(hw::syndrome::local_length);
        }
        const hw::memory_key key{segment->lkey.load()};
        if (key == hw::data_segment::end_of_list) {
            return failure(hw::syndrome::local_length);
        }
        const std::uint32_t room = segment_bytes(segment->byte_count.load());
        const std::uint32_t skipped = std::min(skip, room);
        const std::uint32_t used = std::min(length, room - skipped);
        skip -= skipped;
        length -= used;
        if (used != 0) {
            const access result =
                check_region(_dev, _host, pd, {key, segment->address.load() + skipped, used},
                             memory::right::local_write, to.append());
            if (result != access::granted) {
                return refusal(result, hw::syndrome::local_protection);
            }
        }
    }
    return outcome::done;
}

std::uint32_t next_receive::wqe_word() const {
    const std::uint32_t offset = _queue->head * _queue->shape.stride;
    return _host.chip == hw::chip::tavor && _srq == nullptr
               ? offset | hw::cqe::wqe_units(_wqe->immediate.load())
               : offset;
}

receive_step next_receive::step(std::uint32_t next_psn) const {
    const hw::queue_shape& shape = _queue->shape;
    const std::uint32_t next = _srq != nullptr
                                   ? _wqe->link_address.load() >> std::countr_zero(shape.stride)
                                   : _queue->head + 1;
    return {.qp_index = hw::qp_table.index_of(_qp.number.get()),
            .srq_index = _srq != nullptr ? _srq->number.get() : 0,
            .head = next < shape.depth ? next : 0,
            .expected_psn = next_psn,
            .consumed = static_cast<std::uint16_t>(_queue->consumed + 1)};
}

void next_receive::complete(cq_writer& writer, const hw::cqe& entry, bool solicited,
                            std::uint32_t next_psn, std::optional<std::uint32_t> ring_tail) {
    writer.commit(entry, solicited, step(next_psn), ring_tail);
    after_consuming();
}

bool next_receive::fail(hw::syndrome why) {
    cq_writer writer{_dev, _host, completion_queue()};
    if (!writer) {
        return false;
    }
    receive_step failing = step(_qp.expected_psn);
    failing.fails_qp = true;
    writer.commit(error_cqe(_qp, false, why, wqe_word()), true, failing);
    after_consuming();
    return true;
}

void next_receive::after_consuming() {
    if (_srq != nullptr) {
        check_limit(_dev, _host, *_srq);
    }
    // The next WQE was written long ago, by another processor: fetch it before it is needed.
    if (_queue->known_posted != _queue->consumed) {
        __builtin_prefetch(
            _dev.at<std::byte>(_queue->buffer, std::uint64_t{_queue->head} * _queue->shape.stride));
    }
}

std::optional<std::uint32_t> count_waiting(device& dev, host& on, receive_queue& queue) {
    std::uint16_t posted = 0;
    if (on.chip == hw::chip::tavor) {
        posted = queue.rung.observe();
    } else if (const auto* record = dev.at<hw::doorbell_record>(queue.record)) {
        posted = static_cast<std::uint16_t>(record->counter.load(std::memory_order_acquire));
    } else {
        return std::nullopt;
    }
    const std::uint32_t waiting = static_cast<std::uint16_t>(posted - queue.consumed);
    if (waiting > queue.shape.depth) {
        return 0; // no software can have posted that many
    }
    queue.known_posted = posted;
    return waiting;
}

void check_limit(device& dev, host& on, srq& shared) {
    const std::uint32_t limit = shared.limit.get();
    const auto known = static_cast<std::uint16_t>(shared.rq.known_posted - shared.rq.consumed);
    if (known < limit && !shared.limit_reached.get() &&
        count_waiting(dev, on, shared.rq).value_or(known) < limit) {
        shared.limit_reached.set(true);
        dev.notify(on, shared);
    }
}

bool flush_receives(device& dev, host& on, qp& pair) {
    const held_claim held{pair.rq.holder, dev.self};
    if (!held) {
        return false;
    }
    // An SRQ's receives belong to no QP, and stay.
    while (pair.number.get() != 0 && pair.state() == hw::qp_state::error &&
           !hw::qp_context::has_srq.of(pair.context.srq.load())) {
        next_receive receive{dev, on, pair};
        if (receive.status() != outcome::done) {
            return receive.status() == outcome::no_receive;
        }
        if (!receive.fail(hw::syndrome::flushed)) {
            return false;
        }
    }
    return true;
}

void announce_receives(device& dev, receive_queue& queue, hw::doorbell bell, bool sized) {
    std::uint32_t count = hw::receive_doorbell::count.of(bell.word1);
    count = count == 0 ? hw::receive_doorbell::batch_limit : count;

    // A WQE's size is in its predecessor's link, which a later post to a full ring erases. A card
    // has fetched it by then. The model notes it in the WQE's own last word, which is unused.
    if (auto* ring = sized ? dev.at<std::byte>(queue.buffer) : nullptr) {
        std::uint32_t offset = bell.word0 & ~(queue.shape.stride - 1);
        std::uint32_t units = hw::receive_doorbell::first_units.of(bell.word0);
        for (std::uint32_t left = count; left != 0 && offset < queue.shape.end(); --left) {
            auto& wqe = *reinterpret_cast<hw::next_segment*>(ring + offset);
            wqe.immediate.store(units);
            units = hw::next_segment::next_units.of(wqe.link_size.load());
            offset += queue.shape.stride;
            offset = offset == queue.shape.end() ? 0 : offset;
        }
    }
    queue.rung.publish(static_cast<std::uint16_t>(queue.rung.get() + count));
}

} // namespace uhca::hca
