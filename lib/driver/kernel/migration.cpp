#include "driver/kernel/migration.h"

#include "driver/kernel/traffic.h"
#include "driver/kernel/verbs.h"
#include "hca/paths.h"

#include <fmt/core.h>

namespace uhca::driver {
namespace {

// Null while there is none.
const char* reason_to_migrate(hca::host& on, const hca::qp& pair) {
    if (pair.peer_has_migrated.get()) {
        return "its peer has moved";
    }
    if (!hca::view_of(on, pair.context.primary).from.active.get() &&
        hca::view_of(on, pair.context.alternate).from.active.get()) {
        return "its port is down";
    }
    return pair.has_lost_its_path.get() ? "its retries have run out" : nullptr;
}

} // namespace

bool migrate_if_due(kernel& core, qp_object& qp) {
    hca::qp& pair = qp.pair;
    host_driver& host = qp.owner.host;
    const hw::qp_state state = pair.state();
    if (!hca::is_armed(pair.context) || state < hw::qp_state::rtr || state == hw::qp_state::error) {
        return true;
    }
    const char* reason = reason_to_migrate(host.hca, pair);
    if (reason == nullptr) {
        return true;
    }
    const auto sends = hca::held_claim::demanded(pair.sq.holder);
    const auto receives = hca::held_claim::demanded(pair.responder);
    if (!sends || !receives) {
        return false;
    }
    count_traffic_of(core, qp);
    take_alternate_path(pair.context);
    core.engine.state.forget_routes();
    after_migration(qp);
    const hca::path_view path = hca::view_of(host.hca, pair.context.primary);
    core.log.record("path", host.name,
                    fmt::format("QP {:#08x} has migrated to port {} and LID {}, because {}",
                                qp.number, path.port_number, static_cast<unsigned>(path.dlid),
                                reason));
    return true;
}

void after_migration(qp_object& qp) {
    hca::send_progress& progress = qp.pair.sq.progress;
    progress.retries = 0;
    if (progress.wait != hca::send_wait::eager) {
        progress.wait = hca::send_wait::none;
    }
    qp.pair.peer_has_migrated.set(false);
    qp.pair.has_lost_its_path.set(false);
    report(qp, IBV_EVENT_PATH_MIG);
}

void reconsider_paths(kernel& core, host_driver& host) {
    for (const auto& [index, qp] : host.qps) {
        if (hca::is_armed(qp->pair.context)) {
            core.engine.notify(host.hca, qp->pair);
        }
    }
}

} // namespace uhca::driver
