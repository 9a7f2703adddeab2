#include "driver/kernel/cm_hosts.h"

#include "driver/kernel/verbs.h"

namespace uhca::driver {
namespace {

ib_uverbs_modify_qp alternate_path_command(std::uint32_t qpn, const ib_uverbs_qp_attr& values) {
    const ib_uverbs_ah_attr& to = values.alt_ah_attr;
    ib_uverbs_modify_qp command{.alt_dest{.flow_label = to.grh.flow_label,
                                          .dlid = to.dlid,
                                          .sgid_index = to.grh.sgid_index,
                                          .hop_limit = to.grh.hop_limit,
                                          .traffic_class = to.grh.traffic_class,
                                          .sl = to.sl,
                                          .src_path_bits = to.src_path_bits,
                                          .static_rate = to.static_rate,
                                          .is_global = to.is_global,
                                          .port_num = to.port_num},
                                .qp_handle = qpn,
                                .attr_mask = values.qp_attr_mask,
                                .alt_pkey_index = values.alt_pkey_index,
                                .path_mig_state = static_cast<std::uint8_t>(values.path_mig_state),
                                .alt_port_num = values.alt_port_num,
                                .alt_timeout = values.alt_timeout};
    std::ranges::copy(to.grh.dgid, command.alt_dest.dgid);
    return command;
}

class host_station final : public cm::station {
public:
    host_station(cm::surroundings& shared, kernel& core, host_driver& host)
        : station(shared, host.node, host.hca.id), _core(core), _host(host) {}

    ticket load_alternate(std::uint32_t qpn, std::uint32_t remote_qpn,
                          const ib_uverbs_qp_attr& values,
                          std::function<void(bool)> done) override {
        auto job = std::make_shared<loading>(
            loading{alternate_path_command(qpn, values), remote_qpn, std::move(done)});
        schedule(*job, first_patience);
        return job;
    }

private:
    struct loading {
        ib_uverbs_modify_qp command;
        std::uint32_t remote_qpn;
        std::function<void(bool)> done;
        os::event_loop::wait next_attempt{};
    };

    void schedule(loading& job, std::chrono::microseconds patience) {
        job.next_attempt = _core.loop.after(patience, [this, &job, patience] {
            bool is_loaded = true;
            try {
                load(job);
            } catch (const try_again&) {
                schedule(job, next_patience(patience));
                return;
            } catch (const std::system_error&) {
                is_loaded = false;
            }
            std::exchange(job.done, {})(is_loaded);
        });
    }

    // A connection's QPNs are only what its programs said, and may name anything.
    void load(const loading& job) {
        const std::uint32_t qpn = job.command.qp_handle;
        qp_object& qp = *find_object(_host.qps, hw::qp_table.index_of(qpn));
        require(qp.number == qpn && !qp.owner.closing);
        const auto now = reader{run(query_qp, qp, ib_uverbs_query_qp{.qp_handle = qpn})}
                             .take<ib_uverbs_query_qp_resp>();
        require(now.qp_state == IBV_QPS_RTS && now.dest_qp_num == job.remote_qpn);
        run(modify_qp, qp, job.command);
    }

    template <typename Command>
    std::vector<std::byte> run(void (*verb)(verbs_call&), qp_object& qp, const Command& command) {
        const requests::command nothing_found{};
        verbs_call call{_core, qp.owner, nothing_found,
                        reader{std::as_bytes(std::span{&command, 1})}};
        verb(call);
        return std::move(call.response);
    }

    kernel& _core;
    host_driver& _host;
};

} // namespace

cm_hosts::cm_hosts(kernel& core)
    : _core(core), _shared{core.loop, core.mads, core.sa, *core.addresses} {}

void cm_hosts::add(host_driver& host) {
    _stations[&host] = std::make_unique<host_station>(_shared, _core, host);
    for (std::uint8_t number = 1; number <= of(host).port_count(); ++number) {
        _core.network.set_capabilities(host.node.port_at(number),
                                       ib::port_capability::communication_management, true);
    }
}

} // namespace uhca::driver
