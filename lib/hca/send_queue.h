// The sending half of the transport: runs a send queue's WQEs in order, as far as they will go.
// The caller of each function holds the QP's sq.holder.
#pragma once

#include "hca/device.h"
#include "hw/doorbell.h"

namespace uhca::hca {

// How often the daemon comes back to work that has no time of its own.
inline constexpr std::chrono::microseconds tick{1000};

void announce_sends(device& dev, host& on, qp& pair, hw::doorbell bell);

void run_sends(device& dev, host& on, qp& pair);

} // namespace uhca::hca
