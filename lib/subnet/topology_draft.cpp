#include "subnet/topology_draft.h"

#include <algorithm>
#include <bit>
#include <fmt/core.h>
#include <map>
#include <utility>

namespace uhca::subnet {
namespace {

using place = topology_draft::place;
using node_kind = topology::node_kind;

// Hands out each GUID once.
class guid_register {
public:
    void claim(std::uint64_t guid, const place& at) {
        if (const auto [earlier, is_new] = _claims.emplace(guid, at); !is_new) {
            at.refuse(fmt::format("GUID {:#018x} is also given to another, at {}", guid,
                                  earlier->second.text()));
        }
    }

    // `usual` if it is free, or else the next free one from `spare` on.
    std::uint64_t invent(std::uint64_t usual, std::uint64_t& spare) {
        while (usual == 0 || !_claims.emplace(usual, place{}).second) {
            usual = spare++;
        }
        return usual;
    }

private:
    std::map<std::uint64_t, place> _claims;
};

// Locally administered, so that no card has them.
constexpr std::uint64_t spare_guids = 0x0200'0000'0000'0000;
constexpr std::uint64_t spare_guids_of_unused_ports = 0x0200'0001'0000'0000;

class completion {
public:
    explicit completion(topology_draft& draft) : _draft(draft) {}

    topology finish() && {
        take_nodes();
        for (const auto& each : _draft.connectors) {
            if (!_connectors.emplace(each.name, each.plug).second) {
                each.at.refuse(fmt::format("there is already a connector '{}'", each.name));
            }
        }
        for (const auto& line : _draft.ports) {
            take_cable(line);
        }
        settle_node_guids();
        settle_port_guids();
        check_lids();
        for (const auto& [near, end] : _ends) {
            if (near < end.far) {
                _result.cables.push_back(cable_of(near, end));
            }
        }
        return std::move(_result);
    }

private:
    struct cable_end {
        topology::plug far;
        place at;
        topology_draft::abilities can;
    };

    void take_nodes() {
        for (auto& line : _draft.nodes) {
            const auto index = static_cast<std::uint32_t>(_result.nodes.size());
            if (const auto [earlier, is_new] = _named.emplace(line.node.name, index); !is_new) {
                line.at.refuse(fmt::format("there is already a node '{}', at {}", line.node.name,
                                           _draft.nodes[earlier->second].at.text()));
            }
            if (line.node.kind == node_kind::switch_node) {
                _guid_places[{index, 0}] = _lid_places[{index, 0}] = line.at;
            }
            _result.nodes.push_back(std::move(line.node));
        }
    }

    [[nodiscard]] std::string name_of(topology::plug end) const {
        return fmt::format("'{}'[{}]", _result.nodes[end.node].name, end.port);
    }

    [[nodiscard]] topology::port& port_at(topology::plug end) {
        return _result.nodes[end.node].ports[end.port];
    }

    [[nodiscard]] topology::plug far_end_of(const topology_draft::port_line& line) const {
        if (const auto found = _connectors.find(line.far_name); found != _connectors.end()) {
            return found->second;
        }
        const auto found = _named.find(line.far_name);
        if (found == _named.end()) {
            line.at.refuse(
                fmt::format("the cable leads to '{}', but there is no such node", line.far_name));
        }
        const unsigned count = _result.nodes[found->second].port_count();
        const unsigned number = line.far_number.value_or(1);
        if (number == 0 || number > count) {
            line.at.refuse(
                fmt::format("the cable leads to port {} of '{}', whose ports are 1 to {}", number,
                            line.far_name, count));
        }
        return {found->second, static_cast<std::uint8_t>(number)};
    }

    void take_cable(const topology_draft::port_line& line) {
        const topology::plug far = far_end_of(line);
        if (far == line.near) {
            line.at.refuse(fmt::format("{} is cabled to itself", name_of(far)));
        }
        plug_in(line.near, far, line);
        plug_in(far, line.near, line);
        learn(line.near, line.near_port, line.at);
        learn(far, line.far_port, line.at);
    }

    void plug_in(topology::plug near, topology::plug far, const topology_draft::port_line& line) {
        cable_end& end = _ends.emplace(near, cable_end{far, line.at, line.can}).first->second;
        if (end.far != far) {
            line.at.refuse(fmt::format("{} is cabled to {} here, but to {} at {}", name_of(near),
                                       name_of(far), name_of(end.far), end.at.text()));
        }
        const auto narrow = [&](unsigned& known, unsigned stated, const char* what) {
            if (known != 0 && stated != 0 && (known & stated) == 0) {
                line.at.refuse(fmt::format("the cable of {} has another {} at {}", name_of(near),
                                           what, end.at.text()));
            }
            known = known != 0 && stated != 0 ? known & stated : known | stated;
        };
        narrow(end.can.lanes, line.can.lanes, "width");
        narrow(end.can.speeds, line.can.speeds, "speed");
    }

    void learn(topology::plug end, const topology::port& stated, const place& at) {
        if (_result.nodes[end.node].kind == node_kind::switch_node) {
            end.port = 0;
        }
        topology::port& known = port_at(end);
        if (stated.guid != 0 && known.guid == 0) {
            known.guid = stated.guid;
            _guid_places[end] = at;
        } else if (stated.guid != 0 && stated.guid != known.guid) {
            at.refuse(fmt::format("{} has GUID {:#018x} here, but {:#018x} at {}", name_of(end),
                                  stated.guid, known.guid, _guid_places[end].text()));
        }
        if (stated.lid != ib::lid{} && known.lid == ib::lid{}) {
            known.lid = stated.lid;
            _lid_places[end] = at;
        } else if (stated.lid != ib::lid{} && stated.lid != known.lid) {
            at.refuse(fmt::format("{} has LID {} here, but {} at {}", name_of(end),
                                  static_cast<unsigned>(stated.lid),
                                  static_cast<unsigned>(known.lid), _lid_places[end].text()));
        }
        known.lmc = std::max(known.lmc, stated.lmc);
    }

    void settle_node_guids() {
        guid_register guids;
        for (std::size_t index = 0; index < _result.nodes.size(); ++index) {
            if (const std::uint64_t stated = _result.nodes[index].guid; stated != 0) {
                guids.claim(stated, _draft.nodes[index].at);
            }
        }
        std::uint64_t spare = spare_guids;
        for (std::size_t index = 0; index < _result.nodes.size(); ++index) {
            topology::node& node = _result.nodes[index];
            if (node.guid == 0) {
                node.guid = guids.invent(_draft.nodes[index].usual_guid, spare);
            }
            if (node.system_guid == 0) {
                node.system_guid = node.guid;
            }
        }
    }

    // Ports without a cable come last, and count their own spares: a file has no line for them, so
    // they must come out the same when everything else has been written down.
    void settle_port_guids() {
        guid_register guids;
        for (const auto& [end, at] : _guid_places) {
            if (const std::uint64_t stated = port_at(end).guid; stated != 0) {
                guids.claim(stated, at);
            }
        }
        for (const bool in_use : {true, false}) {
            std::uint64_t spare = in_use ? spare_guids : spare_guids_of_unused_ports;
            for (std::uint32_t index = 0; index < _result.nodes.size(); ++index) {
                topology::node& node = _result.nodes[index];
                const bool is_switch = node.kind == node_kind::switch_node;
                const auto last = static_cast<std::uint8_t>(is_switch ? 0 : node.port_count());
                for (std::uint8_t number = is_switch ? 0 : 1; number <= last; ++number) {
                    std::uint64_t& guid = node.ports[number].guid;
                    if (guid == 0 && in_use == (is_switch || _ends.contains({index, number}))) {
                        guid = guids.invent(node.guid + number, spare);
                    }
                }
            }
        }
    }

    void check_lids() {
        std::vector<std::optional<topology::plug>> owners(ib::first_multicast_lid);
        for (const auto& [end, at] : _lid_places) {
            const auto base = static_cast<unsigned>(port_at(end).lid);
            const unsigned count = base == 0 ? 0 : 1U << port_at(end).lmc;
            if (count != 0 && base % count != 0) {
                at.refuse(
                    fmt::format("LID {} is no multiple of {}, as its LMC demands", base, count));
            }
            for (unsigned lid = base; lid < base + count; ++lid) {
                if (const auto other = std::exchange(owners[lid], end)) {
                    at.refuse(fmt::format("LID {} belongs to {} here, but to {} at {}", lid,
                                          name_of(end), name_of(*other),
                                          _lid_places.at(*other).text()));
                }
            }
        }
    }

    static topology::cable cable_of(topology::plug near, const cable_end& end) {
        topology::cable made{near, end.far};
        if (end.can.lanes != 0) {
            made.lanes = static_cast<std::uint8_t>(std::bit_width(end.can.lanes) - 1);
        }
        if (end.can.speeds != 0) {
            made.speed = static_cast<topology::lane_speed>(std::bit_width(end.can.speeds) - 1);
        }
        return made;
    }

    topology_draft& _draft;
    topology _result;
    std::map<std::string, std::uint32_t> _named;
    std::map<std::string, topology::plug> _connectors;
    std::map<topology::plug, cable_end> _ends;
    std::map<topology::plug, place> _guid_places;
    std::map<topology::plug, place> _lid_places;
};

} // namespace

topology complete(topology_draft draft) {
    return completion{draft}.finish();
}

} // namespace uhca::subnet
