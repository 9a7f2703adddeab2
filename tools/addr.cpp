// uhca addr

#include "cm/hardware_address.h"
#include "commands.h"
#include "fabric/address_requests.h"
#include "fabric/folder_life.h"
#include "os/names.h"
#include "subcommand.h"
#include "text.h"

#include <charconv>
#include <fmt/core.h>
#include <nlohmann/json.hpp>

namespace uhca::tool {
namespace {

using fabric::listed_port;
using json = nlohmann::ordered_json;

struct addr_options {
    std::optional<std::string> address;
    std::optional<std::string> node;
    bool as_json = false;
};

std::string guid_text(std::uint64_t guid) {
    return fmt::format("0x{:016x}", guid);
}

std::string gid_text(const ib::gid& gid) {
    return std::bit_cast<cm::ip_address>(gid).text();
}

// Twenty pairs of hex digits with colons between them, as `ip link` prints it.
std::optional<cm::hardware_address> parse_hardware_address(std::string_view text) {
    std::array<std::uint8_t, sizeof(cm::hardware_address)> bytes{};
    if (text.size() != (3 * bytes.size()) - 1) {
        return std::nullopt;
    }
    for (std::size_t index = 0; index < bytes.size(); ++index) {
        const std::string_view pair = text.substr(3 * index, 2);
        if (std::from_chars(pair.begin(), pair.end(), bytes.at(index), 16).ptr != pair.end() ||
            (index > 0 && text[(3 * index) - 1] != ':')) {
            return std::nullopt;
        }
    }
    return std::bit_cast<cm::hardware_address>(bytes);
}

void print_json(const json& value) {
    print(value.dump(2, ' ', false, json::error_handler_t::replace) + "\n");
}

json as_json(const listed_port& port) {
    json addresses = json::array();
    for (const auto& [address, interface] : port.addresses) {
        addresses.push_back({{"address", address.text()}, {"interface", interface}});
    }
    return {{"host", port.host},
            {"port", port.identity.number},
            {"ca_guid", guid_text(port.identity.ca_guid)},
            {"port_guid", guid_text(port.identity.port_guid)},
            {"gid", gid_text(port.identity.gid)},
            {"addresses", addresses}};
}

std::string readable(const listed_port& port) {
    std::string lines =
        fmt::format("{}:{}  CA {}  port {}  GID {}\n", printable(port.host), port.identity.number,
                    guid_text(port.identity.ca_guid), guid_text(port.identity.port_guid),
                    gid_text(port.identity.gid));
    for (const auto& [address, interface] : port.addresses) {
        lines += fmt::format("    {:<15} {}\n", printable(interface), address.text());
    }
    return lines;
}

void print_ports(const addr_options& chosen, const std::vector<listed_port>& ports) {
    json objects = json::array();
    std::string lines;
    for (const listed_port& port : ports) {
        if (chosen.as_json) {
            objects.push_back(as_json(port));
        } else {
            lines += readable(port);
        }
    }
    chosen.as_json ? print_json(objects) : print(lines);
}

ib::gid look_up(fabric::control_connection& daemon, const std::string& host,
                const std::string& text) {
    if (const auto hardware = parse_hardware_address(text)) {
        return hardware->gid;
    }
    const auto address = cm::ip_address::parse(text);
    if (!address) {
        throw usage_error(fmt::format(
            "'{}' is neither an IP address nor an IPoIB hardware address of 20 bytes", text));
    }
    const auto gid = fabric::resolve(daemon, host, *address);
    if (!gid) {
        throw std::runtime_error(fmt::format(
            "no port has the address {}; 'uhca addr' lists those that exist", address->text()));
    }
    return *gid;
}

void print_owner(const addr_options& chosen, const ib::gid& gid,
                 const std::vector<listed_port>& ports) {
    const auto owner =
        std::ranges::find(ports, gid, [](const listed_port& port) { return port.identity.gid; });
    const bool is_here = owner != ports.end();
    if (chosen.as_json) {
        print_json({{"gid", gid_text(gid)},
                    {"host", is_here ? json(owner->host) : json()},
                    {"port", is_here ? json(owner->identity.number) : json()}});
    } else if (is_here) {
        print(fmt::format("{} {}:{}\n", gid_text(gid), printable(owner->host),
                          owner->identity.number));
    } else {
        print(gid_text(gid) + "\n");
    }
}

void print_addresses(const addr_options& chosen) {
    fabric::ask(inherited_folder(),
                [&](const std::filesystem::path&, fabric::control_connection& daemon) {
                    // A member may have changed its namespace since `uhca run`.
                    if (std::getenv(names::host_variable) != nullptr) {
                        fabric::reside(daemon, inherited_host());
                    }
                    if (!chosen.address) {
                        print_ports(chosen, fabric::list_ports(daemon, chosen.node));
                        return;
                    }
                    const std::string host = fabric::identify(daemon, named_host(chosen.node));
                    const ib::gid gid = look_up(daemon, host, *chosen.address);
                    print_owner(chosen, gid, fabric::list_ports(daemon, std::nullopt));
                });
}

} // namespace

void add_addr(const subcommand& uhca) {
    const subcommand command =
        uhca.add("addr", "List the ports with their IP addresses, or find an address's GID");
    auto& chosen = command.runs(print_addresses);
    command.option("ADDRESS", "", chosen.address, "An IP address or an IPoIB hardware address");
    command.option("--node", "NAME", chosen.node,
                   "List only this host, or look the address up as this host would");
    command.flag("--json", chosen.as_json, "Print JSON");
}

} // namespace uhca::tool
