#include "fabric/status.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

namespace uhca::fabric {
namespace {

using json = nlohmann::ordered_json;
using memory::reason;

json describe_port(const subnet::port& port) {
    constexpr std::array states{"", "down", "init", "armed", "active"};
    json described{{"port", port.number},
                   {"lid", static_cast<unsigned>(port.lid())},
                   {"state", states.at(static_cast<std::size_t>(port.state()))}};
    if (port.peer != nullptr) {
        described["peer"] = port.peer->name();
    }
    return described;
}

json describe_host(const driver::host_driver& host) {
    json ports = json::array();
    for (const subnet::port& port : std::span{host.node.ports}.first(host.ports.size())) {
        ports.push_back(describe_port(port));
    }
    return {{"name", host.name},
            {"model", hw::name_of(host.hca.chip)},
            {"mtu", ib::mtu_bytes(host.hca.mtu)},
            {"guid", fmt::format("0x{:016x}", host.guid)},
            {"ports", ports}};
}

// Only totals: a loaded topology may have thousands of nodes that no program uses.
json describe_subnet(const subnet::network& network) {
    unsigned switches = 0;
    unsigned cables = 0;
    unsigned active = 0;
    for (const subnet::node& node : network.nodes()) {
        switches += node.is_switch() ? 1 : 0;
        for (const subnet::port& port : node.ports) {
            if (port.remote || (port.peer != nullptr && port.id < port.peer->id)) {
                ++cables;
                active += port.is_active() ? 1 : 0;
            }
        }
    }
    return {{"hosts", network.nodes().size() - switches},
            {"switches", switches},
            {"cables", cables},
            {"active_links", active}};
}

json describe_cables(const std::vector<cable::cable_status>& cables) {
    json all = json::array();
    for (const cable::cable_status& each : cables) {
        all.push_back({{"address", each.name},
                       {"listens", each.listens},
                       {"peer", each.peer},
                       {"port", each.port},
                       {"state", each.state},
                       {"trouble", each.trouble}});
    }
    return all;
}

json describe_region(const driver::region_object& region, memory::way_set ways) {
    const memory::placement& where = region.where;
    const bool by_pid = ways.has(memory::way::process_vm);
    const bool is_revoked = region.entry.state() == memory::region_state::revoked;
    std::string way = by_pid ? "process_vm" : "proc_mem";
    std::string why{memory::explain(where.why)};
    if (is_revoked) {
        way = "revoked";
        why = "its memory has been unmapped";
    } else if (!where.mapped.empty()) {
        way = where.why == reason::adopted ? "adopted" : "shared";
        if (where.mapped != region.bytes) {
            why += fmt::format("; the other {} bytes are copied through the kernel",
                               region.bytes.size() - where.mapped.size());
        }
    } else if (!by_pid) {
        why += "; process_vm_writev is refused or ruled out";
    }
    return {{"key", region.handle},
            {"address", region.bytes.begin},
            {"length", region.bytes.size()},
            {"queue", region.queues != 0 || where.why == reason::queue_memory},
            {"way", way},
            {"mapped_bytes", is_revoked ? 0 : where.mapped.size()},
            {"why", why}};
}

json describe_context(const driver::context& opened) {
    constexpr std::array services{"RC", "UC", "RD", "UD"};
    constexpr std::array states{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
    json qps = json::array();
    for (const auto& [number, qp] : opened.qps) {
        qps.push_back({{"qpn", number},
                       {"type", services.at(static_cast<std::size_t>(qp.setup.service))},
                       {"state", states.at(driver::verbs_state(qp.pair.state()))}});
    }
    json regions = json::array();
    for (const auto& [key, region] : opened.regions) {
        regions.push_back(describe_region(region, opened.process.slot.ways.get()));
    }
    return {{"host", opened.host.name},   {"provider", opened.provider_linked ? "uhca" : "other"},
            {"pds", opened.pds.size()},   {"cqs", opened.cqs.size()},
            {"srqs", opened.srqs.size()}, {"qps", qps},
            {"regions", regions}};
}

} // namespace

std::string describe(const driver::kernel& core, const std::filesystem::path& folder,
                     bool persistent, const std::vector<cable::cable_status>& cables) {
    json hosts = json::array();
    for (const driver::host_driver& host : core.hosts) {
        hosts.push_back(describe_host(host));
    }
    json processes = json::array();
    for (const auto& [id, process] : core.members) {
        json contexts = json::array();
        for (const auto& [number, opened] : process.contexts) {
            contexts.push_back(describe_context(opened));
        }
        processes.push_back({{"id", static_cast<unsigned>(id)},
                             {"pid", process.slot.pid.get()},
                             {"command", process.command},
                             {"contexts", contexts}});
    }
    const json fabric{{"folder", folder.native()},
                      {"daemon_pid", getpid()},
                      {"persistent", persistent},
                      {"subnet", describe_subnet(core.network)},
                      {"manager", core.manager.role()},
                      {"cables", describe_cables(cables)},
                      {"hosts", hosts},
                      {"processes", processes}};
    return fabric.dump(2, ' ', false, json::error_handler_t::replace);
}

} // namespace uhca::fabric
