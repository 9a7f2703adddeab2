#include "driver/kernel/verbs.h"

#include "driver/kernel/fatal_error.h"

namespace uhca::driver {
namespace {

using handler = void (*)(verbs_call&);

handler handler_of(std::uint32_t command) {
    static const std::map<std::uint32_t, handler> handlers{
        {IB_USER_VERBS_CMD_GET_CONTEXT, get_context},
        {IB_USER_VERBS_CMD_QUERY_DEVICE, query_device},
        {IB_USER_VERBS_CMD_QUERY_PORT, query_port},
        {IB_USER_VERBS_CMD_ALLOC_PD, alloc_pd},
        {IB_USER_VERBS_CMD_DEALLOC_PD, dealloc_pd},
        {IB_USER_VERBS_CMD_REG_MR, reg_mr},
        {IB_USER_VERBS_CMD_REREG_MR, rereg_mr},
        {IB_USER_VERBS_CMD_DEREG_MR, dereg_mr},
        {IB_USER_VERBS_CMD_ALLOC_MW, alloc_mw},
        {IB_USER_VERBS_CMD_DEALLOC_MW, dealloc_mw},
        {IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL, create_comp_channel},
        {IB_USER_VERBS_CMD_CREATE_CQ, create_cq},
        {IB_USER_VERBS_CMD_RESIZE_CQ, resize_cq},
        {IB_USER_VERBS_CMD_DESTROY_CQ, destroy_cq},
        {IB_USER_VERBS_CMD_CREATE_SRQ, create_srq},
        {IB_USER_VERBS_CMD_MODIFY_SRQ, modify_srq},
        {IB_USER_VERBS_CMD_QUERY_SRQ, query_srq},
        {IB_USER_VERBS_CMD_DESTROY_SRQ, destroy_srq},
        {IB_USER_VERBS_CMD_CREATE_QP, create_qp},
        {IB_USER_VERBS_CMD_MODIFY_QP, modify_qp},
        {IB_USER_VERBS_CMD_QUERY_QP, query_qp},
        {IB_USER_VERBS_CMD_DESTROY_QP, destroy_qp},
        {IB_USER_VERBS_CMD_ATTACH_MCAST, attach_mcast},
        {IB_USER_VERBS_CMD_DETACH_MCAST, detach_mcast},
    };
    const auto found = handlers.find(command);
    require(found != handlers.end(), EOPNOTSUPP);
    return found->second;
}

template <typename Objects, typename Destroy>
void destroy_all(Objects& objects, Destroy destroy_one) {
    while (!objects.empty()) {
        destroy_one(objects.begin()->second);
    }
}

} // namespace

void execute(verbs_call& call) {
    const std::uint32_t command = call.found_by_caller.number;
    require(!call.opened.closing && !is_refused_after_fatal_error(call.opened, command), EIO);
    // GET_CONTEXT comes first, and once.
    require((call.opened.events == nullptr) == (command == IB_USER_VERBS_CMD_GET_CONTEXT));
    handler_of(command)(call);
}

void begin_closing(context& opened, memory::region_state regions_become) {
    opened.closing = true;
    opened.until_closed.reset();
    for (auto& [number, qp] : opened.qps) {
        qp.pair.number.set(0);
    }
    for (auto& [key, region] : opened.regions) {
        if (region.entry.state() != memory::region_state::revoked) {
            region.entry.change(regions_become);
        }
    }
}

void finish_closing(kernel& core, context& opened) {
    const auto destroy_queue = [&core](auto& object) { destroy(core, object); };
    const auto destroy_memory = [&](region_object& region) {
        destroy_region(core, opened, region);
    };
    destroy_all(opened.qps, destroy_queue);
    destroy_all(opened.srqs, destroy_queue);
    destroy_all(opened.cqs, destroy_queue);
    destroy_all(opened.windows, destroy_memory);
    destroy_all(opened.regions, destroy_memory);
    destroy_all(opened.pds, [&opened](pd_object& pd) { destroy_pd(opened, pd); });
}

} // namespace uhca::driver
