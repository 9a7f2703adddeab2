#pragma once

#include "hca/incidents.h"
#include "hca/routes.h"

namespace uhca::hca {

// Says why the subnet has lost a packet. Nothing if it has not, or if the caller's own filter has.
[[gnu::cold]] void explain_loss(device& dev, parties who, packet_address to, route_end end);

} // namespace uhca::hca
