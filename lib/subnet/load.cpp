#include "subnet/network.h"
#include "subnet/topology.h"

namespace uhca::subnet {
namespace {

node_settings settings_of(const topology::node& described) {
    node_settings settings{.type = static_cast<ib::node_type>(described.kind),
                           .name = described.name,
                           .description = described.description,
                           .port_count = described.port_count(),
                           .guid = described.guid,
                           .system_guid = described.system_guid,
                           .vendor = described.vendor_id,
                           .device = described.device_id,
                           .enhanced_port0 = described.has_enhanced_port0};
    for (const hw::pci_device& known : hw::pci_devices) {
        if (known.id == described.device_id) {
            settings.chip = known.mode;
        }
    }
    if (described.kind != topology::node_kind::switch_node) {
        for (const topology::port& each : std::span{described.ports}.subspan(1)) {
            settings.port_guids.push_back(each.guid);
        }
    }
    return settings;
}

ib::link_rate rate_of(const topology::cable& cable) {
    const auto width = std::ranges::find(ib::link_lanes, cable.lanes) - ib::link_lanes.begin();
    return {static_cast<ib::link_width>(1U << width),
            static_cast<ib::link_speed>(1U << static_cast<unsigned>(cable.speed))};
}

} // namespace

void load(network& subnet, const topology& description) {
    std::vector<node*> added;
    for (const topology::node& described : description.nodes) {
        added.push_back(&subnet.add_node(settings_of(described)));
        for (port& each : added.back()->ports) {
            if (const topology::port& given = described.ports[each.number];
                each.is_end_port() && given.lid != ib::lid{}) {
                ib::port_info::base_lid.set(each.info, given.lid);
                ib::port_info::lmc.set(each.info, given.lmc);
                subnet.publish(each);
            }
        }
    }
    for (const topology::cable& cable : description.cables) {
        subnet.connect(added.at(cable.one.node)->port_at(cable.one.port),
                       added.at(cable.other.node)->port_at(cable.other.port), rate_of(cable));
    }
}

} // namespace uhca::subnet
