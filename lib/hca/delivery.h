// The direct path: reads one WQE, finds where it is going, and hands it over whole.
#pragma once

#include "hca/device.h"

namespace uhca::hca {

struct attempt {
    outcome result;
    std::uint32_t length; // once done
};

// Null if none of the host's QPs has attached to it.
[[nodiscard]] const multicast_group* find_group(const host& on, ib::lid lid, const ib::gid& gid);

// The caller holds the SQ. After outcome::no_receive, the route leads to the QP that had none.
[[nodiscard]] attempt carry_head(device& dev, host& on, qp& pair, bearings& known);

} // namespace uhca::hca
