#include "hca/delivery.h"

#include "hca/responder.h"
#include "hca/window.h"

namespace uhca::hca {
namespace {

using hw::opcode;

// multicast_position counts the members of all hosts, host by host.
constexpr std::uint32_t positions_per_host = hw::max_multicast_members;

const multicast_group* find_group(const host& on, const envelope& headers) {
    const auto used =
        std::span{on.groups}.first(std::min(on.groups_used.observe(), hw::max_multicast_groups));
    const auto found = std::ranges::find_if(used, [&](const multicast_group& group) {
        return group.lid.observe() == headers.dlid && group.gid == headers.grh.destination;
    });
    return found == used.end() ? nullptr : &*found;
}

bool refuses_as_its_own(const device& dev, host& on, std::uint32_t qpn, const envelope& headers) {
    return qpn == headers.source_qpn && on.qp_at(qpn).blocks_own_multicast &&
           dev.state.lid_owners[static_cast<std::size_t>(headers.slid)].observe().host == on.id;
}

void lead_to(route& way, host& on, std::uint32_t port, qp& pair) {
    way.to.on = &on;
    way.to.pair = &pair;
    way.port = static_cast<std::uint8_t>(port);
}

[[gnu::noinline]] outcome deliver_to_group(device& dev, route& way, const request& outgoing,
                                           const local_spans<false>& local,
                                           send_progress& progress) {
    const envelope& headers = way.headers;
    if (headers.service != hw::transport::ud || !headers.has_grh ||
        headers.destination_qpn != ib::multicast_qpn) {
        return outcome::silence;
    }
    std::uint32_t& position = progress.multicast_position;
    for (std::uint32_t index = position / positions_per_host;
         index < dev.state.host_count.observe(); position = ++index * positions_per_host) {
        if (dev.state.multicast_groups[index].get() == 0) {
            continue;
        }
        host* on = dev.fabric.find(static_cast<host_id>(index));
        if (on == nullptr) {
            return outcome::busy;
        }
        const multicast_group* group = find_group(*on, headers);
        for (; group != nullptr && position / positions_per_host == index; ++position) {
            const std::uint32_t qpn = group->members[position % positions_per_host].get();
            if (qpn == 0 || refuses_as_its_own(dev, *on, qpn, headers)) {
                continue;
            }
            qp& member = on->qp_at(qpn);
            lead_to(way, *on, hw::qp_path::port.of(member.context.primary.port_pkey.load()),
                    member);
            const outcome result = respond(dev, way, 0, outgoing, local, progress);
            if (result == outcome::busy || result == outcome::no_receive ||
                result == failure(hw::syndrome::local_protection)) {
                return result;
            }
        }
    }
    position = 0;
    return outcome::done;
}

// Follows the route's headers through the subnet, to a QP's entry.
[[gnu::noinline]] outcome follow(device& dev, route& way) {
    const port_address end =
        dev.state.lid_owners[static_cast<std::size_t>(way.headers.dlid)].observe();
    if (!way.is_open || end.port == 0) {
        return outcome::silence;
    }
    host* on = dev.fabric.find(end.host);
    if (on == nullptr) {
        return outcome::busy;
    }
    qp& pair = on->qp_at(way.headers.destination_qpn);
    lead_to(way, *on, end.port, pair);
    // An entry that was never used is not even claimed: the daemon would not look there after a
    // death.
    return pair.number.get() == way.headers.destination_qpn && pair.number.get() != 0
               ? outcome::done
               : outcome::silence;
}

template <bool IsSingle>
[[gnu::always_inline]] inline attempt carry(device& dev, host& on, qp& pair, bearings& known,
                                            opcode operation) {
    send_queue& sq = pair.sq;
    route& way = known.way;
    const auto& wqe = *reinterpret_cast<const hw::next_segment*>(known.from.wqes + sq.head.offset);
    request outgoing{.opcode = operation, .psn = sq.psn};
    local_spans<IsSingle> local;
    outcome result = wqe_reader{dev, on, pair, known, wqe, sq.head.units}.read(outgoing, local);
    if (result != outcome::done) [[unlikely]] {
        return {result, 0};
    }

    const bool is_new = way.generation != known.from.generation;
    if (is_new && ib::is_multicast(way.headers.dlid)) [[unlikely]] {
        if constexpr (IsSingle) {
            return {outcome::not_single, 0};
        } else {
            result = way.is_open ? deliver_to_group(dev, way, outgoing, local, sq.progress)
                                 : outcome::silence;
        }
    } else {
        if (is_new) [[unlikely]] {
            result = follow(dev, way);
        }
        if (result == outcome::done) [[likely]] {
            result = respond(dev, way, known.from.generation, outgoing, local, sq.progress);
        }
    }
    // An unreliable sender never learns what became of its message.
    if (result != outcome::done) [[unlikely]] {
        const bool is_own_matter = result == outcome::busy || result == outcome::not_single ||
                                   result == failure(hw::syndrome::local_protection);
        if (known.from.service == hw::transport::rc || is_own_matter ||
            (result == outcome::no_receive && !sq.progress.gives_up)) {
            return {result, 0};
        }
    }
    sq.psn = outgoing.next_psn(way);
    return {outcome::done, outgoing.length};
}

// The usual requests each get a copy of the code in which their opcode is a constant.
template <opcode Operation>
[[gnu::noinline, gnu::flatten, gnu::hot]] attempt carry_single(device& dev, host& on, qp& pair,
                                                               bearings& known) noexcept {
    return carry<true>(dev, on, pair, known, Operation);
}

[[gnu::noinline, gnu::hot]] attempt carry_any(device& dev, host& on, qp& pair, bearings& known) {
    const wqe_descriptor head = pair.sq.head;
    if (head.opcode == opcode::nop) {
        return {outcome::done, 0};
    }
    if (head.opcode != opcode::bind_window) {
        return carry<false>(dev, on, pair, known, head.opcode);
    }
    constexpr std::size_t header = sizeof(hw::next_segment);
    if (known.from.service == hw::transport::ud ||
        head.units * hw::wqe_unit < header + sizeof(hw::bind_segment)) {
        return {malformed, 0};
    }
    return {bind_window(
                on, known.from.keys,
                *reinterpret_cast<const hw::bind_segment*>(known.from.wqes + head.offset + header)),
            0};
}

} // namespace

attempt carry_head(device& dev, host& on, qp& pair, bearings& known) {
    const opcode operation = pair.sq.head.opcode;
    attempt made{outcome::not_single, 0};
    if (operation == opcode::send) {
        made = carry_single<opcode::send>(dev, on, pair, known);
    } else if (operation == opcode::rdma_write) {
        made = carry_single<opcode::rdma_write>(dev, on, pair, known);
    } else if (operation == opcode::rdma_read) {
        made = carry_single<opcode::rdma_read>(dev, on, pair, known);
    } else if (operation == opcode::send_immediate) {
        made = carry_single<opcode::send_immediate>(dev, on, pair, known);
    } else if (operation == opcode::rdma_write_immediate) {
        made = carry_single<opcode::rdma_write_immediate>(dev, on, pair, known);
    }
    return made.result == outcome::not_single ? carry_any(dev, on, pair, known) : made;
}

} // namespace uhca::hca
