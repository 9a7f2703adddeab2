// The files in a host's /dev/infiniband, with the numbers that Linux gives them.
#pragma once

#include "os/names.h"

#include <array>
#include <cstdint>

namespace uhca::names {

enum class device_kind : std::uint8_t { verbs, umad, issm, rdma_cm };

struct device_node {
    const char* name;
    device_kind kind;
    std::uint8_t port; // 0 for the whole host
    unsigned major;
    unsigned minor;
};

inline constexpr std::array device_nodes{
    device_node{verbs_file, device_kind::verbs, 0, verbs_major, verbs_minor},
    device_node{"umad0", device_kind::umad, 1, verbs_major, 0},
    device_node{"umad1", device_kind::umad, 2, verbs_major, 1},
    device_node{"issm0", device_kind::issm, 1, verbs_major, 64},
    device_node{"issm1", device_kind::issm, 2, verbs_major, 65},
    device_node{"rdma_cm", device_kind::rdma_cm, 0, 10, 58}, // a misc device
};

// An open device is a pipe's read end, and this is all that the pipe ever holds: one for each thing
// that waits to be fetched. So poll, O_NONBLOCK, signals and cancellation need no help.
inline constexpr unsigned char device_token = 0xf9; // in no UTF-8 text

} // namespace uhca::names
