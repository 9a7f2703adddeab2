#include "completion_queue.h"

#include <fmt/core.h>

namespace uhca::bench {

completion_queue::completion_queue(const device& card, std::uint64_t entries, bool extended,
                                   ibv_comp_channel* events) {
    card.require(entries, card.limits.max_cqe, "entries in a CQ (-q times -t or -r)");
    if (extended) {
        ibv_cq_init_attr_ex wanted{.cqe = static_cast<std::uint32_t>(entries),
                                   .cq_context = this,
                                   .channel = events,
                                   .wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_QP_NUM};
        _extended = made(ibv_create_cq_ex(card.context.get(), &wanted),
                         "cannot create an extended CQ (--wr-api)");
        _queue.reset(ibv_cq_ex_to_cq(_extended));
        // In rdma-core 44, Soft-RoCE's ibv_end_poll skips an entry after ibv_next_poll found none.
        constexpr std::uint32_t soft_roce_vendor = 0xffffff;
        if (card.limits.vendor_id == soft_roce_vendor) {
            _batch = 1;
        }
    } else {
        _queue.reset(
            made(ibv_create_cq(card.context.get(), static_cast<int>(entries), this, events, 0),
                 "cannot create a CQ"));
    }
    if (has_events()) {
        arm();
    }
}

void completion_queue::sleep() const {
    ibv_cq* fired = nullptr;
    void* queue = nullptr;
    if (ibv_get_cq_event(_queue->channel, &fired, &queue) == 0) {
        ibv_ack_cq_events(fired, 1);
        static_cast<completion_queue*>(queue)->_notified = true;
    } else if (errno != EINTR) {
        os::fail(errno, "cannot wait for a completion event");
    }
}

void completion_queue::fail(ibv_wc_status status) {
    const std::string text = fmt::format("a request failed with '{}'", ibv_wc_status_str(status));
    switch (status) {
    case IBV_WC_LOC_QP_OP_ERR:
    case IBV_WC_LOC_PROT_ERR:
        throw std::runtime_error(text);
    case IBV_WC_RETRY_EXC_ERR:
        throw peer_error(text + "; the peer went away, or is not on this fabric");
    default:
        throw peer_error(text + "; the peer went away, or has other options");
    }
}

} // namespace uhca::bench
