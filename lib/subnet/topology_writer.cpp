#include "subnet/topology_draft.h"

#include <fmt/core.h>
#include <map>

namespace uhca::subnet {
namespace {

using node_kind = topology::node_kind;

bool is_switch(const topology::node& node) {
    return node.kind == node_kind::switch_node;
}

std::string lid_text(const topology::port& port) {
    return fmt::format("lid {} lmc {}", static_cast<unsigned>(port.lid), port.lmc);
}

std::string node_lines(const topology::node& node) {
    const std::string ids = fmt::format("\nvendid={:#x}\ndevid={:#x}\nsysimgguid={:#x}\n",
                                        node.vendor_id, node.device_id, node.system_guid);
    const std::string header =
        fmt::format("{} \"{}\"\t\t# \"{}\"", node.port_count(), node.name, node.description);
    if (is_switch(node)) {
        return fmt::format("{}switchguid={:#x}({:x})\nSwitch\t{} {} port 0 {}\n", ids, node.guid,
                           node.ports[0].guid, header,
                           node.has_enhanced_port0 ? "enhanced" : "base", lid_text(node.ports[0]));
    }
    const bool is_host = node.kind == node_kind::host;
    return fmt::format("{}{}guid={:#x}\n{}\t{}\n", ids, is_host ? "ca" : "rt", node.guid,
                       is_host ? "Ca" : "Rt", header);
}

std::string plug_text(const topology::node& node, unsigned port) {
    return is_switch(node) ? fmt::format("[{}]", port)
                           : fmt::format("[{}]({:x})", port, node.ports[port].guid);
}

std::string port_line(const topology& subnet, topology::plug near, const topology::cable& cable) {
    const topology::plug far = near == cable.one ? cable.other : cable.one;
    const topology::node& here = subnet.nodes[near.node];
    const topology::node& there = subnet.nodes[far.node];
    // This copy of the description is only for the eye, and must not look like what follows it.
    std::string description = there.description;
    std::erase(description, '"');
    return fmt::format("{}\t\"{}\"{}\t\t# {}\"{}\" lid {} {}x{}\n", plug_text(here, near.port),
                       there.name, plug_text(there, far.port),
                       is_switch(here) ? "" : lid_text(here.ports[near.port]) + " ", description,
                       static_cast<unsigned>(there.ports[is_switch(there) ? 0 : far.port].lid),
                       cable.lanes, ib::link_speed_names.at(static_cast<std::size_t>(cable.speed)));
}

} // namespace

std::string format_topology(const topology& subnet) {
    std::map<topology::plug, const topology::cable*> plugged;
    for (const topology::cable& cable : subnet.cables) {
        plugged[cable.one] = plugged[cable.other] = &cable;
    }
    std::string text;
    auto next = plugged.begin();
    for (std::uint32_t index = 0; index < subnet.nodes.size(); ++index) {
        text += node_lines(subnet.nodes[index]);
        for (; next != plugged.end() && next->first.node == index; ++next) {
            text += port_line(subnet, next->first, *next->second);
        }
    }
    return text;
}

} // namespace uhca::subnet
