#include "support/status.h"

#include "support/command.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace uhca::test {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(port_status, port, lid, state)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(host_status, name, model, mtu, ports)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(qp_status, qpn, type, state)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(region_status, key, address, length, queue, way, mapped_bytes,
                                   why)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(context_status, host, provider, pds, cqs, srqs, qps, regions)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(process_status, id, pid, command, contexts)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(fabric_status, folder, daemon_pid, persistent, hosts, processes)

const process_status* fabric_status::process(pid_t pid) const {
    const auto found = std::ranges::find(processes, pid, &process_status::pid);
    return found == processes.end() ? nullptr : &*found;
}

fabric_status parse_status(const std::string& json) {
    return nlohmann::json::parse(json).get<fabric_status>();
}

fabric_status status() {
    return parse_status(run_uhca({"status", "--json"}));
}

region_status status_of_region(pid_t owner, std::uint32_t key) {
    const fabric_status fabric = status();
    if (const process_status* process = fabric.process(owner)) {
        for (const context_status& context : process->contexts) {
            const auto found = std::ranges::find(context.regions, key, &region_status::key);
            if (found != context.regions.end()) {
                return *found;
            }
        }
    }
    throw std::runtime_error("uhca status shows no region with key " + std::to_string(key));
}

} // namespace uhca::test
