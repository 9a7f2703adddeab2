// The daemon's half of hca/tally.h.
#pragma once

#include "driver/kernel/kernel.h"

namespace uhca::driver {

// Before the QP's path changes or the QP ends.
void count_traffic_of(kernel& core, qp_object& qp);

void count_all_traffic(kernel& core);

} // namespace uhca::driver
