// The measurement of one size, from the barrier that starts it to its result.
#pragma once

#include "endpoint.h"

namespace uhca::bench {

// What this end sent, or else what it received. With -b, the sum of both directions.
[[nodiscard]] bandwidth_result measure_bandwidth(endpoint& end, const shape& sized,
                                                 handshake& peer);

// Only for an end that posts.
[[nodiscard]] latency_result measure_latency(endpoint& end, const shape& sized, handshake& peer);

} // namespace uhca::bench
