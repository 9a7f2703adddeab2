// Making connections with librdmacm, one at a time. The QPs stay their owners'.
#pragma once

#include "device.h"

#include <functional>
#include <rdma/rdma_cma.h>

namespace uhca::bench {

using cm_id = owner<rdma_cm_id, rdma_destroy_id>;

// An event that has been acknowledged already, so without its private data.
using cm_event = rdma_cm_event;

// Destroy its ids first.
class switchboard {
public:
    explicit switchboard(const settings& chosen);

    [[nodiscard]] int file() const { return _events->fd; }

    // Port 0 takes a free one.
    [[nodiscard]] cm_id listen(rdma_port_space space, std::uint16_t port);
    // Without `is_patient`, for as long as it takes. The event's id is the caller's to destroy.
    [[nodiscard]] cm_event await_request(bool is_patient);
    void await_established();

    // Returns when the server has accepted, with that event. `describe` names the QP, once the id
    // has a device. For RC it remains to move the QP and to call rdma_establish.
    [[nodiscard]] std::pair<cm_id, cm_event>
    dial(rdma_port_space space, const std::string& host, std::uint16_t port,
         const std::function<rdma_conn_param(rdma_cm_id*)>& describe);

    // Empty if none comes in time. A negative time has no limit.
    [[nodiscard]] std::optional<cm_event> next(std::chrono::milliseconds time);

private:
    [[nodiscard]] cm_id new_id(rdma_port_space space);
    [[nodiscard]] cm_event required_event(bool is_patient = true);

    const settings& _chosen;
    owner<rdma_event_channel, rdma_destroy_event_channel> _events;
};

// Moves a QP as its id's connection demands, with our own timers.
void move_qp(rdma_cm_id* id, ibv_qp* qp, ibv_qp_state state, const settings& chosen);

} // namespace uhca::bench
