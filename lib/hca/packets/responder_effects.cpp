#include "hca/incidents.h"
#include "hca/packets/responder.h"
#include "hca/responder.h"

namespace uhca::hca {
namespace {

using hw::opcode;
using ib::operation;

// No requester can have more outstanding: the QP context has three bits for the logarithm.
constexpr std::size_t atomic_results_kept = 128;

request fetch_of(const ib::packet_headers& headers, opcode kind) {
    return {.opcode = kind,
            .psn = headers.psn,
            .length = kind == opcode::rdma_read ? headers.dma_length
                                                : std::uint32_t{sizeof(std::uint64_t)},
            .rkey = hw::memory_key{headers.rkey},
            .remote_address = headers.address,
            .swap_or_add = headers.swap_or_add,
            .compare = headers.compare};
}

operation read_response(bool is_first, bool is_last) {
    if (is_first) {
        return is_last ? operation::read_response_only : operation::read_response_first;
    }
    return is_last ? operation::read_response_last : operation::read_response_middle;
}

// Has the route lead to a receive that is no longer in its SRQ.
class diverted_receives {
public:
    diverted_receives(responder_bearings& to, receive_queue& taken)
        : _to(to), _shared(std::exchange(to.shared, nullptr)),
          _queue(std::exchange(to.queue, &taken)) {}
    diverted_receives(const diverted_receives&) = delete;
    diverted_receives& operator=(const diverted_receives&) = delete;
    ~diverted_receives() {
        _to.shared = _shared;
        _to.queue = _queue;
    }

private:
    responder_bearings& _to;
    srq* _shared;
    receive_queue* _queue;
};

} // namespace

// Empty if the packet does not continue the message in progress, or has the wrong length for it.
std::optional<request> packet_responder::piece_of(const ib::packet& packet, message_part part) {
    const ib::packet_headers& headers = packet.headers;
    const open_message begun{without_immediate(part.opcode), 0, headers.address,
                             hw::memory_key{headers.rkey}, headers.dma_length};
    const open_message message = _message.value_or(begun);
    const auto length = static_cast<std::uint32_t>(packet.payload.size());
    const std::uint32_t end = message.received + length;
    const bool is_write = message.opcode == opcode::rdma_write;
    const parties who = between(_here.inbound);
    const fate result = rejection(headers.service);

    if (part.is_first == _message.has_value() || message.opcode != begun.opcode) {
        say_why(_here.dev, result, who, "its opcode {} does not follow from the packet before",
                fact::hex(static_cast<std::uint8_t>(headers.kind)));
    } else if (part.is_last ? length > _here.mtu() : length != _here.mtu()) {
        say_why(_here.dev, result, who, "a packet carries {}, and the peer's path MTU is {}",
                fact::bytes(length), fact::bytes(_here.mtu()));
    } else if (end > hw::max_message_bytes ||
               (is_write && (part.is_last ? end != message.length : end >= message.length))) {
        say_why(_here.dev, result, who,
                "its packets bring {} so far, which is not the length it has", fact::bytes(end));
    } else {
        return request{.opcode = part.opcode,
                       .solicited = headers.solicited,
                       .immediate = headers.immediate,
                       .psn = headers.psn,
                       .length = length,
                       .rkey = message.rkey,
                       .remote_address = message.address + message.received,
                       .bytes_before = message.received,
                       .bytes_after = is_write ? message.length - end : 0,
                       .continues = !part.is_last};
    }
    return std::nullopt;
}

outcome packet_responder::accept_piece(const ib::packet& packet, message_part part) {
    const ib::packet_headers& headers = packet.headers;
    const std::optional<request> piece = piece_of(packet, part);
    if (!piece) {
        return refuse(_here.dev, _here.inbound, qp_event::invalid_request);
    }
    if (piece->is_send() && piece->continues) {
        if (const outcome result = take_receive(); result != outcome::done) {
            return result;
        }
    }
    const bool shows_grh = headers.has_grh && headers.service == hw::transport::ud;
    const outcome result =
        give(*piece, packet_spans{std::as_bytes(std::span{&headers.grh, shows_grh ? 1U : 0U}),
                                  packet.payload});
    if (result == outcome::done && part.is_last) {
        _message.reset();
    } else if (result == outcome::done) {
        _message = _message.value_or(
            open_message{part.opcode, 0, headers.address, piece->rkey, headers.dma_length});
        _message->received += piece->length;
    }
    return result;
}

outcome packet_responder::give(const request& piece, const packet_spans& bytes) {
    route& way = _here.inbound;
    std::optional<diverted_receives> diverted;
    if (_taken_receive) {
        diverted.emplace(way.to, *_taken_receive);
    }
    const outcome result = response<packet_spans>{_here.dev, way, piece, bytes}.give(_progress);
    if (_taken_receive && _taken_receive->consumed == _taken_receive->known_posted) {
        _taken_receive.reset();
    }
    return result;
}

// Other QPs go on using an SRQ while this message arrives.
outcome packet_responder::take_receive() {
    if (_here.inbound.to.shared == nullptr || _taken_receive) {
        return outcome::done;
    }
    const next_receive receive{_here.dev, _here.inbound.to};
    if (receive.status() != outcome::done) {
        return receive.status();
    }
    // NOLINTNEXTLINE(modernize-make-unique): a queue cannot be moved
    _taken_receive.reset(new receive_queue(receive.take_out()));
    return outcome::done;
}

bool packet_responder::flush_taken_receive() {
    responder_bearings to{};
    if (_taken_receive && _here.pair.number.get() != 0 &&
        take_bearings(_here.dev, _here.on, _here.pair, to)) {
        const diverted_receives diverted{to, *_taken_receive};
        if (!next_receive{_here.dev, to}.flush()) {
            return false;
        }
    }
    _taken_receive.reset();
    return true;
}

outcome packet_responder::accept_fetch(const ib::packet_headers& headers, opcode kind) {
    const request asked = fetch_of(headers, kind);
    if (_message || asked.length > hw::max_message_bytes) {
        say_why(_here.dev, fate::refused, between(_here.inbound),
                "{} of {} is too long, or comes in the middle of another message", kind,
                fact::bytes(asked.length));
        return refuse(_here.dev, _here.inbound, qp_event::invalid_request);
    }
    // A read's first word is fetched only to have all of it checked.
    std::uint64_t original = 0;
    request first = asked;
    first.length = std::min<std::uint32_t>(asked.length, sizeof(original));
    first.bytes_after = asked.length - first.length;
    const outcome result =
        give(first, packet_spans{std::as_bytes(std::span{&original, 1}).first(first.length)});
    if (result != outcome::done) {
        return result;
    }
    _owed.reset();
    _here.pair.expected_psn = asked.next_psn(_here.inbound);
    if (kind == opcode::rdma_read) {
        _read = {asked, false};
        return result;
    }
    if (_atomic_results.size() == atomic_results_kept) {
        _atomic_results.pop_back();
    }
    send_atomic_result(_atomic_results.emplace_front(atomic_result{headers.psn, original}));
    return result;
}

// As the standard has it, memory is read again but an atomic is never carried out again.
void packet_responder::repeat_fetch(const ib::packet_headers& headers, opcode kind) {
    const request asked = fetch_of(headers, kind);
    if (kind == opcode::rdma_read) {
        if (asked.length <= hw::max_message_bytes &&
            asked.packets(_here.inbound) <= ib::psn_distance(asked.psn, _here.pair.expected_psn)) {
            _read = {asked, false};
        }
    } else if (const auto found =
                   std::ranges::find(_atomic_results, headers.psn, &atomic_result::psn);
               found != _atomic_results.end()) {
        send_atomic_result(*found);
    }
}

void packet_responder::send_atomic_result(atomic_result result) {
    ib::packet_headers headers = answer_headers(operation::atomic_acknowledge, result.psn);
    headers.original_value = result.original;
    _here.send({headers, 0});
}

void packet_responder::continue_read(open_read& read, next_turn& next, std::uint32_t& allowance) {
    if (!_here.has_room(_here.headers_to_peer())) {
        next.with_room = true;
        return;
    }
    const held_claim held{_here.pair.responder};
    route& way = _here.inbound;
    outcome result = held && take_bearings(_here.dev, _here.on, _here.pair, way.to) ? outcome::done
                                                                                    : outcome::busy;
    if (_here.pair.state() == hw::qp_state::error) {
        result = outcome::silence;
    }
    request& rest = read.asked;
    while (result == outcome::done && allowance != 0) {
        request piece = rest;
        piece.length = std::min(rest.length, _here.mtu());
        piece.bytes_after = rest.length - piece.length;
        const bool is_last = piece.bytes_after == 0;
        const outgoing_packet packet{
            answer_headers(read_response(!read.has_begun, is_last), rest.psn), piece.length};
        const packet_spans payload{packet.payload()};
        result = response<packet_spans>{_here.dev, way, piece, payload}.read_on();
        if (result != outcome::done) {
            break;
        }
        read.has_begun = true;
        rest.psn = ib::psn_after(rest.psn);
        rest.remote_address += piece.length;
        rest.length = piece.bytes_after;
        allowance = _here.send(packet) ? allowance - 1 : 0;
        if (is_last) {
            _read.reset();
            return;
        }
    }
    if (result == outcome::busy) {
        next.no_later_than(_patience.next_look());
    } else if (result != outcome::done) {
        conclude({.kind = operation::read_request, .psn = rest.psn}, result);
        _read.reset();
    }
}

} // namespace uhca::hca
