#include "rdma_links.h"

#include <fmt/core.h>
#include <thread>

namespace uhca::bench {
namespace {

constexpr std::uint32_t greeting_bytes = 4;

} // namespace

rdma_links::rdma_links(endpoint& end, handshake& peer)
    : _end(end), _board(end.chosen), _space(end.chosen.is_reliable() ? RDMA_PS_TCP : RDMA_PS_UDP),
      _needs_greeting(_space == RDMA_PS_UDP && (end.chosen.is_latency || end.chosen.duplex)),
      _mtu(peer.mtu()) {
    std::uint16_t port = end.chosen.local ? 0 : end.chosen.tcp_port;
    const cm_id listener = end.part.is_client ? nullptr : _board.listen(_space, port);
    if (end.chosen.local) {
        const std::uint16_t own = listener ? ntohs(rdma_get_src_port(listener.get())) : 0;
        port = static_cast<std::uint16_t>(peer.exchange_number(own));
    }
    peer.barrier();
    for (const auto& qp : end.qps) {
        if (end.part.is_client) {
            dial(qp.get(), port);
        } else {
            answer(qp.get());
        }
    }
    peer.barrier();
    if (_space == RDMA_PS_UDP) {
        end.qkey = RDMA_UDP_QKEY;
    } else {
        _mtu = 128U << _ids.front()->route.path_rec->mtu;
    }
}

void rdma_links::require_own_device(const rdma_cm_id* id) const {
    if (const char* name = ibv_get_device_name(id->verbs->device); name != _end.card.name) {
        throw std::runtime_error(fmt::format("the address belongs to {0}, not to {1}; add -d {0}",
                                             name, _end.card.name));
    }
}

void rdma_links::bring_up(ibv_qp* qp) {
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
        move_qp(_ids.back().get(), qp, state, _end.chosen);
    }
}

void rdma_links::dial(ibv_qp* qp, std::uint16_t port) {
    const std::uint8_t reads = _end.chosen.fetches() ? _end.card.reads : 0;
    auto [id, accepted] = _board.dial(
        _space, _end.chosen.server.value_or("127.0.0.1"), port, [&](rdma_cm_id* routed) {
            require_own_device(routed);
            return rdma_conn_param{.responder_resources = reads,
                                   .initiator_depth = reads,
                                   .srq = static_cast<std::uint8_t>(qp->srq != nullptr),
                                   .qp_num = qp->qp_num};
        });
    _ids.push_back(std::move(id));
    bring_up(qp);
    if (_space == RDMA_PS_TCP) {
        must(rdma_establish(_ids.back().get()), "cannot connect a QP to the peer");
        return;
    }
    _end.route.reset(made(ibv_create_ah(_end.domain.get(), &accepted.param.ud.ah_attr),
                          "cannot address the peer"));
    if (_needs_greeting) {
        greet(qp, accepted.param.ud);
    }
}

void rdma_links::answer(ibv_qp* qp) {
    const cm_event request = _board.await_request(true);
    _ids.emplace_back(request.id);
    require_own_device(request.id);
    bring_up(qp);
    if (_needs_greeting) {
        expect_greeting(qp);
    }
    rdma_conn_param offer{.rnr_retry_count = endless_retries,
                          .srq = static_cast<std::uint8_t>(qp->srq != nullptr),
                          .qp_num = qp->qp_num};
    if (_space == RDMA_PS_TCP) {
        offer.responder_resources = request.param.conn.responder_resources;
        offer.initiator_depth = request.param.conn.initiator_depth;
    }
    must(rdma_accept(request.id, &offer), "cannot connect a QP to the peer");
    if (_needs_greeting) {
        take_greeting();
    }
}

void rdma_links::greet(ibv_qp* qp, const rdma_ud_param& server) {
    ibv_sge piece{_end.local.address(), greeting_bytes, _end.local.lkey};
    ibv_send_wr request{.sg_list = &piece,
                        .num_sge = 1,
                        .opcode = IBV_WR_SEND_WITH_IMM,
                        .send_flags = IBV_SEND_SIGNALED,
                        .imm_data = htonl(qp->qp_num),
                        .wr{.ud{_end.route.get(), server.qp_num, server.qkey}}};
    ibv_send_wr* refused = nullptr;
    must(ibv_post_send(qp, &request, &refused), "cannot greet the server");
    std::ignore = await_completion(_end.requests);
}

void rdma_links::expect_greeting(ibv_qp* qp) {
    ibv_sge piece{_end.exposed.address(), sizeof(ibv_grh) + greeting_bytes, _end.exposed.lkey};
    ibv_recv_wr request{.sg_list = &piece, .num_sge = 1};
    ibv_recv_wr* refused = nullptr;
    must(qp->srq != nullptr ? ibv_post_srq_recv(qp->srq, &request, &refused)
                            : ibv_post_recv(qp, &request, &refused),
         "cannot receive the client's greeting");
}

void rdma_links::take_greeting() {
    ibv_wc greeting = await_completion(_end.arrivals);
    _end.route.reset(made(ibv_create_ah_from_wc(_end.domain.get(), &greeting,
                                                reinterpret_cast<ibv_grh*>(_end.exposed.bytes),
                                                _ids.back()->port_num),
                          "cannot address the peer"));
}

ibv_wc rdma_links::await_completion(const completion_queue& queue) const {
    const auto deadline = std::chrono::steady_clock::now() + _end.chosen.patience();
    ibv_wc done{.status = IBV_WC_GENERAL_ERR};
    while (ibv_poll_cq(queue.get(), 1, &done) == 0 && std::chrono::steady_clock::now() < deadline) {
        std::this_thread::yield();
    }
    if (done.status != IBV_WC_SUCCESS) {
        throw peer_error("the client's first datagram did not get through");
    }
    return done;
}

void rdma_links::await_end() {
    std::optional<cm_event> event;
    do {
        event = _board.next(_end.chosen.patience());
    } while (event && event->event != RDMA_CM_EVENT_DISCONNECTED);
}

} // namespace uhca::bench
