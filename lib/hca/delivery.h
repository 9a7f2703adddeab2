// The direct path: finds where a request is going, and hands it over whole.
#pragma once

#include "hca/request.h"

namespace uhca::hca {

// `progress.rnr_timer` is set along with outcome::no_receive.
[[nodiscard]] outcome deliver(device& dev, const request& outgoing, send_progress& progress);

// After a wait for one member of a multicast group has been given up. False for a unicast.
[[nodiscard]] bool skip_member(const request& outgoing, send_progress& progress);

} // namespace uhca::hca
