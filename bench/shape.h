// The sizes that a run covers, and for each the depth of the queues and the layout of the buffers.
//
// Each QP has a lane in two areas. Its requests name the local area; the exposed one takes
// receives and the peer's RDMA. A lane is a row of slots, which the messages use in turn.
#pragma once

#include "settings.h"

namespace uhca::bench {

inline constexpr std::uint32_t cache_line = 64;
// A UD receive begins with room for a global route header.
inline constexpr std::uint32_t grh_bytes = 40;

[[nodiscard]] constexpr std::uint64_t round_up(std::uint64_t value, std::uint64_t unit) {
    return (value + unit - 1) / unit * unit;
}

struct shape {
    std::uint32_t size;
    std::uint32_t headroom; // before the payload of a received message
    std::uint64_t stride;   // from slot to slot

    // Of each QP.
    std::uint32_t window; // requests in flight
    std::uint32_t signal_every;
    std::uint32_t receives;
    std::uint32_t local_slots;
    std::uint32_t exposed_slots;
};

struct plan {
    // Small messages walk through `cycle` bytes, as perftest's do.
    plan(const settings& chosen, std::uint32_t mtu, std::uint32_t cycle);

    std::vector<shape> shapes;

    // The most that any shape needs, for each QP.
    std::uint32_t window = 0;
    std::uint32_t receives = 0;
    std::uint64_t local_lane = 0;
    std::uint64_t exposed_lane = 0;
};

// Throws if the size that was asked for does not fit a datagram.
[[nodiscard]] std::vector<std::uint32_t> sizes_of(const settings& chosen, std::uint32_t mtu);

} // namespace uhca::bench
