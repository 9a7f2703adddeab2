#include "hca/path_choice.h"

#include "hca/routes.h"

namespace uhca::hca {

[[gnu::noinline]] path examine_path(wiring& subnet, const route& way) {
    const envelope& headers = way.headers;
    if (ib::is_multicast(headers.dlid)) {
        return path::packets;
    }
    const route_end there = walk(subnet, way.origin, {headers.dlid, headers.pkey});
    if (there.fate == route_fate::leaves) {
        return path::packets_by_cable;
    }
    const auto is_demanded_at = [&subnet](const wired_port& end, std::uint32_t qpn) {
        return end.marks.get() != 0 || subnet.packet_demands_for(end.host.get(), qpn).get() != 0;
    };
    if (subnet.packet_demands.get() != 0 || there.is_marked ||
        is_demanded_at(subnet.at(way.origin), headers.source_qpn)) {
        return path::packets;
    }
    if (there.fate != route_fate::arrives) {
        return path::direct;
    }
    const bool is_wanted_there =
        is_demanded_at(*there.port, headers.destination_qpn) ||
        (headers.service == hw::transport::rc &&
         walk(subnet, subnet.id_of(*there.port), {headers.slid, headers.pkey}).is_marked);
    return is_wanted_there ? path::packets : path::direct;
}

} // namespace uhca::hca
