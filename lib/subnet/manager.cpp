#include "subnet/manager.h"

namespace uhca::subnet {
namespace {

void route_to(node& hub, std::uint8_t exit, ib::lid lid, const node* previous) {
    hub.tables->set_port(static_cast<std::size_t>(lid), exit);
    hub.tables->linear_top.set(std::max(lid, hub.tables->linear_top.get()));
    for (port& each : hub.ports) {
        if (each.peer != nullptr && each.peer->owner.is_switch() && &each.peer->owner != previous) {
            route_to(each.peer->owner, each.peer->number, lid, &hub);
        }
    }
}

} // namespace

void bring_up(network& subnet) {
    unsigned last_lid = 0;
    subnet.set_open_multicast(true);
    for (node& each : subnet.nodes()) {
        for (port& end : each.ports) {
            if (end.is_end_port()) {
                const auto lid = static_cast<ib::lid>(++last_lid);
                if (end.lid() != lid) {
                    ib::port_info::base_lid.set(end.info, lid);
                    ib::port_info::sm_lid.set(end.info, ib::lid{1});
                    port& last = each.is_switch() ? end : *end.peer;
                    route_to(last.owner, last.number, lid, nullptr);
                    subnet.publish(end);
                }
            }
            if (end.state() == ib::port_state::init) {
                ib::port_info::state.set(end.info, ib::port_state::active);
                subnet.publish(end);
            }
        }
    }
}

} // namespace uhca::subnet
