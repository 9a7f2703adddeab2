#pragma once

#include "hca/device.h"

namespace uhca::hca {

// Carries out a bind WQE. When it is done, nothing reaches memory through the window's old key.
[[nodiscard]] outcome bind_window(device& dev, host& on, const qp& pair, const key_space& keys,
                                  const hw::bind_segment& segment);

} // namespace uhca::hca
