// Which of the two paths a route takes. Whatever changes the answer has the fabric forget its
// routes.
#pragma once

#include "hca/bearings.h"
#include "hca/wiring.h"

namespace uhca::hca {

enum class path : std::uint8_t { direct, packets, packets_by_cable };

[[nodiscard]] path examine_path(wiring& subnet, const route& way);

// The route has its origin and its headers.
[[nodiscard]] inline path choose_path(wiring& subnet, const route& way) {
    if (way.headers.destination_qpn == ib::general_services_qpn &&
        way.headers.service == hw::transport::ud) {
        return path::packets; // QP1 is in the daemon
    }
    return subnet.packet_hooks.get() == 0 ? path::direct : examine_path(subnet, way);
}

} // namespace uhca::hca
