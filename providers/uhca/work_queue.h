// An SQ or an RQ: a ring whose requests complete in the order of posting.
#pragma once

#include "queue_lock.h"
#include "wqe_ring.h"

#include <atomic>
#include <vector>

namespace uhca::provider {

// Posting threads own everything under `lock`. The thread that polls calls only `retire`.
class work_queue {
public:
    work_queue(std::byte* buffer, const hw::queue_shape& shape, callers kind)
        : ring(buffer, shape), lock(kind), _requests(ring.last() + 1) {}

    // Whether there is a slot for one more request, after `staged` that `posted` does not count
    // yet.
    [[nodiscard]] bool has_room(std::uint32_t staged) const {
        return posted + staged - _retired.load(std::memory_order_acquire) < ring.depth();
    }

    // `ordinal` is what `posted` will be once it counts this request.
    void remember(std::uint32_t slot, std::uint64_t wr_id, std::uint32_t ordinal) {
        _requests[slot].wr_id = wr_id;
        _requests[slot].ordinal.store(ordinal, std::memory_order_release);
    }

    // Frees a slot, and the unsignalled ones before it, for reuse at once. Returns its wr_id.
    [[nodiscard]] std::uint64_t retire(std::uint32_t slot) {
        const std::uint32_t ordinal = _requests[slot].ordinal.load(std::memory_order_acquire);
        const std::uint64_t wr_id = _requests[slot].wr_id;
        _retired.store(ordinal, std::memory_order_release);
        return wr_id;
    }

    void restart() {
        posted = 0;
        next_slot = 0;
        _retired.store(0, std::memory_order_release);
    }

    const wqe_ring ring;
    std::uint32_t posted = 0; // since the QP was last reset, modulo 2^32
    std::uint32_t next_slot = 0;
    std::uint32_t max_sges = 0;
    queue_lock lock;
    std::atomic<bool> accepting{false}; // the QP's state allows posts

private:
    // Kept apart from the WQEs, so that polling reads nothing that the device has in its cache.
    struct request {
        std::uint64_t wr_id;
        std::atomic<std::uint32_t> ordinal;
    };
    std::vector<request> _requests;

    alignas(64) std::atomic<std::uint32_t> _retired{0};
};

} // namespace uhca::provider
