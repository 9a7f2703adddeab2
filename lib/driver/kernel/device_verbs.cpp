#include "driver/kernel/identity.h"
#include "driver/kernel/verbs.h"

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
    const card_identity card = identity_of(call.hca().chip);
    const hw::chip_limits limits = hw::limits_of(call.hca().chip);
    const auto guid = hw::be64{call.opened.host.guid}.stored();
    constexpr std::uint64_t page_sizes = 0xfffff000;
    constexpr std::uint8_t ack_delay = 15;
    append(call.response,
           ib_uverbs_query_device_resp{
               .fw_ver = (std::uint64_t{card.firmware[0]} << 32) |
                         (std::uint64_t{card.firmware[1]} << 16) | card.firmware[2],
               .node_guid = guid,
               .sys_image_guid = guid,
               .max_mr_size = ~0ULL,
               .page_size_cap = page_sizes,
               .vendor_id = mellanox_oui,
               .vendor_part_id = card.pci_device,
               .hw_ver = card.revision,
               .max_qp = hw::qp_table.usable(),
               .max_qp_wr = limits.queue_depth,
               .device_cap_flags = IBV_DEVICE_BAD_PKEY_CNTR | IBV_DEVICE_BAD_QKEY_CNTR |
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
               .phys_port_cnt = hw::port_count});
}

void query_port(verbs_call& call) {
    const auto command = call.in.take<ib_uverbs_query_port>();
    require(command.port_num >= 1 && command.port_num <= hw::port_count);
    const hca::port& port = call.hca().port_at(command.port_num);
    const auto mtu = static_cast<std::uint8_t>(call.hca().mtu);
    // In PortInfo's encodings.
    constexpr std::uint8_t one_data_lane = 1;
    constexpr std::uint8_t width_4x = 2;
    constexpr std::uint8_t speed_sdr = 1;
    constexpr std::uint8_t link_up = 5;
    constexpr std::uint8_t subnet_timeout = 18;
    append(call.response,
           ib_uverbs_query_port_resp{.port_cap_flags = port_capabilities,
                                     .max_msg_sz = hw::max_message_bytes,
                                     .bad_pkey_cntr = port.pkey_violations.get(),
                                     .qkey_viol_cntr = port.qkey_violations.get(),
                                     .gid_tbl_len = hw::gid_table_length,
                                     .pkey_tbl_len = hw::pkey_table_length,
                                     .lid = static_cast<std::uint16_t>(port.lid.get()),
                                     .sm_lid = static_cast<std::uint16_t>(port.sm_lid.get()),
                                     .state = static_cast<std::uint8_t>(
                                         port.active.get() ? IBV_PORT_ACTIVE : IBV_PORT_INIT),
                                     .max_mtu = mtu,
                                     .active_mtu = mtu,
                                     .max_vl_num = one_data_lane,
                                     .subnet_timeout = subnet_timeout,
                                     .active_width = width_4x,
                                     .active_speed = speed_sdr,
                                     .phys_state = link_up,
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
