// A shared receive queue. Its requests complete in any order, so its free slots form a list, and
// the device follows the same order through the WQEs' address words.
#pragma once

#include "context.h"
#include "device_buffer.h"
#include "wqe_ring.h"

#include <vector>

namespace uhca::provider {

struct shared_receive_queue : ibv_srq {
    shared_receive_queue(protection_domain& owner, const hw::queue_shape& shape,
                         ibv_srq_init_attr& attributes);

    [[nodiscard]] static shared_receive_queue& of(ibv_srq* srq) {
        return *static_cast<shared_receive_queue*>(srq);
    }

    // Appends the completed slot to the free list. Returns its wr_id.
    [[nodiscard]] std::uint64_t retire(std::uint32_t wqe_address) {
        const std::uint32_t slot = ring.slot_at(wqe_address);
        const std::scoped_lock guard{lock};
        append(slot);
        return slots[slot].wr_id;
    }

    struct slot_state {
        std::uint64_t wr_id;
        std::uint32_t next_free;
    };

    const use_of<protection_domain> domain;
    const device_buffer buffer;

    const device_link& link;
    const wqe_ring ring;
    const record counter;
    std::uint32_t number = 0;
    std::uint32_t max_sges = 0;

    // Under `lock`. The list never becomes empty: the device needs a WQE for the last one to name.
    queue_lock lock;
    std::vector<slot_state> slots;
    std::uint32_t first_free = 0;
    std::uint32_t last_free = 0;
    std::uint32_t last_posted;
    std::uint32_t posted = 0;

private:
    void append(std::uint32_t slot) {
        ring.at(last_free).link_address.store(ring.address_of(slot) |
                                              hw::next_segment::receive_link(true));
        slots[last_free].next_free = slot;
        last_free = slot;
    }
};

} // namespace uhca::provider
