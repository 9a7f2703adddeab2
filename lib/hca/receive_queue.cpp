#include "hca/receive_queue.h"

#include "hca/request.h"

namespace uhca::hca {

bool take_bearings(device& dev, host& on, qp& pair, responder_bearings& found) {
    const hw::qp_context& context = pair.context;
    const process_id owner = pair.owner.get();
    const std::uint32_t srq_word = context.srq.load();
    srq* shared = hw::qp_context::has_srq.of(srq_word) ? &on.srq_at(srq_word) : nullptr;
    receive_queue& queue = shared != nullptr ? shared->rq : pair.rq;
    found = {&on,
             &pair,
             shared,
             &queue,
             dev.at<std::byte>(queue.buffer),
             &dev.state.rings_of(owner),
             keys_of(dev, on, owner, context.pd.load()),
             keys_of(dev, on, owner, shared != nullptr ? shared->pd.get() : context.pd.load()),
             bearings_of(on, on.cq_at(context.receive_cqn.load())),
             context.responder.load(),
             static_cast<std::uint16_t>(device::index_in(on.qps, pair)),
             static_cast<std::uint16_t>(shared != nullptr ? device::index_in(on.srqs, *shared) : 0),
             on.chip == hw::chip::tavor && shared == nullptr};
    return found.wqes != nullptr;
}

[[gnu::noinline]] outcome next_receive::look_for_more(device& dev, const responder_bearings& at) {
    const std::optional<std::uint32_t> waiting = count_waiting(dev, *at.on, *at.queue);
    if (!waiting) {
        return outcome::busy;
    }
    return *waiting != 0 ? outcome::done : outcome::no_receive;
}

[[gnu::noinline]] bool next_receive::fail(outcome why, const route& way,
                                          const request& incoming) const {
    const hw::opcode operation = incoming.opcode;
    const std::uint32_t length = incoming.bytes_before + incoming.length;
    const bool is_short = why == failure(hw::syndrome::local_length);
    const hw::syndrome status =
        is_short ? hw::syndrome::local_length : hw::syndrome::local_protection;
    const fate result = rejection(way.headers.service);
    if (is_short && way.headers.service == hw::transport::ud) {
        say_why(_dev, result, between(way),
                "{} of {} and the 40 bytes for a GRH do not fit the receive of {}", operation,
                fact::bytes(length), fact::bytes(room()));
    } else if (is_short && incoming.continues) {
        say_why(_dev, result, between(way), "{} of more than {} does not fit the receive of {}",
                operation, fact::bytes(length), fact::bytes(room()));
    } else if (is_short) {
        say_why(_dev, result, between(way), "{} of {} does not fit the receive of {}", operation,
                fact::bytes(length), fact::bytes(room()));
    } else if (why == outcome::buffer_gone) {
        say_why(_dev, result, between(way),
                "the receive buffer for {} has been unmapped, or made read-only", operation);
    } else {
        explain_denial(_dev, result, between(way), _at.receive_keys,
                       {key_use::receive_buffer, operation, memory::right::local_write,
                        _last_checked.key, _last_checked.iova, _last_checked.length});
    }
    say_why(_dev, fate::reported, only(*_at.on, *_at.pair),
            "a receive completes with {}, and the QP enters ERR", status);
    return complete_in_error(status);
}

receive_queue next_receive::take_out() const {
    receive_queue& queue = *_at.queue;
    queue.head = following();
    ++queue.consumed;
    check_limit(_dev, *_at.on, *_at.shared);
    return {.known_posted = 1, .head = _offset, .shape = queue.shape, .end = queue.end};
}

bool next_receive::flush() const {
    say_why(_dev, fate::flushed, only(*_at.on, *_at.pair),
            "a receive completes with {}, because the QP is in ERR", hw::syndrome::flushed);
    return complete_in_error(hw::syndrome::flushed);
}

std::uint64_t next_receive::room() const {
    std::uint64_t bytes = 0;
    for (std::uint32_t index = 0;
         index < piece_count() && piece(index).key != hw::data_segment::end_of_list; ++index) {
        bytes += piece(index).length;
    }
    return bytes;
}

bool next_receive::complete_in_error(hw::syndrome why) const {
    cq_writer writer{_dev, _at.completions};
    if (!writer) {
        return false;
    }
    writer.describe_error(*_at.pair, false, why, wqe_word());
    complete(writer, {.expected_psn = _at.pair->expected_psn, .solicited = true, .fails_qp = true});
    return true;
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

[[gnu::noinline]] void check_limit(device& dev, host& on, srq& shared) {
    const std::uint32_t limit = shared.limit.get();
    const auto known = static_cast<std::uint16_t>(shared.rq.known_posted - shared.rq.consumed);
    if (known < limit && !shared.limit_reached.get() &&
        count_waiting(dev, on, shared.rq).value_or(known) < limit) {
        shared.limit_reached.set(true);
        dev.notify(on, shared);
    }
}

bool flush_receives(device& dev, host& on, qp& pair) {
    const held_claim held{pair.responder};
    if (!held) {
        return false;
    }
    // An SRQ's receives belong to no QP, and stay.
    if (pair.number.get() == 0 || pair.state() != hw::qp_state::error ||
        hw::qp_context::has_srq.of(pair.context.srq.load())) {
        return true;
    }
    responder_bearings at{};
    if (!take_bearings(dev, on, pair, at)) {
        return false;
    }
    for (;;) {
        const next_receive receive{dev, at};
        if (receive.status() != outcome::done) {
            return receive.status() == outcome::no_receive;
        }
        if (!receive.flush()) {
            return false;
        }
    }
}

void announce_receives(device& dev, receive_queue& queue, hw::doorbell bell, bool sized) {
    std::uint32_t count = hw::receive_doorbell::count.of(bell.word1);
    count = count == 0 ? hw::receive_doorbell::batch_limit : count;

    // A WQE's size is in its predecessor's link, which a later post to a full ring erases. A card
    // has fetched it by then. The model notes it in the WQE's own last word, which is unused.
    if (auto* ring = sized ? dev.at<std::byte>(queue.buffer) : nullptr) {
        std::uint32_t offset = bell.word0 & ~(queue.shape.stride - 1);
        std::uint32_t units = hw::receive_doorbell::first_units.of(bell.word0);
        for (std::uint32_t left = count; left != 0 && offset < queue.end; --left) {
            auto& wqe = *reinterpret_cast<hw::next_segment*>(ring + offset);
            wqe.immediate.store(units);
            units = hw::next_segment::next_units.of(wqe.link_size.load());
            offset += queue.shape.stride;
            offset = offset == queue.end ? 0 : offset;
        }
    }
    queue.rung.publish(static_cast<std::uint16_t>(queue.rung.get() + count));
}

} // namespace uhca::hca
