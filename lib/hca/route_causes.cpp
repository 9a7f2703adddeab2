#include "hca/route_causes.h"

namespace uhca::hca {

[[gnu::noinline]] void explain_loss(device& dev, parties who, packet_address to, route_end end) {
    constexpr fate dropped = fate::dropped;
    const port_id at = dev.state.subnet.id_of(*end.port);
    switch (end.fate) {
    case route_fate::link_down:
        if (end.port->state.get() < ib::port_state::init) {
            say_why(dev, dropped, who, "the link at {} is down", at);
        } else {
            say_why(dev, dropped, who, "no subnet manager has made port {} active yet", at);
        }
        break;
    case route_fate::no_route:
        say_why(dev, dropped, who, "there is no route to LID {} at the switch entered by {}",
                to.dlid, at);
        break;
    case route_fate::wrong_port:
        say_why(dev, dropped, who, "the route to LID {} ends at {}, which has LID {}", to.dlid, at,
                end.port->lid.get());
        break;
    case route_fate::partition_refused_inbound:
    case route_fate::partition_refused_outbound:
        say_why(dev, dropped, who, "switch port {} is not in the partition of P_Key {}", at,
                fact::hex(to.pkey));
        break;
    case route_fate::loops:
        say_why(dev, dropped, who, "the route to LID {} runs in a loop through {}", to.dlid, at);
        break;
    default:
        break;
    }
}

} // namespace uhca::hca
