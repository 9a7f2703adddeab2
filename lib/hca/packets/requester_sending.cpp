#include "hca/packets/operations.h"
#include "hca/packets/requester.h"
#include "hca/planned_failure.h"
#include "hca/refusals.h"
#include "hca/waiting.h"

namespace uhca::hca {

void packet_requester::transmit(next_turn& next) {
    const bool is_reliable = _here.is_reliable();
    // Without ACKs, only the ticket keeps a sender from running away from its receiver.
    const auto may_send = [&] {
        return is_reliable ? _next - _done < _window && !_paused_until : ticket.expired();
    };
    const packet_number before = _next;
    std::uint32_t allowance = packets_per_turn;
    _is_barred = false;
    while (allowance != 0 && may_send() && (_next != _end || may_start_next())) {
        const bool is_new = _next == _end;
        work& item = is_new ? _works[_started] : containing(_next);
        opened_work opened;
        if (!open_for_sending(item, opened, next)) {
            break;
        }
        ib::packet_headers headers = _here.headers_along(_known.way.headers);
        if (allowance == packets_per_turn && !_here.has_room(headers)) {
            next.with_room = true;
            break;
        }
        if (is_new && !start(item, opened.asked)) {
            break;
        }
        while (allowance != 0 && _next < item.end && may_send()) {
            allowance = send_packet(item, opened, headers) ? allowance - 1 : 0;
        }
    }
    const bool ends_here = _works.front().failure != outcome::done || (_is_barred && _started == 0);
    next.at_once = next.at_once || _next != before || ends_here;
}

bool packet_requester::open_for_sending(work& item, opened_work& opened, next_turn& next) {
    const outcome result = item.failure != outcome::done ? item.failure : open(item, opened);
    if (result == outcome::busy) {
        next.no_later_than(clock::now() + tick);
    } else {
        item.failure = result;
    }
    return result == outcome::done;
}

bool packet_requester::may_start_next() {
    if (_started == _works.size()) {
        return false;
    }
    const queued_wqe& wqe = _works[_started].wqe;
    const hw::opcode opcode = wqe.descriptor.opcode;
    _is_barred = _here.pair.state() != hw::qp_state::rts || wqe.descriptor.units == 0 ||
                 opcode == hw::opcode::nop || opcode == hw::opcode::bind_window;
    const std::uint32_t most_fetches =
        1U << hw::qp_context::log_reads.of(_here.pair.context.requester.load());
    return !_is_barred && (!wqe.is_fenced || _fetches == 0) &&
           (!fetches(opcode) || _fetches < most_fetches);
}

outcome packet_requester::open(const work& item, opened_work& opened) {
    const wqe_descriptor wqe = item.wqe.descriptor;
    opened.asked.opcode = wqe.opcode;
    const outcome result =
        wqe_reader{_here.dev,
                   _here.on,
                   _here.pair,
                   _known,
                   *reinterpret_cast<const hw::next_segment*>(_known.from.wqes + wqe.offset),
                   wqe.units}
            .read(opened.asked, opened.local);
    if (result != outcome::done) {
        return result;
    }
    if (route& way = _known.way; way.generation != _known.from.generation) {
        _path = choose_path(_here.dev.state.subnet, way);
        way.generation = _known.from.generation;
    }
    if (item.end != 0 && opened.asked.length != item.length) {
        say_why(_here.dev, fate::failed, only(_here.on, _here.pair),
                "the WQE of {} was overwritten while it was being sent", wqe.opcode);
        return malformed;
    }
    return outcome::done;
}

bool packet_requester::start(work& item, const request& asked) {
    if (_path == path::direct) {
        _is_barred = true;
        return false;
    }
    if (fails_as_planned(_here.dev, _here.on, _here.pair)) {
        item.failure = failure(_sq.planned.status);
        return false;
    }
    item.length = asked.length;
    item.first = _end;
    item.end = _end += asked.packets(_known.way);
    ++_started;
    _fetches += fetches(asked.opcode) ? 1 : 0;
    return true;
}

// Sends packet _next. False if no more should follow for now.
bool packet_requester::send_packet(work& item, const opened_work& opened,
                                   ib::packet_headers& headers) {
    const request& asked = opened.asked;
    const std::uint32_t mtu = _here.mtu();
    const auto offset = static_cast<std::uint32_t>((_next - item.first) * mtu);
    const std::uint32_t rest = asked.length - offset;
    // A read takes a PSN for each packet of its answer, and is repeated for what is missing.
    const bool is_fetch = fetches(asked.opcode);
    const packet_number following = is_fetch ? item.end : _next + 1;
    const bool is_last = following == item.end;

    headers.kind = operation_for({asked.opcode, is_fetch || offset == 0, is_last});
    headers.psn = _next & ib::psn_mask;
    headers.solicited =
        is_last && asked.solicited && !is_fetch && asked.opcode != hw::opcode::rdma_write;
    headers.wants_ack = is_last && _here.is_reliable();
    headers.address = asked.remote_address + offset;
    headers.rkey = static_cast<std::uint32_t>(asked.rkey);
    headers.dma_length = rest;
    headers.swap_or_add = asked.swap_or_add;
    headers.compare = asked.compare;
    headers.immediate = asked.immediate;

    const outgoing_packet packet{headers, is_fetch ? 0 : std::min(rest, mtu)};
    const bool begins_with_grh = headers.has_grh && headers.service == hw::transport::ud;
    item.failure =
        exchange(opened, begins_with_grh ? sizeof(headers.grh) : offset, packet.payload(), true);
    if (item.failure != outcome::done) {
        return false;
    }
    _next = following;
    _sent = std::max(_sent, following);
    return _here.send(packet);
}

// Copies between a packet's bytes and as many of the WQE's, from `offset` on.
outcome packet_requester::exchange(const opened_work& opened, std::uint32_t offset,
                                   std::span<const std::byte> bytes, bool is_gathered) {
    for (memory::span part : opened.local.all()) {
        const std::uint32_t skipped = std::min(offset, part.length);
        offset -= skipped;
        part.length = std::min(part.length - skipped, static_cast<std::uint32_t>(bytes.size()));
        if (part.length == 0) {
            continue;
        }
        part.address += skipped;
        part.direct = part.direct != nullptr ? part.direct + skipped : nullptr;
        const std::array ours{part};
        const std::array packets{memory::span::of(bytes.data(), part.length)};
        if (_here.dev.reach.copy(std::span{is_gathered ? packets : ours},
                                 std::span{is_gathered ? ours : packets}) !=
            memory::copy_result::done) {
            return fail_for_own_buffer(_here.dev, only(_here.on, _here.pair));
        }
        bytes = bytes.subspan(part.length);
    }
    return outcome::done;
}

} // namespace uhca::hca
