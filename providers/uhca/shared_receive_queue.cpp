#include "shared_receive_queue.h"

#include "refusal.h"

#include <utility>

namespace uhca::provider {

shared_receive_queue::shared_receive_queue(protection_domain& owner, const hw::queue_shape& shape,
                                           ibv_srq_init_attr& attributes)
    : ibv_srq{}, domain(use(&owner)), buffer(owner, owner, shape.end(), buffer_use::srq),
      link(owner.device.link), ring(buffer.data(), shape),
      counter(owner.device.take_record(hw::record_type::srq)), lock(owner.queue_callers()),
      slots(shape.depth), last_posted(ring.last()) {
    for (std::uint32_t slot = 0; slot < ring.depth(); ++slot) {
        ring.end_all_lists(slot);
        if (slot != 0) {
            append(slot);
        }
    }

    abi::command<ib_uverbs_create_srq, mthca_create_srq> command{
        .driver{.lkey = buffer.lkey(), .db_index = counter.index(), .db_page = counter.page()}};
    abi::response<ib_uverbs_create_srq_resp, mthca_create_srq_resp> response{};
    check(abi::ibv_cmd_create_srq(&owner, this, &attributes, &command, sizeof command, &response,
                                  sizeof response));
    number = response.driver.srqn;
    max_sges = attributes.attr.max_sge;
    counter.assign(number);
}

namespace {

ibv_srq* create_srq(ibv_pd* pd, ibv_srq_init_attr* attributes) {
    return object_from([&] {
        require(attributes != nullptr, EINVAL);
        protection_domain& domain = protection_domain::of(pd);
        const ibv_device_attr& limits = domain.device.limits;
        const ibv_srq_attr& wanted = attributes->attr;
        require(limits.max_srq > 0, EOPNOTSUPP);
        require(wanted.max_wr > 0 && std::cmp_less_equal(wanted.max_wr, limits.max_srq_wr) &&
                    std::cmp_less_equal(wanted.max_sge, limits.max_srq_sge),
                EINVAL);
        return new shared_receive_queue{
            domain, hw::receive_shape(domain.device.mode, wanted.max_wr + 1, wanted.max_sge),
            *attributes};
    });
}

int modify_srq(ibv_srq* srq, ibv_srq_attr* attributes, int mask) {
    return status_of([&] {
        require(attributes != nullptr, EINVAL);
        abi::command<ib_uverbs_modify_srq> command{};
        check(abi::ibv_cmd_modify_srq(srq, attributes, mask, &command, sizeof command));
    });
}

int query_srq(ibv_srq* srq, ibv_srq_attr* attributes) {
    return status_of([&] {
        require(attributes != nullptr, EINVAL);
        abi::command<ib_uverbs_query_srq> command{};
        check(abi::ibv_cmd_query_srq(srq, attributes, &command, sizeof command));
    });
}

int destroy_srq(ibv_srq* srq) {
    return status_of([&] {
        check(abi::ibv_cmd_destroy_srq(srq));
        delete &shared_receive_queue::of(srq);
    });
}

} // namespace

void add_srq_verbs(abi::context_ops& ops) {
    ops.create_srq = create_srq;
    ops.modify_srq = modify_srq;
    ops.query_srq = query_srq;
    ops.destroy_srq = destroy_srq;
}

} // namespace uhca::provider
