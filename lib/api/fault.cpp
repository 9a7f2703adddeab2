#include "api/call.h"
#include "fabric/faults/request.h"

#include <bit>
#include <uhca/fault.h>

namespace {

using namespace uhca;
using fabric::control_connection;
using fabric::fault_id;
using fabric::fault_kind;
using fabric::fault_settings;

static_assert(UHCA_FAULT_DROP == static_cast<int>(fault_kind::drop) &&
              UHCA_FAULT_RATE == static_cast<int>(fault_kind::rate) &&
              UHCA_TRAFFIC_MANAGEMENT == static_cast<int>(fabric::traffic_kind::management));

void require(bool condition, const char* cause) {
    if (!condition) {
        os::fail(EINVAL, cause);
    }
}

std::int64_t add(control_connection& daemon, const char* target, const fault_settings& settings) {
    return static_cast<std::int64_t>(
        fabric::add_fault(daemon, target != nullptr ? target : api::own_host(), settings));
}

int clear(std::optional<fault_id> id) {
    return static_cast<int>(api::call([&](control_connection& daemon) {
        fabric::clear_faults(daemon, id);
        return 0;
    }));
}

} // namespace

int64_t uhca_fault_link(const uhca_link_fault* fault) {
    return api::call([&](control_connection& daemon) {
        require(fault != nullptr, "the fault is NULL");
        require(fault->comp_mask == 0, "comp_mask must be 0");
        require(fault->kind <= UHCA_FAULT_RATE, "kind is not a uhca_link_fault_kind");
        require(fault->traffic <= UHCA_TRAFFIC_MANAGEMENT, "traffic is not a uhca_fault_traffic");
        return add(daemon, fault->link,
                   {.kind = static_cast<fault_kind>(fault->kind),
                    .traffic = static_cast<fabric::traffic_kind>(fault->traffic),
                    .share = fault->kind == UHCA_FAULT_RATE ? 1 : fault->share,
                    .seed = fault->seed,
                    .delay = std::chrono::duration<double, std::micro>{static_cast<double>(
                        fault->delay_us)},
                    .bits_per_second = static_cast<double>(fault->bits_per_second)});
    });
}

int64_t uhca_fault_fail_request(const ibv_qp* qp, uint32_t nth, ibv_wc_status status) {
    return api::call([&](control_connection& daemon) {
        require(qp != nullptr, "the QP is NULL");
        return add(daemon, nullptr,
                   {.kind = fault_kind::fail,
                    .qpn = qp->qp_num,
                    .nth = nth,
                    .status = std::bit_cast<std::uint32_t>(status)});
    });
}

int64_t uhca_fault_overrun_cq(const ibv_cq* cq) {
    return api::call([&](control_connection& daemon) {
        require(cq != nullptr, "the CQ is NULL");
        return add(daemon, nullptr, {.kind = fault_kind::overrun, .cqn = cq->handle});
    });
}

int64_t uhca_fault_fatal(const char* node) {
    return api::call(
        [&](control_connection& daemon) { return add(daemon, node, {.kind = fault_kind::fatal}); });
}

int64_t uhca_fault_hits(int64_t fault) {
    return api::call([&](control_connection& daemon) {
        return static_cast<std::int64_t>(
            fabric::list_faults(daemon, static_cast<fault_id>(fault)).front().hits);
    });
}

int uhca_fault_clear(int64_t fault) {
    return clear(static_cast<fault_id>(fault));
}

int uhca_fault_clear_all() {
    return clear(std::nullopt);
}
