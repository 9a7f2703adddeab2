#include "driver/kernel/wording.h"

#include "hw/statuses.h"
#include "ib/smp.h"

#include <fmt/core.h>

namespace uhca::driver {
namespace {

using hca::fact_kind;

template <std::size_t Count>
std::string_view name_in(const std::array<const char*, Count>& names, std::uint64_t index) {
    return index < Count ? names[index] : "?";
}

std::string name_of(hw::opcode operation) {
    using enum hw::opcode;
    switch (operation) {
    case rdma_write:
        return "a write";
    case rdma_write_immediate:
        return "a write with immediate";
    case send:
        return "a send";
    case send_immediate:
        return "a send with immediate";
    case rdma_read:
        return "a read";
    case compare_swap:
        return "a compare-and-swap";
    case fetch_add:
        return "a fetch-and-add";
    case bind_window:
        return "a window bind";
    default:
        return fmt::format("a request with opcode {:#x}", static_cast<unsigned>(operation));
    }
}

std::string_view name_of(memory::right needed) {
    constexpr std::array names{"IBV_ACCESS_LOCAL_WRITE", "IBV_ACCESS_REMOTE_WRITE",
                               "IBV_ACCESS_REMOTE_READ", "IBV_ACCESS_REMOTE_ATOMIC",
                               "IBV_ACCESS_MW_BIND",     "local read access"};
    return name_in(names, std::countr_zero(static_cast<unsigned>(needed)));
}

std::string name_of(const subnet::network& network, hca::port_id id) {
    const bool exists = id != hca::port_id::none && id <= network.nodes().back().ports.back().id;
    return exists ? network.port_at(id).name() : "?";
}

std::string word(const kernel& core, fact_kind kind, std::uint64_t value) {
    const auto code = static_cast<std::uint8_t>(value);
    switch (kind) {
    case fact_kind::hex:
        return fmt::format("{:#x}", value);
    case fact_kind::bytes:
        return fmt::format("{} byte{}", value, value == 1 ? "" : "s");
    case fact_kind::microseconds:
        return fmt::format("{:g} ms", static_cast<double>(value) / std::milli::den);
    case fact_kind::qp_state:
        return std::string{driver::name_of(hw::qp_state{code})};
    case fact_kind::service:
        return std::string{driver::name_of(hw::transport{code})};
    case fact_kind::operation:
        return name_of(hw::opcode{code});
    case fact_kind::status:
        return fmt::format("IBV_WC_{}", hw::status_of(hw::syndrome{code}).name);
    case fact_kind::right:
        return std::string{name_of(memory::right{code})};
    case fact_kind::port:
        return name_of(core.network, static_cast<hca::port_id>(value));
    default:
        return std::to_string(value);
    }
}

std::string cause_of(const kernel& core, const hca::incident& record) {
    constexpr std::string_view gap = "{}";
    std::string_view rest{record.cause.begin(), std::ranges::find(record.cause, '\0')};
    std::string text;
    for (std::size_t index = 0; index < record.values.size(); ++index) {
        const std::size_t at = rest.find(gap);
        if (at == std::string_view::npos) {
            break;
        }
        text += rest.substr(0, at);
        text += word(core, record.kinds[index], record.values[index]);
        rest.remove_prefix(at + gap.size());
    }
    return text += rest;
}

// Null if it is no host of this fabric.
const host_driver* host_of(const kernel& core, const hca::party& end) {
    if (end.has_host) {
        const auto index = static_cast<std::size_t>(end.host);
        return index < core.hosts.size() ? &core.hosts[index] : nullptr;
    }
    const auto found = std::ranges::find_if(core.hosts, [&end](const host_driver& host) {
        return std::ranges::any_of(
            host.node.ports, [&end](const subnet::port& each) { return each.wired.owns(end.lid); });
    });
    return found != core.hosts.end() ? &*found : nullptr;
}

bool is_nobody(const hca::party& end) {
    return !end.has_host && end.lid == ib::lid{} && end.qpn == 0;
}

// The line itself names the requester's host.
std::string name_of(const hca::party& end, const host_driver* host, bool names_host) {
    const auto lid = static_cast<unsigned>(end.lid);
    if (end.lid == ib::permissive_lid) {
        return "the end of a directed route";
    }
    if (host == nullptr) {
        return ib::is_multicast(end.lid) ? fmt::format("multicast LID {:#x}", lid)
                                         : fmt::format("QP {:#x} at LID {}", end.qpn, lid);
    }
    std::string text = fmt::format("QP {:#x}", end.qpn);
    if (names_host) {
        text += " on " + host->name;
    }
    if (const qp_object* qp = find_qp(*host, end.qpn)) {
        text += " (" + name_of(qp->owner.process) + ")";
    }
    return text;
}

} // namespace

std::string_view name_of(hw::qp_state state) {
    constexpr std::array names{"RESET", "INIT", "RTR", "RTS", "SQE", "SQD", "ERR", "SQD"};
    return name_in(names, static_cast<std::uint8_t>(state));
}

std::string_view name_of(hw::transport service) {
    return name_in(std::array{"RC", "UC", "RD", "UD"}, static_cast<std::uint8_t>(service));
}

qp_object* find_qp(const host_driver& host, std::uint64_t qpn) {
    const auto found = host.qps.find(hw::qp_table.index_of(static_cast<std::uint32_t>(qpn)));
    return found != host.qps.end() && found->second->number == qpn ? found->second : nullptr;
}

std::string name_of(const member& process) {
    return fmt::format("{}, pid {}", process.command, process.slot.pid.get());
}

worded_incident put_into_words(const kernel& core, const hca::incident& record) {
    const host_driver* from = host_of(core, record.requester);
    const host_driver* to = host_of(core, record.responder);
    hca::party requester = record.requester;
    // A connected QP's packets do not name their sender.
    const bool is_anonymous = requester.qpn == 0 && record.responder.qpn > 1;
    if (const qp_object* peer =
            is_anonymous && to != nullptr ? find_qp(*to, record.responder.qpn) : nullptr) {
        requester.qpn = peer->pair.context.remote_qpn.load();
    }
    std::string ends;
    if (!is_nobody(requester)) {
        ends = is_anonymous && requester.qpn == 0
                   ? fmt::format("LID {}", static_cast<unsigned>(requester.lid))
                   : name_of(requester, from, false);
    }
    if (!is_nobody(record.responder)) {
        ends += (ends.empty() ? "to " : " to ") + name_of(record.responder, to, true);
    }
    const host_driver* concerned = from != nullptr ? from : to;
    return {
        name_in(std::array{"failed", "refused", "dropped", "waiting", "error", "flushed", "fault"},
                static_cast<std::uint8_t>(record.result)),
        concerned != nullptr ? concerned->name : "",
        (ends.empty() ? "" : ends + ": ") + cause_of(core, record)};
}

} // namespace uhca::driver
