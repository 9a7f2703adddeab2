// With -R, the connections of an end's QPs, made in the steps that perftest takes.
#pragma once

#include "endpoint.h"
#include "switchboard.h"

namespace uhca::bench {

class rdma_links {
public:
    // Brings all the QPs to RTS. The peer is disconnected when this is destroyed.
    rdma_links(endpoint& end, handshake& peer);

    [[nodiscard]] std::uint32_t mtu() const { return _mtu; }
    // Returns when the peer disconnects, or when patience ends.
    void await_end();

private:
    void dial(ibv_qp* qp, std::uint16_t port);
    void answer(ibv_qp* qp);
    void require_own_device(const rdma_cm_id* id) const;
    void bring_up(ibv_qp* qp);
    void greet(ibv_qp* qp, const rdma_ud_param& server);
    void expect_greeting(ibv_qp* qp);
    void take_greeting();
    [[nodiscard]] ibv_wc await_completion(const completion_queue& queue) const;

    endpoint& _end;
    switchboard _board;
    rdma_port_space _space;
    bool _needs_greeting; // from which a UD server learns how to send to its client
    std::uint32_t _mtu;
    std::vector<cm_id> _ids;
};

} // namespace uhca::bench
