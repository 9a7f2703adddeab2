// How far a batch of send requests has come. ibv_post_send keeps this in registers, and the ibv_wr_
// calls keep it in the QP.
#pragma once

#include "hw/wqe.h"

#include <cstddef>

namespace uhca::provider {

// What a link or a doorbell says about a WQE.
struct wqe_summary {
    hw::opcode opcode;
    bool fenced;
    std::uint32_t units;
};

struct send_progress {
    std::uint32_t finished; // WQEs written in full
    std::uint32_t slot;     // of the WQE being written
    wqe_summary first;

    // The WQE being written, if there is one.
    hw::next_segment* wqe;
    std::uint64_t wr_id;
    unsigned flags;
    hw::opcode opcode;
    std::uint32_t header_units; // up to the data
    std::uint32_t data_units;
    bool lacks_destination;

    int error; // the first, for the calls that cannot return one
};

} // namespace uhca::provider
