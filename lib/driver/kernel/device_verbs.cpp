#include "driver/kernel/verbs.h"
#include "hw/identity.h"

#include <rdma/mthca-abi.h>

namespace uhca::driver {

void get_context(verbs_call& call) {
    os::pipe_ends ends = os::make_pipe();
    call.opened.events = std::make_unique<event_channel>(
        call.core.loop, event_channel::format::asynchronous, std::move(ends.write));
    call.response_file = std::move(ends.read);
    append(call.response, ib_uverbs_get_context_resp{.num_comp_vectors = 1});
    append(call.response,
           mthca_alloc_ucontext_resp{hw::qp_table.entries,
                                     call.hca().chip == hw::chip::arbel ? record_area_bytes : 0});
}

void query_device(verbs_call& call) {
    const hw::card_identity card = hw::identity_of(call.hca().chip);
    const hw::chip_limits limits = hw::limits_of(call.hca().chip);
    const auto guid = hw::be64{call.opened.host.guid}.stored();
    constexpr std::uint64_t page_sizes = 0xfffff000;
    constexpr std::uint8_t ack_delay = 15;
    append(call.response,
           ib_uverbs_query_device_resp{
               .fw_ver = (std::uint64_t{card.firmware[0]} << 32) |
                         (std::uint64_t{card.firmware[1]} << 16) | card.firmware[2],
               .node_guid = guid,
               .sys_image_guid = hw::be64{call.opened.host.node.system_guid}.stored(),
               .max_mr_size = ~0ULL,
               .page_size_cap = page_sizes,
               .vendor_id = hw::mellanox_oui,
               .vendor_part_id = card.pci_device,
               .hw_ver = card.revision,
               .max_qp = hw::qp_table.usable(),
               .max_qp_wr = limits.queue_depth,
               .device_cap_flags = IBV_DEVICE_BAD_PKEY_CNTR | IBV_DEVICE_BAD_QKEY_CNTR |
                                   IBV_DEVICE_AUTO_PATH_MIG | IBV_DEVICE_PORT_ACTIVE_EVENT |
                                   IBV_DEVICE_CHANGE_PHY_PORT | IBV_DEVICE_UD_AV_PORT_ENFORCE |
                                   IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN |
                                   IBV_DEVICE_MEM_WINDOW,
               .max_sge = limits.sges,
               .max_sge_rd = limits.sges,
               .max_cq = hw::cq_table.usable(),
               .max_cqe = hw::max_cqes,
               .max_mr = hw::mpt_table.usable(),
               .max_pd = limits.pds,
               .max_qp_rd_atom = hw::max_responder_reads,
               .max_res_rd_atom = hw::max_responder_reads * hw::qp_table.usable(),
               .max_qp_init_rd_atom = hw::max_initiator_reads,
               .atomic_cap = IBV_ATOMIC_HCA,
               .max_mw = hw::mpt_table.usable(),
               .max_mcast_grp = hw::max_multicast_groups,
               .max_mcast_qp_attach = hw::max_multicast_members,
               .max_total_mcast_qp_attach = hw::max_multicast_groups * hw::max_multicast_members,
               .max_srq = hw::srq_table.usable(),
               .max_srq_wr = limits.queue_depth,
               .max_srq_sge = limits.srq_sges,
               .max_pkeys = hw::pkey_table_length,
               .local_ca_ack_delay = ack_delay,
               .phys_port_cnt = static_cast<std::uint8_t>(call.hca().port_count)});
}

void query_port(verbs_call& call) {
    namespace info = ib::port_info;
    const auto command = call.in.take<ib_uverbs_query_port>();
    require(command.port_num >= 1 && command.port_num <= call.hca().port_count);
    const port_attributes port =
        query_attributes(call.core.network, call.opened.host.node.port_at(command.port_num));
    append(call.response, ib_uverbs_query_port_resp{
                              .port_cap_flags = info::capabilities.of(port.info),
                              .max_msg_sz = hw::max_message_bytes,
                              .bad_pkey_cntr = info::pkey_violations.of(port.info),
                              .qkey_viol_cntr = info::qkey_violations.of(port.info),
                              .gid_tbl_len = hw::gid_table_length,
                              .pkey_tbl_len = hw::pkey_table_length,
                              .lid = static_cast<std::uint16_t>(info::base_lid.of(port.info)),
                              .sm_lid = static_cast<std::uint16_t>(info::sm_lid.of(port.info)),
                              .state = static_cast<std::uint8_t>(info::state.of(port.info)),
                              .max_mtu = info::mtu_capacity.of(port.info),
                              .active_mtu = info::neighbour_mtu.of(port.info),
                              .lmc = info::lmc.of(port.info),
                              .max_vl_num = info::lane_capacity.of(port.info),
                              .sm_sl = info::sm_service_level.of(port.info),
                              .subnet_timeout = info::subnet_timeout.of(port.info),
                              .init_type_reply = info::init_type_reply.of(port.info),
                              .active_width = static_cast<std::uint8_t>(port.rate.width),
                              .active_speed = static_cast<std::uint8_t>(port.rate.speed),
                              .phys_state = static_cast<std::uint8_t>(info::physical.of(port.info)),
                              .link_layer = IBV_LINK_LAYER_INFINIBAND});
}

void report(event_source& source, ibv_event_type event) {
    ++source.events_reported;
    source.owner.events->post(source.user_handle, event);
}

std::uint32_t settle_events(event_source& source) {
    if (source.events_reported != 0) {
        source.events_reported -= source.owner.events->withdraw(source.user_handle);
    }
    return source.events_reported;
}

} // namespace uhca::driver
