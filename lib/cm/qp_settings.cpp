#include "cm/qp_settings.h"

#include <cstring>

namespace uhca::cm {
namespace {

void add_alternate(ib_uverbs_qp_attr& values, const leg& alternate,
                   std::optional<std::uint8_t> ack_timeout) {
    values.qp_attr_mask |= IBV_QP_ALT_PATH;
    values.alt_ah_attr = address_of(alternate);
    values.alt_port_num = alternate.port;
    values.alt_pkey_index = alternate.pkey_index;
    values.alt_timeout = ack_timeout.value_or(alternate.way.ack_timeout);
}

void arm(ib_uverbs_qp_attr& values) {
    values.qp_attr_mask |= IBV_QP_PATH_MIG_STATE;
    values.path_mig_state = IBV_MIG_REARM;
}

} // namespace

ib_uverbs_ah_attr address_of(const leg& way) {
    const path& along = way.way;
    ib_uverbs_ah_attr address{.dlid = static_cast<std::uint16_t>(along.remote_lid),
                              .sl = along.service_level,
                              .src_path_bits = way.path_bits,
                              .static_rate = along.rate,
                              .port_num = way.port};
    if (!along.is_subnet_local) {
        address.is_global = 1;
        address.grh = {{}, along.flow_label, way.gid_index, along.hop_limit, along.traffic_class};
        std::memcpy(address.grh.dgid, along.remote_gid.data(), sizeof(address.grh.dgid));
    }
    return address;
}

ib_uverbs_qp_attr settings_for(const leg& alternate, std::optional<std::uint8_t> ack_timeout) {
    ib_uverbs_qp_attr values{.qp_state = IBV_QPS_RTS};
    add_alternate(values, alternate, ack_timeout);
    arm(values);
    return values;
}

ib_uverbs_qp_attr settings_for(ibv_qp_state state, const terms& agreed,
                               std::optional<std::uint8_t> ack_timeout) {
    const route& paths = agreed.paths;
    const bool is_reliable = agreed.transport == transport_type::rc;
    ib_uverbs_qp_attr values{.qp_attr_mask = IBV_QP_STATE, .qp_state = state};
    switch (state) {
    case IBV_QPS_INIT:
        values.qp_attr_mask |= IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
        values.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
        if (agreed.responder_resources != 0) {
            values.qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
        }
        values.pkey_index = paths.primary.pkey_index;
        values.port_num = paths.primary.port;
        return values;
    case IBV_QPS_RTR:
        values.qp_attr_mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
        values.ah_attr = address_of(paths.primary);
        values.path_mtu = paths.mtu;
        values.dest_qp_num = agreed.remote_qpn;
        values.rq_psn = agreed.receive_psn;
        if (is_reliable) {
            values.qp_attr_mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
            values.max_dest_rd_atomic = agreed.responder_resources;
        }
        if (paths.alternate) {
            add_alternate(values, *paths.alternate, ack_timeout);
        }
        return values;
    case IBV_QPS_RTS:
        if (paths.alternate && agreed.alternate_came_late) {
            return settings_for(*paths.alternate, ack_timeout);
        }
        values.qp_attr_mask |= IBV_QP_SQ_PSN;
        values.sq_psn = agreed.send_psn;
        if (is_reliable) {
            values.qp_attr_mask |=
                IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
            values.timeout = ack_timeout.value_or(paths.primary.way.ack_timeout);
            values.retry_cnt = agreed.retry_count;
            values.rnr_retry = agreed.rnr_retry_count;
            values.max_rd_atomic = agreed.initiator_depth;
        }
        if (paths.alternate) {
            arm(values);
        }
        return values;
    default:
        os::fail(EINVAL);
    }
}

} // namespace uhca::cm
