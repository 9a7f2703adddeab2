// The sending half of the transport: runs a send queue's WQEs in order, as far as they will go.
// The caller of each function holds the QP's sq.holder.
#pragma once

#include "hca/device.h"
#include "hw/doorbell.h"

#include <optional>

namespace uhca::hca {

void announce_sends(device& dev, host& on, qp& pair, hw::doorbell bell);

// `known` is what this process has worked out about the QP so far.
void run_sends(device& dev, host& on, qp& pair, bearings& known);

// The rest is for the packet path, which has several WQEs under way at a time.

struct queued_wqe {
    wqe_descriptor descriptor;
    bool is_fenced;
    bool is_counted; // in send_queue::announced
};

// How many WQEs are known from the head on, and how many of those behind it are counted.
struct known_wqes {
    std::uint32_t all;
    std::uint32_t counted;
};

// What follows the last known WQE, if that has been announced.
[[nodiscard]] std::optional<queued_wqe> follower_of(const send_queue& sq,
                                                    const requester_bearings& from,
                                                    wqe_descriptor last, known_wqes known);

// For a WQE that has succeeded. False if the CQ is in other hands.
[[nodiscard]] bool retire_head(device& dev, host& on, qp& pair, requester_bearings& from,
                               std::uint32_t length);

} // namespace uhca::hca
