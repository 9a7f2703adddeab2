// Faults of one host's HCA: a request that fails, a CQ that overruns, and a fatal error.

#include "driver/kernel/fatal_error.h"
#include "driver/kernel/verbs.h"
#include "fabric/faults/fault.h"
#include "fabric/lookup.h"
#include "hw/statuses.h"

#include <ranges>

namespace uhca::fabric {
namespace {

using driver::cq_object;
using driver::host_driver;
using driver::kernel;
using driver::qp_object;

hca::planned_failure plan_of(const fault_settings& settings) {
    constexpr std::uint32_t last = std::numeric_limits<std::uint32_t>::max();
    if (settings.nth == 0 || settings.nth > last) {
        os::fail(EINVAL, fmt::format("requests count from 1 to {}; {} is not among them", last,
                                     settings.nth));
    }
    const auto* found = std::ranges::find_if(hw::error_statuses, [&](const hw::error_status& each) {
        return each.status == settings.status;
    });
    if (found == hw::error_statuses.end()) {
        os::fail(EINVAL, fmt::format("these cards never fail a request with status {}; choose "
                                     "another, such as IBV_WC_RETRY_EXC_ERR",
                                     settings.status));
    }
    return {static_cast<std::uint32_t>(settings.nth), found->code};
}

class request_failure final : public fault, public driver::qp_watcher {
public:
    request_failure(kernel& core, host_driver& host, const fault_order& order)
        : qp_watcher(core.qp_watchers), _core(core), _host(host), _id(order.id),
          _qpn(order.settings.qpn), _plan(plan_of(order.settings)) {
        refuse_overlap();
        if (_qpn) {
            arm(qp_numbered(host, *_qpn));
        } else {
            for (const auto& [index, qp] : host.qps) {
                arm(*qp);
            }
        }
    }

    ~request_failure() override {
        for (const auto& [qp, on_packet_path] : _qps) {
            qp->pair.sq.planned = {};
        }
    }

    [[nodiscard]] std::string effect() const override {
        return fmt::format("fails request {} of {} with IBV_WC_{}", _plan.countdown,
                           _qpn ? fmt::format("QP {:#x}", *_qpn) : "each QP",
                           hw::status_of(_plan.status).name);
    }

    [[nodiscard]] std::uint64_t hits() const override {
        return _hits_on_destroyed + std::ranges::count_if(std::views::keys(_qps), was_hit);
    }

private:
    static bool was_hit(const qp_object* qp) { return qp->pair.sq.planned.countdown == 0; }

    void arm(qp_object& qp) {
        qp.pair.sq.planned = _plan;
        _qps.emplace(&qp, _core.wire.force(_host.hca.id, qp.number));
    }

    // A QP has room for one plan.
    void refuse_overlap() const {
        for (const qp_watcher* watcher : _core.qp_watchers) {
            const auto* other = dynamic_cast<const request_failure*>(watcher);
            if (other != nullptr && other != this && &other->_host == &_host &&
                (!other->_qpn || (!other->_qps.empty() && (!_qpn || _qpn == other->_qpn)))) {
                os::fail(EEXIST,
                         fmt::format("fault {} already {}; clear it first",
                                     static_cast<std::uint64_t>(other->_id), other->effect()));
            }
        }
    }

    void created(qp_object& qp) override {
        if (!_qpn && &qp.owner.host == &_host) {
            arm(qp);
        }
    }

    void destroying(qp_object& qp) override {
        if (_qps.erase(&qp) != 0) {
            _hits_on_destroyed += was_hit(&qp) ? 1 : 0;
            qp.pair.sq.planned = {};
        }
    }

    kernel& _core;
    host_driver& _host;
    fault_id _id;
    std::optional<std::uint64_t> _qpn;
    hca::planned_failure _plan;
    std::map<qp_object*, subnet::subscription> _qps;
    std::uint64_t _hits_on_destroyed = 0;
};

std::set<cq_object*> cqs_named(host_driver& host, const fault_settings& settings) {
    if (settings.qpn) {
        const qp_object& qp = qp_numbered(host, *settings.qpn);
        return {qp.send_cq, qp.receive_cq};
    }
    std::set<cq_object*> named;
    for (const auto& [index, cq] : host.cqs) {
        if (cq->number == settings.cqn.value_or(cq->number) && !cq->owner.closing) {
            named.insert(cq);
        }
    }
    if (named.empty()) {
        os::fail(ENOENT, fmt::format("host '{}' has no {}CQ; start its program first", host.name,
                                     settings.cqn ? "such " : ""));
    }
    return named;
}

// It happens at once and for good, as a real one does.
class cq_overrun final : public fault {
public:
    cq_overrun(kernel& core, host_driver& host, const fault_settings& settings) {
        const std::set<cq_object*> cqs = cqs_named(host, settings);
        for (cq_object* cq : cqs) {
            overrun(core, *cq);
        }
        _count = cqs.size();
        host.node.ports.front().wired.count(ib::port_counter::buffer_overruns, _count);
    }

    [[nodiscard]] std::string effect() const override {
        return fmt::format("overruns {} CQ{}", _count, _count == 1 ? "" : "s");
    }
    [[nodiscard]] std::uint64_t hits() const override { return _count; }

private:
    static void overrun(kernel& core, cq_object& cq) {
        hca::cq& queue = cq.queue;
        {
            const hca::held_claim held = driver::demand(queue.holder);
            queue.known_consumed = queue.produced.get() - queue.last_entry;
            queue.overrun.set(true);
        }
        driver::report_overrun(core, cq, "an injected fault says so");
        core.visit({cq.owner.host.hca.id, hca::object_kind::cq, hw::cq_table.index_of(cq.number)});
    }

    std::uint64_t _count;
};

// Its links stay down until the fault is cleared, which stands for the driver's reset.
class fatal_error final : public fault {
public:
    fatal_error(kernel& core, host_driver& host) : _network(core.network) {
        if (host.fatal_errors != 0) {
            os::fail(EEXIST,
                     fmt::format("the HCA of '{}' has failed already; clear that fault first",
                                 host.name));
        }
        _in_force = driver::make_fatal(core, host);
        for (subnet::port& end : host.node.ports) {
            if (end.peer != nullptr && !end.is_unplugged) {
                _unplugged.push_back(&end);
                _network.set_plugged(end, false);
            }
        }
    }

    ~fatal_error() override {
        for (subnet::port* end : _unplugged) {
            _network.set_plugged(*end, true);
        }
    }

    [[nodiscard]] std::string effect() const override { return "gives the HCA a fatal error"; }
    [[nodiscard]] std::uint64_t hits() const override { return 1; }

private:
    subnet::network& _network;
    std::shared_ptr<void> _in_force;
    std::vector<subnet::port*> _unplugged;
};

} // namespace

std::unique_ptr<fault> make_device_fault(kernel& core, const fault_order& order) {
    host_driver& host = host_named(core, order.target);
    if (order.settings.kind == fault_kind::fail) {
        return std::make_unique<request_failure>(core, host, order);
    }
    if (order.settings.kind == fault_kind::overrun) {
        return std::make_unique<cq_overrun>(core, host, order.settings);
    }
    return std::make_unique<fatal_error>(core, host);
}

} // namespace uhca::fabric
