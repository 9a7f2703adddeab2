#include "subnet/manager/routing.h"

#include <map>

namespace uhca::subnet::sm {
namespace {

namespace unicast_table = ib::linear_forwarding_table;
namespace multicast_table = ib::multicast_forwarding_table;

constexpr std::size_t ports_per_position = 16;

void set_unicast(switch_tables& tables, std::size_t lid, std::uint8_t port) {
    if (std::exchange(tables.unicast[lid], port) != port) {
        tables.unwritten_unicast[lid / unicast_table::block_length] = true;
    }
}

void mark_unwritten(station& owner, std::size_t block, const port_mask& ports) {
    for (std::size_t port = 0; port < owner.ports.size(); ++port) {
        if (ports[port]) {
            owner.tables.unwritten_multicast.insert(
                multicast_table::position(static_cast<std::uint32_t>(port / ports_per_position)) |
                multicast_table::block(static_cast<std::uint32_t>(block)));
        }
    }
}

void set_multicast(station& owner, std::size_t group, const port_mask& ports) {
    std::vector<port_mask>& table = owner.tables.multicast;
    // A block that comes into use may hold what an earlier manager left.
    while (table.size() <= group) {
        mark_unwritten(owner, table.size() / multicast_table::block_length, ~port_mask{});
        table.resize(table.size() + multicast_table::block_length);
    }
    if (const port_mask changed = std::exchange(table[group], ports) ^ ports; changed.any()) {
        mark_unwritten(owner, group / multicast_table::block_length, changed);
    }
}

// Any `choices` LIDs that share a quotient take one choice each. Where that starts differs with the
// quotient and the switch: otherwise the LIDs that one switch sends to the next would all leave
// that one by the same port.
std::size_t deal(std::uint32_t lid, std::uint64_t switch_guid, std::uint32_t choices) {
    constexpr std::uint64_t golden_ratio = 0x9e37'79b9'7f4a'7c15;
    std::uint64_t mixed = (switch_guid * golden_ratio) + (lid / choices);
    mixed = (mixed ^ (mixed >> 29)) * golden_ratio;
    mixed = (mixed ^ (mixed >> 32)) * golden_ratio;
    return (lid + static_cast<std::uint32_t>(mixed >> 40)) % choices;
}

} // namespace

router::hop router::last_hop_to(const station& end) {
    if (end.is_switch) {
        return {end.switch_index, 0};
    }
    const charted_port& port = end.ports.front();
    return port.is_usable() && port.peer->is_switch ? hop{port.peer->switch_index, port.peer_index}
                                                    : hop{};
}

bool router::read_graph(chart& known) {
    std::vector<std::uint64_t> guids;
    bool has_new_switch = false;
    _switches.clear();
    for (station& each : known.stations()) {
        if (each.is_switch) {
            each.switch_index = static_cast<std::uint32_t>(_switches.size());
            _switches.push_back(&each);
            guids.push_back(each.guid);
            has_new_switch = has_new_switch || each.tables.unicast.empty();
        }
    }
    std::vector<std::vector<hop>> links(_switches.size());
    for (const station* each : _switches) {
        for (std::size_t index = 1; index < each->ports.size(); ++index) {
            if (const charted_port& port = each->ports[index];
                port.is_usable() && port.peer->is_switch) {
                links[each->switch_index].push_back(
                    {port.peer->switch_index, each->number_of(index)});
            }
        }
    }
    const bool differs = has_new_switch || guids != _guids || links != _links;
    _guids = std::move(guids);
    _links = std::move(links);
    return differs;
}

router::spread router::spread_from(std::uint32_t start) const {
    spread found{.order{start}, .distance = std::vector(_links.size(), nowhere)};
    found.distance[start] = 0;
    for (std::size_t next = 0; next < found.order.size(); ++next) {
        const std::uint32_t here = found.order[next];
        for (const hop& link : _links[here]) {
            if (found.distance[link.switch_index] == nowhere) {
                found.distance[link.switch_index] = found.distance[here] + 1;
                found.order.push_back(link.switch_index);
            }
        }
    }
    return found;
}

void router::route_unicast(chart& known) {
    const bool has_new_shape = read_graph(known);
    if (_switches.empty()) {
        return;
    }
    if (has_new_shape) {
        choose_tree();
    }
    const std::size_t blocks =
        (known.lid_limit() + unicast_table::block_length - 1) / unicast_table::block_length;
    for (station* each : _switches) {
        each->tables.unicast.resize(blocks * unicast_table::block_length, unicast_table::no_port);
        each->tables.unwritten_unicast.resize(blocks, true);
    }

    std::map<std::uint32_t, std::vector<std::uint16_t>> lids_by_switch;
    _last_hops.resize(known.lid_limit());
    for (std::size_t lid = 1; lid < _last_hops.size(); ++lid) {
        const station* owner = known.find(static_cast<ib::lid>(lid));
        const hop last = owner != nullptr ? last_hop_to(*owner) : hop{};
        if (std::exchange(_last_hops[lid], last) != last || has_new_shape) {
            lids_by_switch[last.switch_index].push_back(static_cast<std::uint16_t>(lid));
        }
    }
    for (const auto& [destination, lids] : lids_by_switch) {
        route_towards(destination, lids);
    }
}

void router::route_towards(std::uint32_t destination, std::span<const std::uint16_t> lids) {
    const std::vector<std::uint32_t> distance = destination != nowhere
                                                    ? spread_from(destination).distance
                                                    : std::vector(_links.size(), nowhere);
    std::vector<std::uint8_t> nearer;
    for (std::size_t here = 0; here < _switches.size(); ++here) {
        nearer.clear();
        for (const hop& link : _links[here]) {
            if (distance[link.switch_index] < distance[here]) {
                nearer.push_back(link.port);
            }
        }
        const auto choices = static_cast<std::uint32_t>(nearer.size());
        for (const std::uint16_t lid : lids) {
            std::uint8_t port = here == destination ? _last_hops[lid].port : unicast_table::no_port;
            if (choices != 0) {
                port = nearer[choices == 1 ? 0 : deal(lid, _guids[here], choices)];
            }
            set_unicast(_switches[here]->tables, lid, port);
        }
    }
}

void router::choose_tree() {
    const spread from_root = spread_from(0);
    _leaves_first.assign(from_root.order.rbegin(), from_root.order.rend() - 1);
    _parents.assign(_switches.size(), {});
    for (const std::uint32_t here : _leaves_first) {
        _parents[here] = *std::ranges::min_element(_links[here], {}, [&](const hop& link) {
            return from_root.distance[link.switch_index];
        });
    }
}

void router::route_multicast(std::size_t group, std::span<const multicast_member> members) {
    std::vector<port_mask> ports(_switches.size());
    std::vector<std::size_t> members_below(_switches.size());
    std::size_t all = 0;
    for (const multicast_member& member : members) {
        if (const hop last = last_hop_to(*member.at); last.switch_index != nowhere) {
            ports[last.switch_index][last.port] = member.receives;
            ++members_below[last.switch_index];
            ++all;
        }
    }
    // A branch is needed if it has members on both sides.
    for (const std::uint32_t here : _leaves_first) {
        const auto [parent, port] = _parents[here];
        members_below[parent] += members_below[here];
        if (members_below[here] != 0 && members_below[here] != all) {
            ports[here].set(port);
            ports[parent].set(_switches[here]->ports[port].peer_index);
        }
    }
    for (station* each : _switches) {
        set_multicast(*each, group, ports[each->switch_index]);
    }
}

} // namespace uhca::subnet::sm
