// The injected fault that fails a QP's Nth request. Such a QP is kept on the packet path, so that
// the direct path need not count, and only the daemon touches the plan.
#pragma once

#include "hca/incidents.h"

namespace uhca::hca {

// Once for each WQE, before it has any effect. True if it is to fail with sq.planned.status.
[[nodiscard]] inline bool fails_as_planned(device& dev, host& on, qp& pair) {
    planned_failure& plan = pair.sq.planned;
    if (plan.countdown == 0) [[likely]] {
        return false;
    }
    if (--plan.countdown != 0) {
        return false;
    }
    say_why(dev, fate::failed, only(on, pair), "an injected fault fails this request with {}",
            plan.status);
    const port& from = on.port_at(hw::qp_path::port.of(pair.context.primary.port_pkey.load()));
    dev.state.subnet.at(from.link).count(ib::port_counter::transmit_discards, 1);
    return true;
}

} // namespace uhca::hca
