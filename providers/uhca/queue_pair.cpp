#include "queue_pair.h"

#include "completion_queue.h"
#include "shared_receive_queue.h"

#include <cstring>
#include <utility>

namespace uhca::provider {

namespace {

constexpr std::uint32_t ud_operations = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
constexpr std::uint32_t uc_operations = ud_operations | IBV_QP_EX_WITH_RDMA_WRITE |
                                        IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_BIND_MW;
constexpr std::uint32_t rc_operations = uc_operations | IBV_QP_EX_WITH_RDMA_READ |
                                        IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
                                        IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;

struct service {
    hw::transport transport;
    std::uint32_t operations;
};

service service_of(const ibv_qp_init_attr_ex& attributes) {
    switch (number_in(attributes.qp_type)) {
    case IBV_QPT_RC:
        return {hw::transport::rc, rc_operations};
    case IBV_QPT_UC:
        return {hw::transport::uc, uc_operations};
    case IBV_QPT_UD:
        return {hw::transport::ud, ud_operations};
    case IBV_QPT_RAW_PACKET:
    case IBV_QPT_XRC_SEND:
    case IBV_QPT_XRC_RECV:
    case IBV_QPT_DRIVER:
        throw refusal{EOPNOTSUPP};
    default:
        throw refusal{EINVAL};
    }
}

int query(ibv_qp* qp, ibv_qp_attr* attributes, int mask, ibv_qp_init_attr* creation) {
    abi::command<ib_uverbs_query_qp> command{};
    return abi::ibv_cmd_query_qp(qp, attributes, mask, creation, &command, sizeof command);
}

} // namespace

queue_pair::queue_pair(protection_domain& owner, const hw::qp_shape& shape,
                       ibv_qp_init_attr_ex& attributes)
    : abi::queue_pair{}, domain(use(&owner)), buffer(owner, owner, shape.sq.end(), buffer_use::qp),
      link(owner.device.link), srq(static_cast<shared_receive_queue*>(attributes.srq)),
      operations(service_of(attributes).operations), datagrams(attributes.qp_type == IBV_QPT_UD),
      sq_record(owner.device.take_record(hw::record_type::sq)),
      rq_record(owner.device.take_record(hw::record_type::rq)),
      sq(buffer.data(), shape.sq, owner.queue_callers()),
      rq(buffer.data(), shape.rq, owner.queue_callers()) {
    abi::command<ib_uverbs_ex_create_qp, mthca_create_qp, abi::extended_header> command{
        .driver{.lkey = buffer.lkey(),
                .sq_db_page = sq_record.page(),
                .rq_db_page = rq_record.page(),
                .sq_db_index = sq_record.index(),
                .rq_db_index = rq_record.index()}};
    abi::response<ib_uverbs_ex_create_qp_resp> response{};
    check(abi::ibv_cmd_create_qp_ex2(owner.context, this, &attributes, &command, sizeof command,
                                     &response, sizeof response, nullptr));

    // The driver knows the card's descriptor limit, so its grant counts, and not the shape's.
    sq.max_sges = attributes.cap.max_send_sge;
    rq.max_sges = attributes.cap.max_recv_sge;
    max_inline = attributes.cap.max_inline_data;
    link_rings();
    restart();
}

// The parts of the links that no post changes.
void queue_pair::link_rings() const {
    const bool arbel = domain->device.mode == hw::chip::arbel;
    for (std::uint32_t slot = 0; slot < rq.ring.depth(); ++slot) {
        hw::next_segment& wqe = rq.ring.at(slot);
        wqe.link_address.store(rq.ring.address_of(rq.ring.after(slot)) |
                               hw::next_segment::receive_link(!arbel));
        if (arbel) {
            wqe.link_size.store(hw::next_segment::next_units(1 + rq.max_sges));
            rq.ring.end_all_lists(slot);
        }
    }
    for (std::uint32_t slot = 0; arbel && slot < sq.ring.depth(); ++slot) {
        sq.ring.at(slot).link_address.store(sq.ring.address_of(sq.ring.after(slot)));
    }
}

void queue_pair::restart() {
    const std::scoped_lock sending{sq.lock};
    const std::scoped_lock receiving{rq.lock};
    sq.restart();
    rq.restart();
    sq_record.assign(number());
    rq_record.assign(number());
}

ibv_qp_cap queue_pair::capabilities() const {
    return {sq.ring.depth(), rq.ring.depth(), sq.max_sges, rq.max_sges, max_inline};
}

void queue_pair::enter(ibv_qp_state state) {
    rq.accepting = state != IBV_QPS_RESET && srq == nullptr;
    sq.accepting = state != IBV_QPS_RESET && state != IBV_QPS_INIT && state != IBV_QPS_RTR;
}

void queue_pair::modify(ibv_qp_attr& attributes, int mask) {
    abi::command<ib_uverbs_modify_qp> command{};
    check(abi::ibv_cmd_modify_qp(&qp_base, &attributes, mask, &command, sizeof command));

    if ((mask & IBV_QP_PORT) != 0) {
        port = attributes.port_num;
    }
    if ((mask & IBV_QP_STATE) != 0) {
        enter(attributes.qp_state);
        if (attributes.qp_state == IBV_QPS_RESET) {
            discard_completions();
            restart();
        }
    }
    if ((mask & IBV_QP_PATH_MIG_STATE) != 0) {
        refresh();
    }
}

void queue_pair::discard_completions() const {
    completion_queue::of(qp_base.recv_cq).discard(*this);
    if (qp_base.send_cq != qp_base.recv_cq) {
        completion_queue::of(qp_base.send_cq).discard(*this);
    }
}

void queue_pair::refresh() {
    status_of([&] {
        ibv_qp_attr now{};
        ibv_qp_init_attr creation{};
        check(query(&qp_base, &now, IBV_QP_STATE | IBV_QP_PORT, &creation));
        if (now.qp_state == IBV_QPS_ERR) {
            enter(IBV_QPS_ERR);
        }
        if (now.qp_state != IBV_QPS_RESET && now.port_num != 0) {
            port = now.port_num;
        }
    });
}

namespace {

// Only bounds the arithmetic of the shape. The driver judges whether the WQEs fit the card.
void check_sizes(const ibv_qp_cap& wanted, const ibv_device_attr& limits) {
    const std::uint32_t longest_inline = decltype(hw::data_segment::inline_length)::mask;
    require(
        std::cmp_less_equal(std::max(wanted.max_send_wr, wanted.max_recv_wr), limits.max_qp_wr) &&
            std::cmp_less_equal(std::max(wanted.max_send_sge, wanted.max_recv_sge),
                                limits.max_sge) &&
            wanted.max_inline_data <= longest_inline,
        EINVAL);
}

// Takes the members that both kinds of attributes have, and reports the granted sizes in them.
template <typename Attributes>
queue_pair* create(protection_domain& domain, Attributes& common, std::uint32_t create_flags,
                   std::uint64_t send_operations) {
    ibv_qp_init_attr_ex attributes{.qp_context = common.qp_context,
                                   .send_cq = common.send_cq,
                                   .recv_cq = common.recv_cq,
                                   .srq = common.srq,
                                   .cap = common.cap,
                                   .sq_sig_all = common.sq_sig_all,
                                   .comp_mask = IBV_QP_INIT_ATTR_PD,
                                   .pd = &domain,
                                   .create_flags = create_flags};
    std::memcpy(&attributes.qp_type, &common.qp_type, sizeof attributes.qp_type);
    if (create_flags != 0) {
        attributes.comp_mask |= IBV_QP_INIT_ATTR_CREATE_FLAGS;
    }

    // ibv_wr_bind_mw is for type 2 windows, which these cards do not have.
    const service kind = service_of(attributes);
    require((send_operations & ~std::uint64_t{kind.operations & ~IBV_QP_EX_WITH_BIND_MW}) == 0,
            EOPNOTSUPP);
    for (const ibv_cq* cq : {attributes.send_cq, attributes.recv_cq}) {
        require(cq != nullptr && cq->context == domain.context, EINVAL);
    }
    ibv_qp_cap& wanted = attributes.cap;
    if (attributes.srq != nullptr) {
        require(attributes.srq->context == domain.context, EINVAL);
        wanted.max_recv_wr = 0;
        wanted.max_recv_sge = 0;
    }
    device_context& device = domain.device;
    check_sizes(wanted, device.limits);

    const hw::qp_shape shape = hw::shape_of(
        device.mode, {kind.transport, wanted.max_send_wr, wanted.max_recv_wr, wanted.max_send_sge,
                      wanted.max_recv_sge, wanted.max_inline_data});
    auto* const qp = new queue_pair{domain, shape, attributes};
    device.qps.insert(*qp);
    common.cap = qp->capabilities();
    return qp;
}

ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr* attributes) {
    return object_from([&] {
        require(attributes != nullptr, EINVAL);
        return &create(protection_domain::of(pd), *attributes, 0, 0)->qp_base;
    });
}

ibv_qp* create_qp_ex(ibv_context* opened, ibv_qp_init_attr_ex* attributes) {
    return object_from([&] {
        const auto has = [&](std::uint32_t bits) { return (attributes->comp_mask & bits) != 0; };
        require(!has(~std::uint32_t{IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS |
                                    IBV_QP_INIT_ATTR_SEND_OPS_FLAGS}),
                EOPNOTSUPP);
        require(has(IBV_QP_INIT_ATTR_PD), EINVAL);
        const std::uint32_t flags =
            has(IBV_QP_INIT_ATTR_CREATE_FLAGS) ? attributes->create_flags : 0;
        require((flags & ~IBV_QP_CREATE_BLOCK_SELF_MCAST_LB) == 0, EOPNOTSUPP);

        const bool extended = has(IBV_QP_INIT_ATTR_SEND_OPS_FLAGS);
        queue_pair* const qp =
            create(protection_domain::checked(attributes->pd, opened), *attributes, flags,
                   extended ? attributes->send_ops_flags : 0);
        if (extended) {
            add_extended_send(*qp);
            qp->mark_extended();
        }
        return &qp->qp_base;
    });
}

int modify_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask) {
    return status_of([&] {
        require(attributes != nullptr, EINVAL);
        queue_pair::of(qp).modify(*attributes, mask);
    });
}

int query_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask, ibv_qp_init_attr* creation) {
    return status_of([&] {
        require(attributes != nullptr && creation != nullptr, EINVAL);
        check(query(qp, attributes, mask, creation));
        attributes->cap = creation->cap = queue_pair::of(qp).capabilities();
    });
}

int destroy_qp(ibv_qp* qp) {
    return status_of([&] {
        check(abi::ibv_cmd_destroy_qp(qp));
        queue_pair& destroyed = queue_pair::of(qp);
        destroyed.domain->device.qps.remove(destroyed);
        delete &destroyed;
    });
}

template <const auto& Command>
int change_membership(ibv_qp* qp, const ibv_gid* group, std::uint16_t lid) {
    return status_of([&] {
        require(group != nullptr, EINVAL);
        check(Command(qp, group, lid));
    });
}

void async_event(ibv_context* /*opened*/, ibv_async_event* event) {
    if (event->event_type == IBV_EVENT_PATH_MIG) {
        queue_pair::of(event->element.qp).refresh();
    }
}

} // namespace

void add_qp_verbs(abi::context_ops& ops) {
    ops.create_qp = create_qp;
    ops.create_qp_ex = create_qp_ex;
    ops.modify_qp = modify_qp;
    ops.query_qp = query_qp;
    ops.destroy_qp = destroy_qp;
    ops.attach_mcast = change_membership<abi::ibv_cmd_attach_mcast>;
    ops.detach_mcast = change_membership<abi::ibv_cmd_detach_mcast>;
    ops.async_event = async_event;
}

} // namespace uhca::provider
