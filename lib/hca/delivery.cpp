#include "hca/delivery.h"

#include "hca/path_choice.h"
#include "hca/paths.h"
#include "hca/responder.h"
#include "hca/route_causes.h"
#include "hca/window.h"

namespace uhca::hca {
namespace {

using hw::opcode;

// multicast_position counts the members of all hosts, host by host.
constexpr std::uint32_t positions_per_host = hw::max_multicast_members;

bool refuses_as_its_own(const device& dev, host& on, std::uint32_t qpn, const route& way) {
    return qpn == way.headers.source_qpn && on.qp_at(qpn).blocks_own_multicast &&
           dev.state.subnet.at(way.origin).host.get() == on.id;
}

packet_address address_of(const envelope& headers) {
    return {headers.dlid, headers.pkey};
}

// The hosts' ports that a multicast reaches. An HCA loops it back to the sender's own.
class reached_ports {
public:
    reached_ports(device& dev, const route& way) : _hosts(dev.state.host_count.observe()) {
        std::fill_n(_bits.begin(),
                    (std::min<std::size_t>(_hosts, max_hosts) * hw::port_count + 63) / 64, 0);
        wiring& subnet = dev.state.subnet;
        add(subnet.at(way.origin));
        walk_multicast(subnet, way.origin, address_of(way.headers), route_start::sent,
                       [this](route_end end) { add(*end.port); });
    }

    [[nodiscard]] std::uint32_t host_count() const { return _hosts; }
    [[nodiscard]] bool contains(host_id host, std::uint32_t port) const {
        const std::size_t bit = bit_for(host, port);
        return ((_bits[bit / 64] >> (bit % 64)) & 1) != 0;
    }

private:
    static std::size_t bit_for(host_id host, std::uint32_t port) {
        return (static_cast<std::size_t>(host) % max_hosts * hw::port_count) +
               (port % hw::port_count);
    }
    void add(const wired_port& end) {
        if (end.has_host.observe() && static_cast<std::uint32_t>(end.host.get()) < _hosts) {
            const std::size_t bit = bit_for(end.host.get(), end.number);
            _bits[bit / 64] |= std::uint64_t{1} << (bit % 64);
        }
    }

    std::uint32_t _hosts;
    std::array<std::uint64_t, max_hosts * hw::port_count / 64> _bits; // NOLINT(*-member-init)
};

void lead_to(route& way, host& on, std::uint32_t port, qp& pair) {
    way.to.on = &on;
    way.to.pair = &pair;
    way.port = static_cast<std::uint8_t>(port);
}

[[gnu::noinline]] outcome deliver_to_group(device& dev, route& way, const request& outgoing,
                                           const local_spans<false>& local,
                                           send_progress& progress) {
    const envelope& headers = way.headers;
    if (wired_port& own = dev.state.subnet.at(way.origin);
        own.state.get() != ib::port_state::active) {
        explain_loss(dev, between(headers), address_of(headers),
                     {route_fate::link_down, false, &own});
        return outcome::silence;
    }
    if (!is_fit_for_group(dev, headers)) {
        return outcome::silence;
    }
    const reached_ports reached{dev, way};
    std::uint32_t& position = progress.multicast_position;
    for (std::uint32_t index = position / positions_per_host; index < reached.host_count();
         position = ++index * positions_per_host) {
        if (dev.state.multicast_groups[index].get() == 0) {
            continue;
        }
        host* on = dev.fabric.find(static_cast<host_id>(index));
        if (on == nullptr) {
            return outcome::busy;
        }
        const multicast_group* group = find_group(*on, headers.dlid, headers.grh.destination);
        for (; group != nullptr && position / positions_per_host == index; ++position) {
            const std::uint32_t qpn = group->members[position % positions_per_host].get();
            if (qpn == 0 || refuses_as_its_own(dev, *on, qpn, way)) {
                continue;
            }
            qp& member = on->qp_at(qpn);
            lead_to(way, *on, hw::qp_path::port.of(member.context.primary.port_pkey.load()),
                    member);
            if (!reached.contains(on->id, way.port)) {
                say_why(dev, fate::dropped, between(way),
                        "no multicast table leads LID {} to the port of this member", headers.dlid);
                continue;
            }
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

// False unless it ends at a port of a host that programs use.
bool leads_to_host(device& dev, const envelope& headers, packet_address to, route_end end) {
    if (end.fate != route_fate::arrives) {
        count_loss(end, 1);
        explain_loss(dev, between(headers), to, end);
        return false;
    }
    if (!end.port->has_host.observe()) {
        say_why(dev, fate::dropped, between(headers), "LID {} is that of {}, which has no such QP",
                to.dlid, dev.state.subnet.id_of(*end.port));
        return false;
    }
    return true;
}

// Follows the route's headers through the subnet, to a QP's entry.
[[gnu::noinline]] outcome follow(device& dev, route& way) {
    wiring& subnet = dev.state.subnet;
    const envelope& headers = way.headers;
    const route_end end = walk(subnet, way.origin, address_of(headers));
    if (!leads_to_host(dev, headers, address_of(headers), end)) {
        return outcome::silence;
    }
    host* on = dev.fabric.find(end.port->host.get());
    if (on == nullptr) {
        return outcome::busy;
    }
    qp& pair = on->qp_at(headers.destination_qpn);
    lead_to(way, *on, end.port->number, pair);
    // An entry that was never used is not even claimed: the daemon would not look there after a
    // death.
    if (pair.number.get() != headers.destination_qpn || pair.number.get() == 0) {
        explain_missing_qp(dev, headers);
        return outcome::silence;
    }
    if (headers.service != hw::transport::rc) {
        return outcome::done;
    }
    // The answer has the responder's P_Key, and a route of its own.
    const packet_address answer{headers.slid, view_of(*on, pair.context.primary).pkey};
    const route_end back = walk(subnet, subnet.id_of(*end.port), answer);
    if (!leads_to_host(dev, headers, answer, back)) {
        return outcome::silence;
    }
    if (subnet.id_of(*back.port) != way.origin) {
        say_why(dev, fate::dropped, between(headers), "its answer to LID {} would go to {} instead",
                headers.slid, subnet.id_of(*back.port));
        return outcome::silence;
    }
    return outcome::done;
}

[[gnu::noinline]] tally* tally_for(send_queue& sq, const envelope& headers) {
    if (headers.service != hw::transport::ud) {
        return &sq.sent[tallies::outgoing];
    }
    return ib::is_multicast(headers.dlid) ? nullptr : sq.sent.for_destination(headers.dlid);
}

[[gnu::noinline]] void count_datagram_now(device& dev, const route& way, std::uint32_t words) {
    count_route(dev.state.subnet, way.origin, address_of(way.headers),
                {1, words + header_words::every_packet + header_words::datagram});
}

template <bool IsSingle>
[[gnu::always_inline]] inline void count(device& dev, send_queue& sq, const route& way,
                                         const request& carried) {
    const opcode operation = carried.opcode;
    const bool fetches = operation == opcode::rdma_read || carried.is_atomic();
    std::uint32_t words = words_for(carried.length);
    if (!carried.is_send()) {
        words += fetches ? header_words::acknowledgement : header_words::remote_address;
    }
    if (operation == opcode::send_immediate || operation == opcode::rdma_write_immediate) {
        words += header_words::immediate;
    }
    if (!IsSingle && way.headers.service == hw::transport::ud && way.headers.has_grh) {
        words += header_words::global_route;
    }
    tally* sent = fetches ? &sq.sent[tallies::responses] : way.sent;
    if (carried.is_send() && sent == nullptr) [[unlikely]] {
        count_datagram_now(dev, way, words);
        return;
    }
    sent->add_message(words);
    if (const std::uint32_t packets = carried.packets(way); packets != 1) {
        sent->add_packets(packets - 1);
    }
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
    if (is_new) [[unlikely]] {
        // A request that has had part of its effect ends on this path.
        if (choose_path(dev.state.subnet, way) != path::direct && !sq.progress.placed &&
            sq.progress.multicast_position == 0) {
            return {outcome::needs_packets, 0};
        }
        way.sent = tally_for(sq, way.headers);
    }
    if (is_new && ib::is_multicast(way.headers.dlid)) [[unlikely]] {
        if constexpr (IsSingle) {
            return {outcome::not_single, 0};
        } else {
            result = deliver_to_group(dev, way, outgoing, local, sq.progress);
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
    count<IsSingle>(dev, sq, way, outgoing);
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
        say_why(dev, fate::failed, only(on, pair),
                "a window bind needs an RC or UC QP, and a WQE with room for its segment");
        return {malformed, 0};
    }
    return {bind_window(
                dev, on, pair, known.from.keys,
                *reinterpret_cast<const hw::bind_segment*>(known.from.wqes + head.offset + header)),
            0};
}

} // namespace

const multicast_group* find_group(const host& on, ib::lid lid, const ib::gid& gid) {
    const auto used =
        std::span{on.groups}.first(std::min(on.groups_used.observe(), hw::max_multicast_groups));
    const auto found = std::ranges::find_if(used, [&](const multicast_group& group) {
        return group.lid.observe() == lid && group.gid == gid;
    });
    return found == used.end() ? nullptr : &*found;
}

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
