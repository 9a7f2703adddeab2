// Posting to an RQ or an SRQ. Nothing is read from the ring, whose lines the device has been using.
#include "posting.h"
#include "queue_pair.h"
#include "shared_receive_queue.h"

namespace uhca::provider {

namespace {

using next = hw::next_segment;

// Returns how many segments it wrote, not counting the end marker, or -1 if the list is invalid.
int write_scatter_list(next& wqe, const ibv_recv_wr& request, std::uint32_t max_sges,
                       bool mark_end) {
    auto* const segments = reinterpret_cast<hw::data_segment*>(&wqe + 1);
    const int written = write_data_segments(segments, request.sg_list,
                                            static_cast<std::size_t>(request.num_sge), max_sges);
    if (mark_end && static_cast<std::uint32_t>(written) < max_sges) {
        segments[written] = wqe_ring::end_of_list;
    }
    return written;
}

// Tavor's receive doorbell: one for a run of WQEs, up to the most that it can count.
class tavor_receive_run {
public:
    tavor_receive_run(const device_link& link, std::uint32_t queue_number)
        : _link(link), _queue_number(queue_number) {}

    void add(std::uint32_t address, std::uint32_t units) {
        if (_count == 0) {
            _first = address | hw::receive_doorbell::first_units(units);
        }
        if (++_count == hw::receive_doorbell::batch_limit) {
            ring();
        }
    }

    void ring() {
        if (_count != 0) {
            _link.ring(hw::uar_register::receive,
                       {_first, hw::receive_doorbell::queue(_queue_number) |
                                    hw::receive_doorbell::count(_count)});
            _count = 0;
        }
    }

private:
    const device_link& _link;
    const std::uint32_t _queue_number;
    std::uint32_t _first = 0;
    std::uint32_t _count = 0;
};

// Tavor learns a WQE's size from the one posted before it.
void link_tavor(const device_link& link, next& predecessor, std::uint32_t units) {
    link.order_stores();
    predecessor.link_size.store(next::own_doorbell(true) | next::next_units(units),
                                std::memory_order_release);
}

template <hw::chip Chip>
[[gnu::flatten]] int post_recv(ibv_qp* verbs, ibv_recv_wr* list, ibv_recv_wr** refused) {
    queue_pair& qp = queue_pair::of(verbs);
    work_queue& rq = qp.rq;
    const std::scoped_lock guard{rq.lock};
    const std::uint32_t posted_before = rq.posted;
    tavor_receive_run run{qp.link, qp.number()};

    const int error = post_each(list, refused, [&](const ibv_recv_wr& request) {
        if (!rq.accepting.load(std::memory_order_relaxed)) [[unlikely]] {
            return EINVAL;
        }
        if (!rq.has_room(0)) [[unlikely]] {
            return ENOMEM;
        }
        const std::uint32_t slot = rq.next_slot;
        next& wqe = rq.ring.at(slot);
        const int segments = write_scatter_list(wqe, request, rq.max_sges, Chip == hw::chip::arbel);
        if (segments < 0) [[unlikely]] {
            return EINVAL;
        }
        rq.remember(slot, request.wr_id, ++rq.posted);
        rq.next_slot = rq.ring.after(slot);
        if constexpr (Chip == hw::chip::tavor) {
            const auto units = static_cast<std::uint32_t>(1 + segments);
            wqe.link_size.store(next::own_doorbell(true));
            wqe.flags = hw::be32{next::signalled(true)};
            link_tavor(qp.link, rq.ring.at(rq.ring.before(slot)), units);
            run.add(rq.ring.address_of(slot), units);
        }
        return 0;
    });

    if constexpr (Chip == hw::chip::tavor) {
        run.ring();
    } else if (rq.posted != posted_before) [[likely]] {
        qp.rq_record.publish(qp.link, hw::doorbell_record::wqes_posted(rq.posted));
        qp.link.receives_posted(qp.number());
    }
    return error;
}

template <hw::chip Chip>
[[gnu::flatten]] int post_srq_recv(ibv_srq* verbs, ibv_recv_wr* list, ibv_recv_wr** refused) {
    shared_receive_queue& srq = shared_receive_queue::of(verbs);
    const std::scoped_lock guard{srq.lock};
    tavor_receive_run run{srq.link, srq.number};

    const int error = post_each(list, refused, [&](const ibv_recv_wr& request) {
        const std::uint32_t slot = srq.first_free;
        if (slot == srq.last_free) [[unlikely]] {
            return ENOMEM;
        }
        next& wqe = srq.ring.at(slot);
        if (write_scatter_list(wqe, request, srq.max_sges, true) < 0) [[unlikely]] {
            return EINVAL;
        }
        srq.slots[slot].wr_id = request.wr_id;
        srq.first_free = srq.slots[slot].next_free;
        ++srq.posted;
        if constexpr (Chip == hw::chip::tavor) {
            wqe.link_size.store(0);
            link_tavor(srq.link, srq.ring.at(srq.last_posted), 0);
            srq.last_posted = slot;
            run.add(srq.ring.address_of(slot), 0);
        }
        return 0;
    });

    if constexpr (Chip == hw::chip::tavor) {
        run.ring();
    } else {
        srq.counter.publish(srq.link, hw::doorbell_record::wqes_posted(srq.posted));
    }
    return error;
}

} // namespace

void add_receive_verbs(abi::context_ops& ops, hw::chip mode) {
    const bool arbel = mode == hw::chip::arbel;
    ops.post_recv = arbel ? post_recv<hw::chip::arbel> : post_recv<hw::chip::tavor>;
    ops.post_srq_recv = arbel ? post_srq_recv<hw::chip::arbel> : post_srq_recv<hw::chip::tavor>;
}

} // namespace uhca::provider
