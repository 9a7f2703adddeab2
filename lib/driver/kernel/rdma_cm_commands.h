// The daemon's half of /dev/infiniband/rdma_cm (see runtime/rdma_cm_file.h).
#pragma once

#include "driver/kernel/served_file.h"

namespace uhca::driver {

[[nodiscard]] std::unique_ptr<served_file> open_rdma_cm(const file_opening& opening);

} // namespace uhca::driver
