// The daemon's half of /dev/infiniband/umadN and issmN, as Linux's ib_umad has them.
#pragma once

#include "driver/kernel/served_file.h"

namespace uhca::driver {

// Each fails with ENODEV if the host lacks the port.
[[nodiscard]] std::unique_ptr<served_file> open_umad(const file_opening& opening);
// The port says IsSM while it is open. EAGAIN if it does already.
[[nodiscard]] std::unique_ptr<served_file> open_issm(const file_opening& opening);

} // namespace uhca::driver
