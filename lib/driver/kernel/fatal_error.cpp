#include "driver/kernel/fatal_error.h"

#include "driver/kernel/verbs.h"
#include "hca/qp_errors.h"

namespace uhca::driver {
namespace {

void fail(kernel& core, context& opened) {
    opened.has_failed = true;
    if (opened.events != nullptr) {
        opened.events->post(0, IBV_EVENT_DEVICE_FATAL);
    }
    for (auto& [number, qp] : opened.qps) {
        if (qp.pair.state() != hw::qp_state::reset) {
            hca::set_state(qp.pair, hw::qp_state::error);
            core.engine.notify(opened.host.hca, qp.pair);
        }
    }
}

} // namespace

std::shared_ptr<void> make_fatal(kernel& core, host_driver& host) {
    for (auto& [id, process] : core.members) {
        for (auto& [number, opened] : process.contexts) {
            if (&opened.host == &host && !opened.closing && !opened.has_failed) {
                fail(core, opened);
            }
        }
    }
    ++host.fatal_errors;
    return {&host, [](host_driver* reset) { --reset->fatal_errors; }};
}

bool is_refused_after_fatal_error(const context& opened, std::uint32_t command) {
    static const std::set<std::uint32_t> releases{
        IB_USER_VERBS_CMD_DEALLOC_PD,  IB_USER_VERBS_CMD_DEREG_MR,    IB_USER_VERBS_CMD_DEALLOC_MW,
        IB_USER_VERBS_CMD_DESTROY_CQ,  IB_USER_VERBS_CMD_DESTROY_SRQ, IB_USER_VERBS_CMD_DESTROY_QP,
        IB_USER_VERBS_CMD_DETACH_MCAST};
    return (opened.has_failed || opened.host.fatal_errors != 0) && !releases.contains(command);
}

} // namespace uhca::driver
