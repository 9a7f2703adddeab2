// The functions of uhcadv.h, which are all that the provider exports.
#include "completion_queue.h"
#include "device.h"
#include "queue_pair.h"

#include <uhca/uhcadv.h>

using namespace uhca;
using namespace uhca::provider;

namespace {

static_assert(UHCADV_DOORBELL_SEND == static_cast<int>(hw::uar_register::send) &&
              UHCADV_DOORBELL_RECV == static_cast<int>(hw::uar_register::receive) &&
              UHCADV_DOORBELL_CQ == static_cast<int>(hw::uar_register::cq));

int check_ours(const ibv_context* opened) {
    if (opened == nullptr) {
        return EINVAL;
    }
    return is_ours(opened->device) ? 0 : EOPNOTSUPP;
}

template <typename Object>
int check_ours(const Object* object) {
    return object == nullptr ? EINVAL : check_ours(object->context);
}

template <typename Object, typename Result, typename Describe>
int query(Object* object, Result* result, Describe describe) {
    const int error = result == nullptr ? EINVAL : check_ours(object);
    if (error == 0) {
        *result = describe();
    }
    return error;
}

__be32* words_of(const record& doorbell_record) {
    return reinterpret_cast<__be32*>(doorbell_record.words());
}

uhcadv_wq describe(const wqe_ring& ring, const record& counter, uhcadv_doorbell doorbell) {
    return {.buf = &ring.at(0),
            .dbrec = words_of(counter),
            .wqe_cnt = ring.depth(),
            .stride = ring.stride(),
            .offset = ring.address_of(0),
            .doorbell = doorbell};
}

} // namespace

bool uhcadv_is_supported(ibv_device* device) {
    return is_ours(device);
}

int uhcadv_query_device(ibv_context* context, uhcadv_device_attr* attr) {
    return query(context, attr, [&] {
        const device_context& device = device_context::of(context);
        return uhcadv_device_attr{
            .chip = device.mode == hw::chip::arbel ? UHCADV_CHIP_ARBEL : UHCADV_CHIP_TAVOR,
            .flags = device.link.is_model() ? std::uint32_t{UHCADV_DEVICE_MODEL} : 0,
            .uar = device.link.uar()};
    });
}

int uhcadv_poll_cq(ibv_cq* cq, int num_entries, uhcadv_wc* wc) {
    const int error = check_ours(cq);
    return error != 0 ? -error : poll_with_ports(completion_queue::of(cq), num_entries, wc);
}

std::uint8_t uhcadv_wc_read_port_num(ibv_cq_ex* cq) {
    return check_ours(cq) != 0 ? 0 : completion_queue::of(cq).current.port_num;
}

int uhcadv_query_qp(ibv_qp* qp, uhcadv_qp* out) {
    return query(qp, out, [&] {
        const queue_pair& pair = queue_pair::of(qp);
        const bool arbel = pair.domain->device.mode == hw::chip::arbel;
        return uhcadv_qp{.sq = describe(pair.sq.ring, pair.sq_record, UHCADV_DOORBELL_SEND),
                         .rq = describe(pair.rq.ring, pair.rq_record,
                                        arbel ? UHCADV_DOORBELL_NONE : UHCADV_DOORBELL_RECV)};
    });
}

int uhcadv_query_cq(ibv_cq* cq, uhcadv_cq* out) {
    return query(cq, out, [&] {
        const completion_queue& queue = completion_queue::of(cq);
        return uhcadv_cq{.buf = queue.entries,
                         .set_ci_db = words_of(queue.consumer_record),
                         .arm_db = words_of(queue.arm_record),
                         .cqe_cnt = queue.mask + 1,
                         .cqn = queue.number};
    });
}

int uhcadv_ring_doorbell(ibv_context* context, std::uint32_t doorbell, std::uint32_t word0,
                         std::uint32_t word1) {
    if (const int error = check_ours(context)) {
        return error;
    }
    if (doorbell != UHCADV_DOORBELL_SEND && doorbell != UHCADV_DOORBELL_RECV &&
        doorbell != UHCADV_DOORBELL_CQ) {
        return EINVAL;
    }
    device_context::of(context).link.ring(hw::uar_register{doorbell}, {word0, word1});
    return 0;
}
