// The way of a packet through the subnet, for the engine and the daemon alike.
#pragma once

#include "hca/wiring.h"

#include <bitset>

namespace uhca::hca {

// What switches look at.
struct packet_address {
    ib::lid dlid;
    std::uint16_t pkey;
    bool is_smp = false; // crosses links that are not active yet, and any partition
};

enum class route_fate : std::uint8_t {
    arrives, // at an end port that owns the LID
    leaves,  // by a cable to another fabric
    link_down,
    no_route, // the switch's table has no port for the LID
    wrong_port,
    partition_refused_inbound,
    partition_refused_outbound,
    loops,
    filtered, // by the caller's own function
};

struct route_end {
    route_fate fate;
    bool is_marked;   // it crosses a link that network::mark_link() has marked
    wired_port* port; // where it arrives, leaves or is lost
};

// A packet starts out from an end port, or comes in by the port of a cable from another fabric.
enum class route_start : std::uint8_t { sent, entering };

// Each `cross(out, in)` below is called for every link in turn, and loses the packet by returning
// false. `in` is null on a cable to another fabric.
struct just_look {
    bool operator()(const wired_port& /*out*/, const wired_port* /*in*/) const { return true; }
};

// One link. Its `fate` is `arrives` if the packet has reached the port at the other end.
template <typename Cross>
[[nodiscard]] route_end cross_link(wiring& subnet, wired_port& out, packet_address to,
                                   Cross& cross) {
    using ib::port_state;
    const bool is_marked = out.marks.get() != 0;
    if (out.state.get() < (to.is_smp ? port_state::init : port_state::active)) {
        return {route_fate::link_down, false, &out};
    }
    if (out.enforces_outbound.get() && !to.is_smp && !out.lets_out(to.pkey)) {
        return {route_fate::partition_refused_outbound, false, &out};
    }
    wired_port* in = out.is_remote.get() ? nullptr : &subnet.at(out.peer.get());
    if (!cross(out, in)) {
        return {route_fate::filtered, is_marked, &out};
    }
    return {in != nullptr ? route_fate::arrives : route_fate::leaves, is_marked,
            in != nullptr ? in : &out};
}

// Whether a port lets in a packet that has reached it: `arrives` if so.
[[nodiscard]] inline route_fate let_in(const wired_port& in, packet_address to) {
    if (in.state.get() < (to.is_smp ? ib::port_state::init : ib::port_state::armed)) {
        return route_fate::link_down;
    }
    return in.enforces_inbound.get() && !to.is_smp && !in.lets_in(to.pkey)
               ? route_fate::partition_refused_inbound
               : route_fate::arrives;
}

// Follows a unicast LID. A packet to its sender's own LID crosses no link.
template <typename Cross = just_look>
[[nodiscard]] route_end walk(wiring& subnet, port_id from, packet_address to,
                             route_start start = route_start::sent, Cross cross = {}) {
    wired_port* at = &subnet.at(from);
    bool has_entered = start == route_start::entering;
    bool is_marked = false;
    const auto lid = static_cast<std::size_t>(to.dlid);
    // A route that does not loop meets each switch once.
    for (std::size_t hops = 0; hops <= max_switches + 1; ++hops, has_entered = true) {
        if (const route_fate fate = has_entered ? let_in(*at, to) : route_fate::arrives;
            fate != route_fate::arrives) {
            return {fate, is_marked, at};
        }
        wired_port& end = at->is_on_switch ? subnet.sibling(*at, 0) : *at;
        if (end.owns(to.dlid)) {
            return {route_fate::arrives, is_marked, &end};
        }
        wired_port* out = at;
        if (at->is_on_switch) {
            const forwarding_tables& tables = subnet.tables_of(*at);
            const unsigned number = to.dlid <= tables.linear_top.get() && lid < tables.linear.size()
                                        ? tables.port_for(lid)
                                        : 0;
            if (number == 0 || number > tables.port_count) {
                return {route_fate::no_route, is_marked, at};
            }
            out = &subnet.sibling(*at, number);
        } else if (has_entered) {
            return {route_fate::wrong_port, is_marked, at};
        }
        const route_end step = cross_link(subnet, *out, to, cross);
        is_marked = is_marked || step.is_marked;
        if (step.fate != route_fate::arrives) {
            return {step.fate, is_marked, step.port};
        }
        at = step.port;
    }
    return {route_fate::loops, is_marked, at};
}

// What a switch sends itself passes no port's check.
[[nodiscard]] inline bool refuses(const wired_port& in, packet_address to) {
    return in.number != 0 && let_in(in, to) != route_fate::arrives;
}

[[nodiscard]] inline bool is_listed(const forwarding_tables& tables, ib::lid mlid, unsigned port) {
    constexpr unsigned per_mask = 16;
    const std::size_t group = static_cast<std::size_t>(mlid) - ib::first_multicast_lid;
    return group < multicast_table_length &&
           ((tables.multicast[group][port / per_mask].get() >> (port % per_mask)) & 1) != 0;
}

[[nodiscard]] inline bool forwards_multicast(const forwarding_tables& tables, ib::lid group,
                                             const wired_port& out, bool is_open) {
    return (is_open && out.number != 0 && !out.is_remote.get()) ||
           is_listed(tables, group, out.number);
}

// Follows a multicast LID, and calls `reach(route_end)` for each end port at which a copy arrives
// and each cable by which one leaves. The sender's own port is not among them. Each switch passes
// on one copy at most, however its tables loop.
//
// While multicast is open, every link of the sender's own fabric carries it, whatever the tables
// say.
template <typename Reach, typename Cross = just_look>
void walk_multicast(wiring& subnet, port_id from, packet_address to, route_start start, Reach reach,
                    Cross cross = {}) {
    constexpr std::size_t deepest = 64;
    struct visit {
        wired_port* in;
        unsigned next_port;
        bool is_marked;
    };
    std::array<visit, deepest> trail; // NOLINT(cppcoreguidelines-pro-type-member-init)
    std::size_t depth = 0;
    std::bitset<max_switches> visited;
    const bool is_open = subnet.open_multicast.get() && start == route_start::sent;

    const auto enter = [&](wired_port& in, bool is_marked) {
        if (refuses(in, to)) {
            return;
        }
        if (!in.is_on_switch) {
            reach(route_end{route_fate::arrives, is_marked, &in});
        } else if (depth < deepest && !visited[in.switch_index % max_switches]) {
            visited[in.switch_index % max_switches] = true;
            trail[depth++] = {&in, 0, is_marked};
        }
    };
    const auto leave_by = [&](wired_port& out, bool was_marked) {
        if (out.number == 0) {
            reach(route_end{route_fate::arrives, was_marked, &out});
            return;
        }
        const route_end step = cross_link(subnet, out, to, cross);
        if (step.fate == route_fate::arrives) {
            enter(*step.port, was_marked || step.is_marked);
        } else if (step.fate == route_fate::leaves) {
            reach(route_end{step.fate, was_marked || step.is_marked, step.port});
        }
    };

    wired_port& first = subnet.at(from);
    if (first.is_on_switch || start == route_start::entering) {
        enter(first, false);
    } else {
        leave_by(first, false);
    }
    while (depth != 0) {
        visit& here = trail[depth - 1];
        const forwarding_tables& tables = subnet.tables_of(*here.in);
        const unsigned number = here.next_port++;
        if (number > tables.port_count) {
            --depth;
            continue;
        }
        wired_port& out = subnet.sibling(*here.in, number);
        if (number != here.in->number && forwards_multicast(tables, to.dlid, out, is_open)) {
            leave_by(out, here.is_marked);
        }
    }
}

// A `cross` that adds traffic to the counters at both ends of each link.
struct count_traffic {
    traffic amount;
    bool is_multicast = false;

    bool operator()(wired_port& out, wired_port* in) const {
        using enum ib::port_counter;
        out.count(transmit_packets, amount.packets);
        out.count(transmit_data, amount.words);
        if (is_multicast) {
            out.count(multicast_transmit_packets, amount.packets);
        }
        if (in != nullptr) {
            received(*in);
        }
        return true;
    }

    void received(wired_port& in) const {
        using enum ib::port_counter;
        in.count(receive_packets, amount.packets);
        in.count(receive_data, amount.words);
        if (is_multicast) {
            in.count(multicast_receive_packets, amount.packets);
        }
    }
};

// Counts packets along their route, as far as it goes. What a port sends to itself counts too.
inline route_end count_route(wiring& subnet, port_id from, packet_address to, traffic amount) {
    const count_traffic counting{amount, ib::is_multicast(to.dlid)};
    wired_port& own = subnet.at(from);
    if (counting.is_multicast) {
        walk_multicast(subnet, from, to, route_start::sent, [](route_end) {}, counting);
        return {route_fate::arrives, false, &own};
    }
    if (own.owns(to.dlid)) {
        counting(own, &own);
    }
    return walk(subnet, from, to, route_start::sent, counting);
}

// Adds packets that were lost to the error counter that a switch has for that cause.
inline void count_loss(route_end end, std::uint64_t packets) {
    using enum ib::port_counter;
    switch (end.fate) {
    case route_fate::link_down:
    case route_fate::loops:
        end.port->count(transmit_discards, packets);
        break;
    case route_fate::no_route:
        end.port->count(switch_relay_errors, packets);
        break;
    case route_fate::partition_refused_inbound:
        end.port->count(receive_constraint_errors, packets);
        break;
    case route_fate::partition_refused_outbound:
        end.port->count(transmit_constraint_errors, packets);
        break;
    default:
        break;
    }
}

} // namespace uhca::hca
