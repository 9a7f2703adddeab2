// The payload ring, which spares a small send the system call that reaching its receive buffer
// would take. It defers only the copy: the receive is checked and consumed as always.
#pragma once

#include "hca/device.h"

#include <optional>

namespace uhca::hca {

// Copies a message into the CQ's ring, and returns the tail that committing its CQE will set. Empty
// if the ring cannot take it. The caller holds the CQ, and has pinned both sides.
[[nodiscard]] std::optional<std::uint32_t> defer_payload(device& dev, const responder_bearings& at,
                                                         const memory::span& to,
                                                         std::span<const memory::span> from);

[[nodiscard]] bool has_deferred(device& dev, const cq& queue);

// Whether a ring of the receiver may still hold data for these addresses. The caller holds the CQ.
[[nodiscard]] bool may_overtake(device& dev, const responder_bearings& at, std::uint64_t address,
                                std::uint32_t length);

// Where the entry at this position begins.
[[nodiscard]] inline std::byte* bytes_at(payload_ring& ring, std::uint32_t position) {
    return &ring.bytes[position & (payload_ring::capacity - payload_ring::alignment)];
}

// Places the entries before `position`. False if that has to be tried again.
[[nodiscard]] bool place_until(device& dev, payload_ring& ring, std::uint32_t position);

// What must not be left in a ring: messages to one QP, and messages to any of some addresses.
struct ring_conflict {
    const qp* pair;
    std::span<const memory::span> bytes;
    const memory::region* region;
};

// Empties the rings of a process. If one is in other hands, that matters only when it still holds
// a conflicting entry, and the result is then false.
[[nodiscard]] bool empty_rings(device& dev, process_id owner, const ring_conflict& conflict);

// For the daemon: places what has lain in the CQ's ring since the last call, so that data arrives
// even if its receiver never polls. False once the ring has been idle and needs no more calls.
[[nodiscard]] bool tend_ring(device& dev, cq& queue);

} // namespace uhca::hca
