// Between verbs' QP attributes and the device's QP context: the state machine, and the encoding in
// both directions. Nothing here touches a device.
#pragma once

#include "hw/qp_context.h"
#include "hw/queue_shape.h"

#include <infiniband/verbs.h>
#include <optional>

namespace uhca::driver {

// What is settled when a QP is created.
struct qp_setup {
    hw::chip chip;
    std::uint32_t max_mtu; // as a code
    hw::transport service;
    hw::qp_shape shape;
    bool signals_all;
    std::uint32_t qpn;
    std::uint32_t uar;
    std::uint32_t pd;
    std::uint32_t lkey;
    std::uint32_t send_cqn;
    std::uint32_t receive_cqn;
    std::uint32_t sq_record;
    std::uint32_t rq_record;
    std::optional<std::uint32_t> srqn;
};

// What the context cannot hold: without responder resources it has no read or atomic rights.
struct responder_rights {
    std::uint32_t access_flags;
    std::uint32_t reads;
};

struct qp_attributes {
    hw::qp_context context;
    responder_rights rights;
};

[[nodiscard]] ibv_qp_state verbs_state(hw::qp_state state);

[[nodiscard]] bool asks_for_migration(const hw::qp_context& context,
                                      const ib_uverbs_modify_qp& command);
// The alternate path becomes the primary one, and none is left.
void take_alternate_path(hw::qp_context& context);

// Throws EINVAL unless the transition exists and has the attributes that it needs and no others.
[[nodiscard]] qp_attributes modified(const qp_setup& setup, qp_attributes current,
                                     const ib_uverbs_modify_qp& command);

[[nodiscard]] ib_uverbs_query_qp_resp decoded(const qp_setup& setup, const qp_attributes& current);

} // namespace uhca::driver
