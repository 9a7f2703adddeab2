#pragma once

#include "driver/kernel/kernel.h"
#include "fabric/cable/settings.h"

namespace uhca::fabric {

// What is on the fabric, as JSON.
[[nodiscard]] std::string describe(const driver::kernel& core, const std::filesystem::path& folder,
                                   bool persistent, const std::vector<cable::cable_status>& cables);

} // namespace uhca::fabric
