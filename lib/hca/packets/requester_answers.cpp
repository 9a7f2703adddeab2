#include "hca/incidents.h"
#include "hca/packets/operations.h"
#include "hca/packets/requester.h"
#include "hca/paths.h"
#include "hca/refusals.h"
#include "hca/waiting.h"

namespace uhca::hca {
namespace {

using hw::qp_context;
using hw::syndrome;

// Another machine's daemon is not always running, as a card is. The standard lets a device have
// such a floor.
constexpr std::uint32_t shortest_timeout_by_cable = 14;

syndrome syndrome_for(ib::nak_code code) {
    switch (code) {
    case ib::nak_code::invalid_request:
        return syndrome::remote_invalid_request;
    case ib::nak_code::remote_access:
        return syndrome::remote_access;
    case ib::nak_code::remote_operation:
        return syndrome::remote_operation;
    default:
        return syndrome::bad_response;
    }
}

} // namespace

packet_requester::work& packet_requester::containing(packet_number packet) {
    return *std::ranges::upper_bound(_works.begin(),
                                     _works.begin() + static_cast<std::ptrdiff_t>(_started), packet,
                                     {}, &work::end);
}

void packet_requester::take(const ib::packet& response) {
    const ib::packet_headers& headers = response.headers;
    if (_works.empty() || _here.pair.state() == hw::qp_state::error) {
        return;
    }
    const bool is_data = headers.kind != ib::operation::acknowledge;
    if (is_data) {
        _waiting_since.reset(); // what we wait for may be queued behind this
    }
    const packet_number packet = _done + ib::psn_distance(_done & ib::psn_mask, headers.psn);
    if (packet >= _sent) {
        return; // a duplicate, or an answer to nothing
    }
    if (is_data) {
        if (acknowledge_before(packet)) {
            take_data(response);
        }
    } else if (headers.verdict == ib::answer::ack) {
        static_cast<void>(acknowledge_before(packet + 1));
    } else {
        take_refusal(packet, headers);
    }
}

// Any answer covers all earlier packets. False if it thereby shows that a read's or an atomic's
// data was lost.
bool packet_requester::acknowledge_before(packet_number limit) {
    while (_done < limit) {
        const work& item = containing(_done);
        if (fetches(item.wqe.descriptor.opcode)) {
            if (!_has_gone_back) {
                retry();
            }
            return false;
        }
        advance_to(std::min(limit, item.end));
    }
    return true;
}

void packet_requester::advance_to(packet_number done) {
    _window = static_cast<std::uint32_t>(
        std::min<packet_number>(_window + (done - _done), widest_window));
    _done = done;
    _next = std::max(_next, done);
    _retries = 0;
    _rnr_retries = 0;
    _has_gone_back = false;
    _waiting_since.reset();
}

void packet_requester::take_refusal(packet_number refused, const ib::packet_headers& headers) {
    const bool is_next = acknowledge_before(refused);
    const auto code = static_cast<ib::nak_code>(headers.verdict_code);
    if (headers.verdict == ib::answer::receiver_not_ready) {
        if (is_next && !_paused_until) {
            pause_for_receiver(headers.verdict_code);
        }
    } else if (headers.verdict != ib::answer::nak) {
        return;
    } else if (code != ib::nak_code::sequence) {
        if (_path == path::packets_by_cable) {
            say_why(_here.dev, fate::refused, between(_known.way.headers),
                    "the peer on another machine has sent a NAK; 'uhca events' there says why");
        }
        containing(refused).failure = failure(syndrome_for(code));
    } else if (!_has_gone_back) {
        retry();
    }
}

// The response is for packet _done.
void packet_requester::take_data(const ib::packet& response) {
    work& item = containing(_done);
    if (item.failure != outcome::done) {
        return;
    }
    const hw::opcode opcode = item.wqe.descriptor.opcode;
    const bool is_atomic = response.headers.kind == ib::operation::atomic_acknowledge;
    const std::span data = is_atomic ? std::as_bytes(std::span{&response.headers.original_value, 1})
                                     : response.payload;
    const auto offset = static_cast<std::uint32_t>((_done - item.first) * _here.mtu());
    if (!fetches(opcode) || is_atomic == (opcode == hw::opcode::rdma_read) ||
        data.size() != std::min(item.length - offset, _here.mtu())) {
        say_why(_here.dev, fate::failed, only(_here.on, _here.pair),
                "the answer to {} is of the wrong kind or length, with {}", opcode,
                fact::bytes(data.size()));
        item.failure = failure(syndrome::bad_response);
        return;
    }
    opened_work opened;
    outcome result = _known.from.generation == _here.dev.state.generation.get() ||
                             take_bearings(_here.dev, _here.on, _here.pair, _known.from)
                         ? open(item, opened)
                         : outcome::busy;
    if (result == outcome::done) {
        result = exchange(opened, offset, data, false);
    }
    if (result == outcome::busy) {
        go_back(); // no fault of the peer's, so it costs no retry
        _paused_until = clock::now() + tick;
    } else if (result != outcome::done) {
        item.failure = result;
    } else {
        advance_to(_done + 1);
        _fetches -= _done == item.end ? 1 : 0;
    }
}

void packet_requester::go_back() {
    _next = _done;
    _window = window_after_loss;
    _has_gone_back = true;
    _waiting_since.reset();
}

void packet_requester::retry() {
    go_back();
    const std::uint32_t limit = qp_context::retries.of(_here.pair.context.requester.load());
    work& item = containing(_done);
    if (_retries++ < limit || item.failure != outcome::done) {
        return;
    }
    if (is_armed(_here.pair.context)) {
        _here.pair.has_lost_its_path.set(true);
        _here.dev.notify(_here.on, _here.pair);
        return;
    }
    say_why(_here.dev, fate::failed, only(_here.on, _here.pair),
            "{} got no answer in time, and retry_cnt allows no attempt after number {}",
            item.wqe.descriptor.opcode, _retries);
    item.failure = failure(syndrome::retries_exhausted);
}

void packet_requester::pause_for_receiver(std::uint8_t timer_code) {
    go_back();
    _retries = 0;
    const std::uint32_t limit =
        hw::qp_path::rnr_retries.of(_here.pair.context.primary.destination.load());
    std::chrono::microseconds delay = ib::rnr_delay(timer_code);
    if (limit == ib::endless_rnr_retries) {
        // The timer is only a minimum, and a receiver that stays away must not cost a whole core.
        constexpr std::uint32_t most_doublings = 7;
        delay = std::max(delay, ib::rnr_delay(1) * (1 << _rnr_retries));
        if (_rnr_retries == 0) {
            _rnr_worth_a_word = clock::now() + long_wait_for_receive;
        }
        explain_long_wait(_here.dev, between(_known.way.headers),
                          containing(_done).wqe.descriptor.opcode, _rnr_worth_a_word);
        _rnr_retries = std::min(_rnr_retries + 1, most_doublings);
    } else if (_rnr_retries++ >= limit) {
        work& item = containing(_done);
        say_why(_here.dev, fate::refused, between(_known.way.headers),
                "no receive is posted for {}, and rnr_retry allows no attempt after number {}",
                item.wqe.descriptor.opcode, limit + 1);
        item.failure = failure(syndrome::rnr_retries_exhausted);
    }
    _paused_until = clock::now() + delay;
}

// The ACK time-out runs from the first turn that finds packets unanswered and sends none.
void packet_requester::watch_time(next_turn& next) {
    if (const bool armed = is_armed(_here.pair.context);
        std::exchange(_was_armed, armed) && !armed && _here.is_reliable()) {
        go_back(); // the new path has retries of its own
        _retries = 0;
    }
    if (_paused_until) {
        if (clock::now() < *_paused_until) {
            next.no_later_than(*_paused_until);
            return;
        }
        _paused_until.reset();
    }
    std::uint32_t code = hw::qp_path::ack_timeout.of(_here.pair.context.primary.route.load());
    if (!_here.is_reliable() || code == 0 || _done == _sent || !ticket.expired()) {
        _waiting_since.reset();
        return;
    }
    code = _path == path::packets_by_cable ? std::max(code, shortest_timeout_by_cable) : code;
    const clock::time_point now = clock::now();
    const clock::time_point deadline = _waiting_since.value_or(now) + ib::ack_timeout(code);
    if (now >= deadline) {
        retry();
        next.at_once = true;
    } else {
        _waiting_since = _waiting_since.value_or(now);
        next.no_later_than(deadline);
    }
}

} // namespace uhca::hca
