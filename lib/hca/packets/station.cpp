#include "hca/packets/station.h"

#include "hca/paths.h"
#include "hca/responder.h"
#include "hca/waiting.h"

namespace uhca::hca {
namespace {

bool is_alike(const envelope& known, const envelope& next) {
    const auto outline = [](const envelope& way) {
        return std::tie(way.service, way.has_grh, way.service_level, way.pkey, way.slid, way.dlid,
                        way.source_qpn, way.qkey, way.grh.destination);
    };
    return outline(known) == outline(next);
}

} // namespace

clock::time_point patience::next_look() {
    constexpr std::chrono::microseconds shortest{20};
    _last = std::clamp(2 * _last, shortest, tick);
    return clock::now() + _last;
}

outcome station::admit(std::uint8_t port, const ib::packet_headers& headers) {
    // Only a datagram names its sender, and no packet says what MTU it was cut for.
    const envelope next{.service = headers.service,
                        .has_grh = headers.has_grh,
                        .service_level = headers.service_level,
                        .mtu = static_cast<std::uint8_t>(mtu_code()),
                        .pkey = headers.pkey,
                        .slid = headers.slid,
                        .dlid = headers.dlid,
                        .source_qpn = headers.service == hw::transport::ud
                                          ? headers.source_qpn
                                          : pair.context.remote_qpn.load(),
                        .destination_qpn = headers.destination_qpn,
                        .qkey = headers.qkey,
                        .grh = headers.grh};
    const std::uint64_t generation = dev.state.generation.get();
    if (inbound.generation == generation && inbound.port == port &&
        is_alike(inbound.headers, next)) {
        return outcome::done;
    }
    inbound.headers = next;
    inbound.port = port;
    inbound.to.on = &on;
    inbound.to.pair = &pair;
    return hca::admit(dev, inbound, generation);
}

ib::packet_headers station::headers_along(const envelope& way) const {
    return {.service_level = way.service_level,
            .dlid = way.dlid,
            .slid = way.slid,
            .has_grh = way.has_grh,
            .grh = way.grh,
            .service = way.service,
            .migrated = hw::qp_context::migration.of(pair.context.flags.load()) ==
                        hw::migration_state::migrated,
            .pkey = way.pkey,
            .destination_qpn = way.destination_qpn,
            .qkey = way.qkey,
            .source_qpn = way.source_qpn};
}

const ib::packet_headers& station::headers_to_peer() {
    if (const std::uint64_t generation = dev.state.generation.get();
        std::exchange(_peer_generation, generation) != generation) {
        route way{};
        address_connected(on, pair, way);
        _to_peer = headers_along(way.headers);
    }
    return _to_peer;
}

bool station::send(const outgoing_packet& packet) {
    bytes_sent += packet.payload().size();
    return _carrier.send(view_of(on, pair.context.primary).from.link, packet.sealed());
}

bool station::has_room(const ib::packet_headers& headers) {
    return _carrier.has_room(view_of(on, pair.context.primary).from.link, headers.dlid,
                             headers.pkey);
}

} // namespace uhca::hca
