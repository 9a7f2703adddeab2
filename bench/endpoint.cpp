#include "endpoint.h"

#include <algorithm>
#include <bit>
#include <fmt/core.h>

namespace uhca::bench {
namespace {

int remote_access(verb operation) {
    switch (operation) {
    case verb::write:
        return IBV_ACCESS_REMOTE_WRITE;
    case verb::read:
        return IBV_ACCESS_REMOTE_READ;
    case verb::atomic:
        return IBV_ACCESS_REMOTE_ATOMIC;
    default:
        return 0;
    }
}

std::uint64_t send_operations(const settings& chosen) {
    switch (chosen.operation) {
    case verb::write:
        return IBV_QP_EX_WITH_RDMA_WRITE;
    case verb::read:
        return IBV_QP_EX_WITH_RDMA_READ;
    case verb::atomic:
        return IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP;
    default:
        return IBV_QP_EX_WITH_SEND;
    }
}

ibv_qp_type type_of(const settings& chosen) {
    if (chosen.connection == transport::ud) {
        return IBV_QPT_UD;
    }
    return chosen.is_reliable() ? IBV_QPT_RC : IBV_QPT_UC;
}

// Any will do, as long as it is not the same for all QPs.
std::uint32_t first_psn(const ibv_qp* qp) {
    return qp->qp_num * 0x9e3779U & 0xffffff;
}

ibv_comp_channel* event_channel(const settings& chosen, const device& card) {
    return chosen.events ? made(ibv_create_comp_channel(card.context.get()),
                                "cannot create a completion channel")
                         : nullptr;
}

} // namespace

endpoint::endpoint(const settings& options, role own_part, const device& opened,
                   const plan& planned)
    : chosen(options), part(own_part), card(opened), layout(planned),
      domain(made(ibv_alloc_pd(card.context.get()), "cannot allocate a protection domain")),
      local(make_area(chosen.memory, domain.get(),
                      part.posts ? layout.local_lane * chosen.qps : cache_line,
                      IBV_ACCESS_LOCAL_WRITE)),
      exposed(make_area(chosen.memory, domain.get(),
                        part.is_target ? layout.exposed_lane * chosen.qps : cache_line,
                        IBV_ACCESS_LOCAL_WRITE | remote_access(chosen.operation))),
      events(event_channel(chosen, card)),
      // In a ping-pong only the arrivals are worth sleeping for.
      requests(card, part.posts ? std::uint64_t{layout.window} * chosen.qps : 1, chosen.wr_api,
               chosen.is_ping_pong() ? nullptr : events.get()),
      arrivals(card, part.receives ? std::uint64_t{layout.receives} * chosen.qps : 1, chosen.wr_api,
               events.get()) {
    card.require(layout.window, card.limits.max_qp_wr, "requests in a queue (-t)");
    if (chosen.srq && part.receives) {
        ibv_srq_init_attr wanted{.attr{.max_wr = layout.receives * chosen.qps, .max_sge = 1}};
        card.require(wanted.attr.max_wr, card.limits.max_srq_wr, "receives in an SRQ (-r)");
        srq.reset(made(ibv_create_srq(domain.get(), &wanted), "cannot create an SRQ"));
    } else if (!chosen.srq) {
        card.require(layout.receives, card.limits.max_qp_wr, "receives in a queue (-r)");
    }
    while (qps.size() < chosen.qps) {
        qps.emplace_back(create_qp());
    }
}

ibv_qp* endpoint::create_qp() const {
    ibv_qp_init_attr_ex wanted{.send_cq = requests.get(),
                               .recv_cq = arrivals.get(),
                               .srq = srq.get(),
                               .cap{.max_send_wr = part.posts ? layout.window : 1,
                                    .max_recv_wr = part.receives && !srq ? layout.receives : 1,
                                    .max_send_sge = 1,
                                    .max_recv_sge = 1,
                                    .max_inline_data = chosen.inline_bytes},
                               .qp_type = type_of(chosen),
                               .comp_mask = IBV_QP_INIT_ATTR_PD,
                               .pd = domain.get()};
    if (chosen.wr_api) {
        wanted.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
        wanted.send_ops_flags = send_operations(chosen);
    }
    const std::string failure = fmt::format(
        "cannot create {} QP {} with {} bytes of inline data (-I){}", chosen.connection_name(),
        qps.size() + 1, chosen.inline_bytes, chosen.wr_api ? " and ibv_wr_* (--wr-api)" : "");
    return made(ibv_create_qp_ex(card.context.get(), &wanted), failure);
}

std::vector<qp_address> endpoint::addresses() const {
    std::vector<qp_address> all;
    for (const auto& qp : qps) {
        qp_address address{.lid = card.port.lid,
                           .reads = card.reads,
                           .qpn = qp->qp_num,
                           .psn = first_psn(qp.get()),
                           .rkey = exposed.rkey,
                           .memory = exposed.address() + all.size() * layout.exposed_lane};
        if (card.gid_index) {
            std::ranges::copy(card.gid.raw, address.gid.emplace().begin());
        }
        all.push_back(address);
    }
    return all;
}

ibv_ah_attr endpoint::path_to(const qp_address& peer) const {
    ibv_ah_attr path{.dlid = peer.lid, .port_num = static_cast<std::uint8_t>(chosen.port)};
    if (peer.gid && card.gid_index) {
        path.is_global = 1;
        path.grh.sgid_index = static_cast<std::uint8_t>(*card.gid_index);
        path.grh.hop_limit = 64;
        std::ranges::copy(*peer.gid, path.grh.dgid.raw);
    }
    return path;
}

void endpoint::connect(std::uint32_t mtu) {
    for (std::size_t lane = 0; lane < qps.size(); ++lane) {
        bring_up(qps[lane].get(), peers[lane], mtu);
    }
    if (chosen.connection == transport::ud) {
        ibv_ah_attr path = path_to(peers.front());
        route.reset(made(ibv_create_ah(domain.get(), &path), "cannot address the peer"));
    }
}

void endpoint::bring_up(ibv_qp* qp, const qp_address& peer, std::uint32_t mtu) const {
    const std::uint8_t reads = std::min(card.reads, peer.reads);
    ibv_qp_attr values{.path_mtu = static_cast<ibv_mtu>(std::countr_zero(mtu / 128)),
                       .qkey = qkey,
                       .rq_psn = peer.psn,
                       .sq_psn = first_psn(qp),
                       .dest_qp_num = peer.qpn,
                       .qp_access_flags = static_cast<unsigned>(remote_access(chosen.operation)),
                       .ah_attr = path_to(peer),
                       .max_rd_atomic = reads,
                       .max_dest_rd_atomic = card.reads,
                       .min_rnr_timer = shortest_rnr_delay,
                       .port_num = static_cast<std::uint8_t>(chosen.port),
                       .timeout = static_cast<std::uint8_t>(chosen.qp_timeout),
                       .retry_cnt = 7,
                       .rnr_retry = endless_retries};
    const bool connected = chosen.connection != transport::ud;
    const auto move = [&](ibv_qp_state state, int always, int if_connected, int if_reliable) {
        values.qp_state = state;
        must(ibv_modify_qp(qp, &values,
                           IBV_QP_STATE | always | (connected ? if_connected : 0) |
                               (chosen.is_reliable() ? if_reliable : 0)),
             "cannot connect a QP to the peer");
    };
    move(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | (connected ? 0 : IBV_QP_QKEY),
         IBV_QP_ACCESS_FLAGS, 0);
    move(IBV_QPS_RTR, 0, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN,
         IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    move(IBV_QPS_RTS, IBV_QP_SQ_PSN, 0,
         IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

} // namespace uhca::bench
