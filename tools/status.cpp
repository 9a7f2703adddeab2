#include "status.h"

#include "text.h"

#include <cstdint>
#include <fmt/format.h>
#include <nlohmann/json.hpp>

namespace uhca::tool {
namespace {

using json = nlohmann::ordered_json;

std::string text(const json& object, const char* key) {
    return printable(object.at(key).get<std::string>());
}

std::uint64_t number(const json& object, const char* key) {
    return object.at(key).get<std::uint64_t>();
}

std::string describe_subnet(const json& subnet) {
    const auto counted = [&subnet](const char* many, const char* one) {
        return fmt::format("{} {}", number(subnet, many), number(subnet, many) == 1 ? one : many);
    };
    return fmt::format("subnet: {}, {}, {}, {} of them active\n", counted("switches", "switch"),
                       counted("hosts", "host"), counted("cables", "cable"),
                       number(subnet, "active_links"));
}

std::string describe_host(const json& host) {
    std::string lines = fmt::format("\nhost {}: {}, MTU {}, GUID {}\n", text(host, "name"),
                                    text(host, "model"), number(host, "mtu"), text(host, "guid"));
    for (const json& port : host.at("ports")) {
        lines += fmt::format("  port {}: {}, LID {}\n", number(port, "port"), text(port, "state"),
                             number(port, "lid"));
    }
    return lines;
}

std::string describe_cable(const json& cable) {
    if (text(cable, "port").empty()) {
        return fmt::format("cable {}: listening\n", text(cable, "address"));
    }
    const std::string trouble = text(cable, "trouble");
    return fmt::format("{} on {}: link {}{}{}\n",
                       cable.at("listens").get<bool>() ? "  from " + text(cable, "peer")
                                                       : "cable " + text(cable, "address"),
                       text(cable, "port"), text(cable, "state"), trouble.empty() ? "" : ": ",
                       trouble);
}

std::string describe_region(const json& region) {
    const std::uint64_t mapped = number(region, "mapped_bytes");
    return fmt::format(
        "    region {:#010x}: {} bytes at {:#x}, {}{}\n      {}\n", number(region, "key"),
        number(region, "length"), number(region, "address"), text(region, "way"),
        mapped != 0 ? fmt::format(" ({} bytes mapped)", mapped) : "", text(region, "why"));
}

std::string describe_context(const json& context) {
    std::string lines =
        fmt::format("  on {}, provider {}: {} PD, {} CQ, {} SRQ, {} QP\n", text(context, "host"),
                    text(context, "provider"), number(context, "pds"), number(context, "cqs"),
                    number(context, "srqs"), context.at("qps").size());
    for (const json& qp : context.at("qps")) {
        lines += fmt::format("    QP {:#08x}: {}, {}\n", number(qp, "qpn"), text(qp, "type"),
                             text(qp, "state"));
    }
    for (const json& region : context.at("regions")) {
        if (!region.at("queue").get<bool>()) {
            lines += describe_region(region);
        }
    }
    return lines;
}

} // namespace

std::string describe_status(const std::string& status_json) {
    const json status = json::parse(status_json);
    std::string lines = fmt::format(
        "fabric {}: daemon {}, {}\n", text(status, "folder"), number(status, "daemon_pid"),
        status.at("persistent").get<bool>() ? "stays until 'uhca down'" : "ends when unused");
    lines += fmt::format("built-in manager: {}\n", text(status, "manager"));
    for (const json& cable : status.at("cables")) {
        lines += describe_cable(cable);
    }
    lines += describe_subnet(status.at("subnet"));
    for (const json& host : status.at("hosts")) {
        lines += describe_host(host);
    }
    for (const json& process : status.at("processes")) {
        lines +=
            fmt::format("\nprocess {}: {}\n", number(process, "pid"), text(process, "command"));
        for (const json& context : process.at("contexts")) {
            lines += describe_context(context);
        }
    }
    return lines;
}

} // namespace uhca::tool
