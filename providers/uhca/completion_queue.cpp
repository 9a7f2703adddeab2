#include "completion_queue.h"

#include "queue_pair.h"
#include "refusal.h"
#include "shared_receive_queue.h"

#include <span>
#include <utility>

namespace uhca::provider {

namespace {

// One slot of a ring stays empty.
std::uint32_t ring_size(const device_context& device, std::uint32_t capacity) {
    require(capacity > 0 && std::cmp_less_equal(capacity, device.limits.max_cqe), EINVAL);
    return std::bit_ceil(capacity + 1);
}

} // namespace

completion_queue::completion_queue(device_context& opened, protection_domain& memory_source,
                                   callers kind, ibv_cq_init_attr_ex attributes)
    : ibv_cq_ex{}, device(opened), lock(kind),
      consumer_record(device.take_record(hw::record_type::cq_consumer)), arm_lock(kind),
      arm_record(device.take_record(hw::record_type::cq_arm)), source(use(&memory_source)) {
    const std::uint32_t size = ring_size(device, attributes.cqe);
    use_ring(make_ring(size), size);
    attributes.cqe = size - 1;

    abi::command<ib_uverbs_ex_create_cq, mthca_create_cq, abi::extended_header> command{
        .driver{.lkey = buffer->lkey(),
                .pdn = device.cq_domain->number,
                .arm_db_page = arm_record.page(),
                .set_db_page = consumer_record.page(),
                .arm_db_index = arm_record.index(),
                .set_db_index = consumer_record.index()}};
    abi::response<ib_uverbs_ex_create_cq_resp, mthca_create_cq_resp> response{};
    check(abi::create_cq(&device.verbs, attributes, this, &command, sizeof command, &response,
                         sizeof response));
    number = response.driver.cqn;
    consumer_record.assign(number);
    arm_record.assign(number);
}

std::unique_ptr<device_buffer> completion_queue::make_ring(std::uint32_t size) const {
    auto ring = std::make_unique<device_buffer>(*device.cq_domain, *source, size * sizeof(hw::cqe),
                                                buffer_use::cq);
    for (hw::cqe& entry : std::span{reinterpret_cast<hw::cqe*>(ring->data()), size}) {
        return_to_device(entry);
    }
    return ring;
}

void completion_queue::use_ring(std::unique_ptr<device_buffer> ring, std::uint32_t size) {
    entries = reinterpret_cast<hw::cqe*>(ring->data());
    mask = size - 1;
    buffer = std::move(ring);
}

std::uint32_t completion_queue::count_unread() const {
    std::uint32_t unread = 0;
    while (unread <= mask && is_written(owner_of(at(consumed + unread)))) {
        ++unread;
    }
    device.link.order_loads();
    return unread;
}

// The device may be adding entries behind the unread ones, so those that stay move towards them.
void completion_queue::discard(const queue_pair& qp) {
    const std::scoped_lock guard{lock};
    std::uint32_t gap = 0;
    for (std::uint32_t index = count_unread(); index-- > 0;) {
        const hw::cqe& entry = at(consumed + index);
        if (entry.local_qpn.value() != qp.number()) {
            if (gap != 0) {
                at(consumed + index + gap) = entry;
            }
            continue;
        }
        if (qp.srq != nullptr && !is_send(entry)) {
            std::ignore = qp.srq->retire(entry.wqe.value());
        }
        ++gap;
    }
    for (; gap > 0; --gap) {
        return_to_device(at(consumed++));
    }
    if (device.mode == hw::chip::arbel) {
        publish_consumed<hw::chip::arbel>();
    } else {
        publish_consumed<hw::chip::tavor>();
    }
}

void completion_queue::resize(std::uint32_t capacity) {
    const std::uint32_t size = ring_size(device, capacity);
    const std::scoped_lock guard{lock};
    // Neither the kernel nor, as far as is known, the firmware checks this.
    require(count_unread() <= capacity, EINVAL);
    if (size == mask + 1) {
        return;
    }
    std::unique_ptr<device_buffer> ring = make_ring(size);
    abi::command<ib_uverbs_resize_cq, mthca_resize_cq> command{.driver{.lkey = ring->lkey()}};
    abi::response<ib_uverbs_resize_cq_resp> response{};
    check(abi::ibv_cmd_resize_cq(ibv_cq_ex_to_cq(this), static_cast<int>(size - 1), &command,
                                 sizeof command, &response, sizeof response));

    // The device now writes to the new ring, and what is unread goes just before that place. Arbel
    // carries on with its free-running counter; Tavor knows only its position in the old ring.
    const std::uint32_t unread = count_unread();
    const std::uint32_t first =
        device.mode == hw::chip::arbel ? consumed : ((consumed + unread) & mask) - unread;
    auto* const moved = reinterpret_cast<hw::cqe*>(ring->data());
    for (std::uint32_t index = 0; index < unread; ++index) {
        moved[(first + index) & (size - 1)] = at(consumed + index);
    }
    consumed = first;
    published.store(first, std::memory_order_relaxed);
    use_ring(std::move(ring), size);
}

namespace {

ibv_cq* create_cq(ibv_context* opened, int capacity, ibv_comp_channel* channel, int vector) {
    return object_from([&] {
        device_context& device = device_context::of(opened);
        return ibv_cq_ex_to_cq(
            new completion_queue{device,
                                 *device.cq_domain,
                                 callers::concurrent,
                                 {.cqe = static_cast<std::uint32_t>(capacity),
                                  .channel = channel,
                                  .comp_vector = static_cast<std::uint32_t>(vector)}});
    });
}

ibv_cq_ex* create_cq_ex(ibv_context* opened, ibv_cq_init_attr_ex* attributes) {
    return object_from([&] {
        constexpr std::uint32_t known_flags =
            IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;
        const std::uint32_t flags =
            (attributes->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0 ? attributes->flags : 0;
        require((flags & ~known_flags) == 0 &&
                    (attributes->wc_flags & ~std::uint64_t{IBV_WC_STANDARD_FLAGS}) == 0,
                EOPNOTSUPP);

        device_context& device = device_context::of(opened);
        protection_domain* source = device.cq_domain.get();
        if ((attributes->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) != 0) {
            source = &protection_domain::checked(attributes->parent_domain, opened);
            require(source->is_parent(), EINVAL);
        }
        const callers kind = (flags & IBV_CREATE_CQ_ATTR_SINGLE_THREADED) != 0
                                 ? callers::serialised
                                 : source->queue_callers();
        // A program built with older headers passes a shorter structure.
        auto* const cq = new completion_queue{device,
                                              *source,
                                              kind,
                                              {.cqe = attributes->cqe,
                                               .channel = attributes->channel,
                                               .comp_vector = attributes->comp_vector,
                                               .comp_mask = attributes->comp_mask,
                                               .flags = flags}};
        add_extended_poll(*cq);
        return cq;
    });
}

int resize_cq(ibv_cq* cq, int capacity) {
    return status_of(
        [&] { completion_queue::of(cq).resize(static_cast<std::uint32_t>(capacity)); });
}

int destroy_cq(ibv_cq* cq) {
    return status_of([&] {
        check(abi::ibv_cmd_destroy_cq(cq));
        delete &completion_queue::of(cq);
    });
}

} // namespace

void add_cq_verbs(abi::context_ops& ops) {
    ops.create_cq = create_cq;
    ops.create_cq_ex = create_cq_ex;
    ops.resize_cq = resize_cq;
    ops.destroy_cq = destroy_cq;
}

} // namespace uhca::provider
