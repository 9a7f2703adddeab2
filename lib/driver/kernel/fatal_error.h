// A catastrophic error of a host's HCA, and the reset that follows.
#pragma once

#include "driver/kernel/kernel.h"

namespace uhca::driver {

// Each context gets IBV_EVENT_DEVICE_FATAL and has its QPs flushed, and from then on can only
// release what it has. While the result lives, no new context works either.
[[nodiscard]] std::shared_ptr<void> make_fatal(kernel& core, host_driver& host);

[[nodiscard]] bool is_refused_after_fatal_error(const context& opened, std::uint32_t command);

} // namespace uhca::driver
