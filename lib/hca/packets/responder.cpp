#include "hca/packets/responder.h"

#include "hca/incidents.h"
#include "hca/refusals.h"
#include "hca/waiting.h"

namespace uhca::hca {
namespace {

using hw::syndrome;

// More than a requester's window. Beyond them packets are lost, as in a full switch.
constexpr std::size_t longest_queue = 16U << 20;
constexpr std::size_t all_queues = 256U << 20;

// A receiver may have lost its core to this very daemon, so it gets more than on the direct path.
constexpr int head_start_factor = 32;

ib::nak_code nak_for(outcome refusal) {
    if (refusal == failure(syndrome::remote_invalid_request)) {
        return ib::nak_code::invalid_request;
    }
    return refusal == failure(syndrome::remote_access) ? ib::nak_code::remote_access
                                                       : ib::nak_code::remote_operation;
}

} // namespace

packet_responder::~packet_responder() {
    _queued_anywhere -= _queued_bytes;
    keep_senders_here(false);
}

// Without ACKs a sender cannot tell when it may return to the direct path. There it would overtake
// packets that wait here, and miss the receive that a message with a lost end has left.
void packet_responder::keep_senders_here(bool keeps) {
    if (keeps == _keeps_senders_since.has_value()) {
        return;
    }
    fabric_state& state = _here.dev.state;
    state.subnet.demand_packets(state.subnet.packet_demands_for(_here.on.id, _here.number),
                                keeps ? 1 : -1);
    // Only those who looked up their routes meanwhile have noticed.
    if (!keeps && _keeps_senders_since != state.generation.get()) {
        state.forget_routes();
    }
    _keeps_senders_since = keeps ? std::optional{state.generation.get()} : std::nullopt;
}

void packet_responder::take(std::uint8_t port, const ib::packet& request,
                            const std::function<queue_ticket()>& senders_ticket) {
    // Reads and atomics are answered as they are carried out, which only a turn may do.
    if (fetches(part_of(request.headers.kind).opcode)) {
        if (interrupts_read(request.headers)) {
            return;
        }
    } else if (_queue.empty() && !_read && process(port, request)) {
        return;
    }
    enqueue(port, request, senders_ticket());
}

// A request that repeats part of the read in progress. True if nothing remains to be done for it.
bool packet_responder::interrupts_read(const ib::packet_headers& headers) {
    if (!_read) {
        return false;
    }
    const request& rest = _read->asked;
    if (ib::psn_distance(rest.psn, headers.psn) < ib::packets_for(rest.length, _here.mtu_code())) {
        return true;
    }
    // The requester has gone back, and will ignore or repeat all that came after.
    if (ib::psn_is_before(headers.psn, rest.psn)) {
        _read.reset();
        while (!_queue.empty()) {
            drop_first_queued();
        }
    }
    return false;
}

void packet_responder::enqueue(std::uint8_t port, const ib::packet& request, queue_ticket ticket) {
    if (_queued_bytes >= longest_queue || _queued_anywhere >= all_queues) {
        say_why(_here.dev, fate::dropped, between(_here.inbound),
                "{} of packets are already waiting for this QP", fact::bytes(_queued_bytes));
        return;
    }
    _queue.push_back({port,
                      request.headers,
                      {request.payload.begin(), request.payload.end()},
                      std::move(ticket)});
    _queued_bytes += sizeof(queued_packet) + request.payload.size();
    _queued_anywhere += sizeof(queued_packet) + request.payload.size();
}

void packet_responder::drop_first_queued() {
    _queued_bytes -= sizeof(queued_packet) + _queue.front().payload.size();
    _queued_anywhere -= sizeof(queued_packet) + _queue.front().payload.size();
    _queue.pop_front();
}

next_turn packet_responder::take_turn() {
    next_turn next;
    std::uint32_t allowance = packets_per_turn;
    while (_read || !_queue.empty()) {
        if (allowance == 0) {
            next.at_once = true;
            break;
        }
        if (_read) {
            continue_read(*_read, next, allowance);
            if (next.with_room || next.at) {
                break;
            }
        } else if (const queued_packet& first = _queue.front();
                   process(first.port, {first.headers, first.payload})) {
            drop_first_queued();
            _patience.reset();
            --allowance;
        } else {
            next.no_later_than(_patience.next_look());
            break;
        }
    }
    // An ACK that overtook a read's data would mean that the data was lost.
    if (!_read) {
        send_owed();
    }
    keep_senders_here(!_here.is_reliable() && (_taken_receive || !_queue.empty()));
    return next;
}

// False if the packet has to wait.
bool packet_responder::process(std::uint8_t port, const ib::packet& request) {
    const ib::packet_headers& headers = request.headers;
    const held_claim held{_here.pair.responder};
    if (const outcome entry = held ? _here.admit(port, headers) : outcome::busy;
        entry != outcome::done) {
        return entry != outcome::busy;
    }
    const message_part part = part_of(headers.kind);
    if (_here.pair.state() == hw::qp_state::error) {
        static_cast<void>(ignore_out_of_step(_here.dev, _here.inbound, {}));
        return true;
    }
    if (!is_in_sequence(headers, part)) {
        return true;
    }
    const outcome result =
        fetches(part.opcode) ? accept_fetch(headers, part.opcode) : accept_piece(request, part);
    if (result == outcome::busy || (result == outcome::no_receive && waits_for_receive())) {
        return false;
    }
    if (const auto ends = std::exchange(_head_start_ends, std::nullopt)) {
        _head_start = std::max<std::chrono::nanoseconds>(*ends - clock::now(), {});
    }
    if (result == outcome::done) {
        _messages += part.is_last ? 1 : 0;
        _head_start = std::min<std::chrono::nanoseconds>(
            _head_start + (head_start_factor *
                           card_time_for(static_cast<std::uint32_t>(request.payload.size()))),
            longest_head_start);
    }
    conclude(headers, result);
    return true;
}

// Also does what a packet that is out of sequence calls for.
bool packet_responder::is_in_sequence(const ib::packet_headers& headers, message_part part) {
    const std::uint32_t expected = _here.pair.expected_psn;
    if (!_here.is_reliable()) {
        if (!part.is_first && (!_message || headers.psn != expected)) {
            if (std::exchange(_message, std::nullopt) || headers.psn != expected) {
                say_why(_here.dev, fate::dropped, between(_here.inbound),
                        "a packet of its message was lost, and UC repeats nothing");
            }
            _here.pair.expected_psn = ib::psn_after(headers.psn);
            return false;
        }
        if (part.is_first) {
            _message.reset();
        }
        return true;
    }
    if (headers.psn == expected) {
        return true;
    }
    if (!ib::psn_is_before(headers.psn, expected)) {
        if (_refused_psn != expected) {
            say_why(_here.dev, fate::dropped, between(_here.inbound),
                    "a packet has PSN {}, and the peer expects {}: one before it is missing",
                    fact::hex(headers.psn), fact::hex(expected));
            owe(ib::answer::nak, static_cast<std::uint8_t>(ib::nak_code::sequence), expected);
        }
        return false;
    }
    say_why(_here.dev, fate::dropped, between(_here.inbound),
            "a packet has PSN {}, and the peer expects {}: it counts as a duplicate, and is only "
            "answered",
            fact::hex(headers.psn), fact::hex(expected));
    if (fetches(part.opcode)) {
        repeat_fetch(headers, part.opcode);
    } else if (!_owed) {
        owe(ib::answer::ack, ib::no_credit_count, (expected - 1) & ib::psn_mask);
    }
    return false;
}

// As on the direct path, a receive is not missing before a card would have come to this message.
bool packet_responder::waits_for_receive() {
    const clock::time_point now = clock::now();
    _head_start_ends = _head_start_ends.value_or(now + _head_start);
    return now < *_head_start_ends;
}

void packet_responder::conclude(const ib::packet_headers& headers, outcome result) {
    if (!_here.is_reliable()) {
        if (result != outcome::done) {
            _message.reset();
            _here.pair.expected_psn = ib::psn_after(headers.psn);
        }
        if (result == outcome::no_receive) {
            say_why(_here.dev, fate::dropped, between(_here.inbound), "no receive is posted for {}",
                    part_of(headers.kind).opcode);
        }
    } else if (result == outcome::done) {
        _refused_psn.reset();
        if (!fetches(part_of(headers.kind).opcode)) {
            owe(ib::answer::ack, ib::no_credit_count, headers.psn);
        }
    } else if (result == outcome::no_receive) {
        const std::uint32_t timer =
            hw::qp_context::rnr_timer.of(_here.pair.context.next_receive.load());
        owe(ib::answer::receiver_not_ready, static_cast<std::uint8_t>(timer), headers.psn);
    } else if (result != outcome::silence) {
        owe(ib::answer::nak, static_cast<std::uint8_t>(nak_for(result)), headers.psn);
    }
}

// Each answer covers all earlier packets, so a turn sends only the latest.
void packet_responder::owe(ib::answer verdict, std::uint8_t code, std::uint32_t psn) {
    _owed = {verdict, code, psn};
    if (verdict != ib::answer::ack) {
        _refused_psn = psn;
    }
}

void packet_responder::send_owed() {
    if (const std::optional<owed_answer> owed = std::exchange(_owed, std::nullopt)) {
        ib::packet_headers headers = answer_headers(ib::operation::acknowledge, owed->psn);
        headers.verdict = owed->verdict;
        headers.verdict_code = owed->code;
        _here.send({headers, 0});
    }
}

ib::packet_headers packet_responder::answer_headers(ib::operation kind, std::uint32_t psn) {
    ib::packet_headers headers = _here.headers_to_peer();
    headers.kind = kind;
    headers.psn = psn;
    headers.verdict_code = ib::no_credit_count;
    headers.message_sequence = _messages;
    return headers;
}

} // namespace uhca::hca
