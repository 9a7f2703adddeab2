#include "provider/extended.h"

#include <stdexcept>

namespace uhca::test {
namespace {

void build_operation(ibv_qp_ex* qp, const request& one) {
    const auto [address, key] = one.remote;
    switch (one.opcode) {
    case IBV_WR_SEND:
        ibv_wr_send(qp);
        break;
    case IBV_WR_SEND_WITH_IMM:
        ibv_wr_send_imm(qp, one.immediate);
        break;
    case IBV_WR_RDMA_WRITE:
        ibv_wr_rdma_write(qp, key, address);
        break;
    case IBV_WR_RDMA_WRITE_WITH_IMM:
        ibv_wr_rdma_write_imm(qp, key, address, one.immediate);
        break;
    case IBV_WR_RDMA_READ:
        ibv_wr_rdma_read(qp, key, address);
        break;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
        ibv_wr_atomic_cmp_swp(qp, key, address, one.compare_add, one.swap);
        break;
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
        ibv_wr_atomic_fetch_add(qp, key, address, one.compare_add);
        break;
    default:
        throw std::logic_error("no builder for that opcode");
    }
}

void set_data(ibv_qp_ex* qp, const request& one) {
    std::vector<ibv_data_buf> buffers;
    buffers.reserve(one.pieces.size());
    for (const ibv_sge& piece : one.pieces) {
        buffers.push_back({reinterpret_cast<void*>(piece.addr), piece.length});
    }
    const bool is_inline = (one.flags & IBV_SEND_INLINE) != 0;
    if (is_inline && buffers.size() == 1) {
        ibv_wr_set_inline_data(qp, buffers[0].addr, buffers[0].length);
    } else if (is_inline) {
        ibv_wr_set_inline_data_list(qp, buffers.size(), buffers.data());
    } else if (one.pieces.size() == 1) {
        ibv_wr_set_sge(qp, one.pieces[0].lkey, one.pieces[0].addr, one.pieces[0].length);
    } else {
        ibv_wr_set_sge_list(qp, one.pieces.size(), one.pieces.data());
    }
}

} // namespace

std::uint64_t operations_of(ibv_qp_type type) {
    std::uint64_t operations = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
    if (type != IBV_QPT_UD) {
        operations |= IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
    }
    if (type == IBV_QPT_RC) {
        operations |= IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
                      IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
    }
    return operations;
}

queue_pair extended_qp(ibv_pd* pd, ibv_cq* cq, const qp_options& options) {
    ibv_qp_init_attr_ex wanted{.send_cq = cq,
                               .recv_cq = cq,
                               .srq = options.srq,
                               .cap = options.capacity,
                               .qp_type = options.type,
                               .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                               .pd = pd,
                               .send_ops_flags = operations_of(options.type)};
    owned<ibv_qp> qp = own(ibv_create_qp_ex(pd->context, &wanted));
    return {std::move(qp), wanted.cap};
}

void build(ibv_qp_ex* qp, const request& one) {
    qp->wr_id = one.id;
    qp->wr_flags = one.flags;
    build_operation(qp, one);
    // The setters may come in either order.
    const bool data_first = one.id % 2 == 0;
    if (data_first) {
        set_data(qp, one);
    }
    if (one.to.ah != nullptr) {
        ibv_wr_set_ud_addr(qp, one.to.ah, one.to.qpn, one.to.qkey);
    }
    if (!data_first) {
        set_data(qp, one);
    }
}

int post_extended(const queue_pair& qp, std::span<const request> list) {
    ibv_qp_ex* const extended = ibv_qp_to_qp_ex(qp.get());
    ibv_wr_start(extended);
    for (const request& one : list) {
        build(extended, one);
    }
    return ibv_wr_complete(extended);
}

} // namespace uhca::test
