#include "driver/kernel/verbs.h"

#include <rdma/mthca-abi.h>

namespace uhca::driver {

void reset(hca::receive_queue& queue, hw::queue_shape shape) {
    queue.shape = shape;
    queue.end = shape.end();
    queue.consumed = 0;
    queue.known_posted = 0;
    queue.head = 0;
    queue.rung.set(0);
}

void create_srq(verbs_call& call) {
    const auto command = call.in.take<ib_uverbs_create_srq>();
    const auto layout = call.in.take<mthca_create_srq>();
    context& opened = call.opened;
    const hw::chip_limits limits = hw::limits_of(call.hca().chip);
    require(command.max_wr >= 1 && command.max_wr <= limits.queue_depth &&
            command.max_sge <= limits.srq_sges);
    const hw::queue_shape shape =
        hw::receive_shape(call.hca().chip, command.max_wr + 1, command.max_sge);
    pd_object& pd = find_object(opened.pds, command.pd_handle);
    const queue_buffer buffer = find_queue_buffer(opened, layout.lkey, pd.number, shape.end());
    const memory::location record = find_record(call, 0, layout.db_page, layout.db_index);

    const std::uint32_t number = opened.host.srq_numbers.take();
    hca::srq& queue = call.hca().srq_at(number);
    srq_object& srq =
        opened.srqs
            .emplace(
                number,
                srq_object{
                    {opened, command.user_handle}, queue, number, &pd, buffer, command.max_sge})
            .first->second;
    opened.host.srqs.emplace(number, &srq);
    ++pd.users;
    ++buffer.region->queues;
    queue.holder.renew();
    reset(queue.rq, shape);
    queue.rq.buffer = buffer.start;
    queue.rq.record = record;
    queue.owner.set(opened.process.id);
    queue.pd.set(pd.number);
    queue.limit.set(0);
    queue.limit_reached.set(false);
    queue.number.publish(number);
    append(call.response, ib_uverbs_create_srq_resp{.srq_handle = number,
                                                    .max_wr = shape.depth - 1,
                                                    .max_sge = srq.sges});
    append(call.response, mthca_create_srq_resp{.srqn = number});
}

void modify_srq(verbs_call& call) {
    const auto command = call.in.take<ib_uverbs_modify_srq>();
    srq_object& srq = find_object(call.opened.srqs, command.srq_handle);
    hca::srq& queue = srq.queue;
    require((command.attr_mask & ~IBV_SRQ_LIMIT) == 0);
    if (command.attr_mask != 0) {
        require(command.srq_limit < queue.rq.shape.depth);
        const hca::held_claim held = demand(queue.holder);
        static_cast<void>(attend(call.core, srq));
        queue.limit.set(command.srq_limit);
        queue.limit_reached.set(false);
        queue.consumed_when_armed = queue.rq.consumed;
    }
}

void query_srq(verbs_call& call) {
    srq_object& srq = find_object(call.opened.srqs, call.in.take<ib_uverbs_query_srq>().srq_handle);
    static_cast<void>(attend(call.core, srq));
    append(call.response, ib_uverbs_query_srq_resp{.max_wr = srq.queue.rq.shape.depth - 1,
                                                   .max_sge = srq.sges,
                                                   .srq_limit = srq.queue.limit.get()});
}

void destroy_srq(verbs_call& call) {
    srq_object& srq =
        find_object(call.opened.srqs, call.in.take<ib_uverbs_destroy_srq>().srq_handle);
    require(srq.users == 0, EBUSY);
    append(call.response, ib_uverbs_destroy_srq_resp{settle_events(srq)});
    destroy(call.core, srq);
}

// Only a holder of one of its QPs can hold an SRQ, and those are gone.
void destroy(kernel& /*core*/, srq_object& srq) {
    context& opened = srq.owner;
    const std::uint32_t number = srq.number;
    srq.queue.number.set(0);
    --srq.pd->users;
    --srq.buffer.region->queues;
    opened.host.srqs.erase(number);
    opened.host.srq_numbers.give_back(number);
    opened.srqs.erase(number);
}

hca::next_visit attend(kernel& /*core*/, srq_object& srq) {
    if (srq.queue.limit_reached.get() && srq.queue.limit.get() != 0) {
        srq.queue.limit.set(0);
        report(srq, IBV_EVENT_SRQ_LIMIT_REACHED);
    }
    return std::nullopt;
}

} // namespace uhca::driver
