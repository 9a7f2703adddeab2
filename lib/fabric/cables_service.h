#pragma once

#include "fabric/cable/settings.h"
#include "fabric/service.h"

namespace uhca::fabric {

[[nodiscard]] std::vector<cable::cable_status> list_cables(service_table& services);

} // namespace uhca::fabric
