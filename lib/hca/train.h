// Short sends that follow each other along a route which has already let a message in.
//
// Claims and pins are taken once for all of them. A train only ever succeeds: a WQE that is unusual
// in any way is left untouched for delivery.h, which decides what becomes of it.
#pragma once

#include "hca/open_region.h"
#include "hca/responder.h"

namespace uhca::hca {

// After a message has gone alone.
inline void allow_trains(bearings& known) {
    route& way = known.way;
    // Tavor's address vectors lie in registered memory, and a GRH is part of the payload.
    const bool is_plain = known.from.service != hw::transport::ud ||
                          (known.from.chip == hw::chip::arbel && !way.headers.has_grh);
    way.longest_in_train = is_plain && way.sent != nullptr
                               ? std::min({ib::mtu_bytes(way.headers.mtu), way.longest_accepted,
                                           known.from.longest_message})
                               : 0;
}

[[nodiscard]] inline bool may_join_train(const send_queue& sq) {
    return sq.head.opcode == hw::opcode::send && sq.head.units > 1;
}

// Spares long sends the cost of finding out that no train takes them.
[[nodiscard]] inline bool may_lead_train(const send_queue& sq, const bearings& known) {
    if (!may_join_train(sq) || known.way.generation != known.from.generation) {
        return false;
    }
    const auto& data =
        reinterpret_cast<const hw::data_segment*>(known.from.wqes + sq.head.offset)[1];
    const std::uint32_t length = data.byte_count.load() & ~hw::data_segment::is_inline(true);
    return length <= known.way.longest_in_train ||
           (known.from.service == hw::transport::ud && known.way.longest_in_train != 0);
}

// The data of a send whose next segment is followed by so many units. Not direct, unless a train
// takes it.
template <bool IsDatagram>
[[nodiscard, gnu::always_inline]] inline memory::span
train_payload(device& dev, bearings& known, const hw::next_segment* rest, std::uint32_t units,
              memory::pin pin) {
    if constexpr (IsDatagram) {
        constexpr std::uint32_t address_units = sizeof(hw::arbel_datagram_segment) / hw::wqe_unit;
        const auto& segment = *reinterpret_cast<const hw::arbel_datagram_segment*>(rest);
        if (units <= address_units || words_of(segment.vector, segment) != known.way.datagram)
            [[unlikely]] {
            return {};
        }
        rest += address_units;
        units -= address_units;
    }
    const auto& data = *reinterpret_cast<const hw::data_segment*>(rest);
    const std::uint32_t byte_count = data.byte_count.load();
    const std::uint32_t length = byte_count & ~hw::data_segment::is_inline(true);
    if (length - 1 >= known.way.longest_in_train) [[unlikely]] {
        return {};
    }
    if (hw::data_segment::is_inline.of(byte_count)) {
        return memory::span::of(units == 1 + further_inline_units(length) ? &data.lkey : nullptr,
                                length);
    }
    const keyed_range wanted{hw::memory_key{data.lkey.load()}, data.address.load(), length};
    memory::span found{};
    if (units != 1 || !check_again(dev, known.from.keys, wanted, memory::right::local_read, pin,
                                   known.from.source, found)) [[unlikely]] {
        return {};
    }
    return found;
}

// Carries the head of the SQ, which the caller holds. After each message it calls
// `carried(length)`, which says whether the next head is a send that may follow.
template <bool IsDatagram, typename Carried>
[[gnu::always_inline]] inline void run_train(device& dev, qp& pair, bearings& known,
                                             Carried carried) {
    using memory::pin_use;
    using memory::right;
    // Others wait for the receiver's CQ meanwhile, so a train takes about a microsecond at most.
    constexpr std::int32_t allowance = 16 << 10;
    constexpr std::uint32_t cost_of_message = 256;

    send_queue& sq = pair.sq;
    requester_bearings& from = known.from;
    route& way = known.way;
    responder_bearings& to = way.to;

    const held_claim held{to.pair->responder};
    if (!held || way.generation != dev.state.generation.observe() || !is_in_step(way, sq.psn) ||
        is_first_contact(way)) [[unlikely]] {
        return;
    }
    next_receive receive{dev, to};
    if (receive.status() != outcome::done) [[unlikely]] {
        return;
    }
    cq_writer writer{dev, to.completions};
    const memory::span_list<pin_use::requester, true> source_pin;
    const memory::span_list<pin_use::responder, true> target_pin;
    pin_again(from.source, from.keys, source_pin.last_pin());
    pin_again(to.target, to.receive_keys, target_pin.last_pin());

    constexpr std::uint32_t skip = IsDatagram ? sizeof(ib::global_route_header) : 0;

    for (std::int32_t left = allowance; writer && receive.status() == outcome::done;) {
        const auto* wqe = reinterpret_cast<const hw::next_segment*>(from.wqes + sq.head.offset);
        const memory::span source = train_payload<IsDatagram>(
            dev, known, wqe + 1, sq.head.units - 1, source_pin.last_pin());
        if (source.direct == nullptr) [[unlikely]] {
            return;
        }
        const std::uint32_t length = source.length;
        const std::optional<keyed_range> buffer = receive.first_piece(skip, length);
        memory::span target{};
        if (!buffer || !check_again(dev, to.receive_keys, *buffer, right::local_write,
                                    target_pin.last_pin(), to.target, target)) [[unlikely]] {
            return;
        }

        const request sent{.opcode = hw::opcode::send,
                           .solicited = hw::next_segment::solicited.of(wqe->flags.load()),
                           .psn = sq.psn,
                           .length = length};
        if (target.direct != nullptr &&
            (to.rings->in_use.observe() == 0 || !may_overtake(dev, to, target.address, length)))
            [[likely]] {
            memory::ordered_copy(target.direct, source.direct, length);
            complete_receive(way, receive, writer, sent, 1, skip + length);
        } else {
            const std::optional<std::uint32_t> tail = defer_payload(
                dev, to, memory::span{target}, std::array{memory::span::of(source.direct, length)});
            if (!tail) {
                return;
            }
            complete_receive(way, receive, writer, sent, 1, skip + length, tail);
        }
        sq.psn = sent.psn_after(1);

        left -= static_cast<std::int32_t>(cost_of_message + length);
        if (!carried(length) || left <= 0) {
            return;
        }
        receive.move_on();
        writer.move_on();
    }
}

} // namespace uhca::hca
