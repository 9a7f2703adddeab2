// All that the provider knows of the software HCA.
//
// After GET_CONTEXT the provider offers a model_link to the device file with model_link_ioctl. A
// kernel refuses the request, and the provider then drives a card. The model fills the link in.
#pragma once

#include "hw/cqe.h"
#include "hw/doorbell.h"

#include <atomic>
#include <cstddef>
#include <sys/ioctl.h>

namespace uhca::hw {

// One open device, on the model's side.
struct model_context;

struct model_link {
    model_context* context;

    // Stands in for a store to the UAR page. Null when doorbells are to go through the page, which
    // the model then traps.
    void (*ring)(model_context*, uar_register, doorbell) noexcept;

    // Zeroed, page-aligned queue memory that other processes can map. Null and errno on failure.
    void* (*allocate)(model_context*, std::size_t bytes) noexcept;
    void (*release)(model_context*, void* memory, std::size_t bytes) noexcept;

    // The poll hook. Each poll calls `retry` first if *stalled is not zero. Before it reports a CQE
    // whose owner byte has `payload_deferred`, it calls `place` with the CQE's ee_context. Null
    // means that the data cannot be placed just now: the poll ends there, leaving that CQE unread.
    // Any other result is where the next such data will appear, for empty polls to prefetch.
    const std::atomic<std::uint64_t>* stalled;
    void (*retry)(model_context*) noexcept;
    const void* (*place)(model_context*, std::uint32_t cqn, std::uint32_t ring_position) noexcept;

    // Has the bit `device_gone` once the fabric has ended. A poll that finds nothing then fails.
    const std::atomic<std::uint32_t>* life;

    // The post-receive hook, called after Arbel's RQ record is updated, since that rings nothing.
    void (*receives_posted)(model_context*, std::uint32_t qpn) noexcept;
};

inline constexpr unsigned long model_link_ioctl = _IOR('U', 0xca, model_link);

inline constexpr std::uint32_t device_gone = 1U << 30;

// A reserved bit of cqe::owner. It has this meaning only on a context that holds a model_link.
inline constexpr std::uint8_t payload_deferred = 0x02;

} // namespace uhca::hw
