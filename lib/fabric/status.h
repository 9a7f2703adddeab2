#pragma once

#include "driver/kernel/kernel.h"

namespace uhca::fabric {

// What is on the fabric, as JSON.
[[nodiscard]] std::string describe(const driver::kernel& core, const std::filesystem::path& folder,
                                   bool persistent);

} // namespace uhca::fabric
