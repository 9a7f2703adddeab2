// The sending half of the transport: runs a send queue's WQEs in order, as far as they will go.
// The caller of each function holds the QP's sq.holder.
#pragma once

#include "hca/device.h"
#include "hw/doorbell.h"

namespace uhca::hca {

void announce_sends(device& dev, host& on, qp& pair, hw::doorbell bell);

// `known` is what this process has worked out about the QP so far.
void run_sends(device& dev, host& on, qp& pair, bearings& known);

} // namespace uhca::hca
