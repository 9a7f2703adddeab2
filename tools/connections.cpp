// uhca connections

#include "fabric/words.h"
#include "subcommand.h"
#include "text.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

namespace uhca::tool {
namespace {

using json = nlohmann::ordered_json;

struct connections_options {
    bool as_json = false;
};

struct endpoint {
    std::string node;
    std::string space;
    std::string state;
    std::string local;
    std::string remote;
    std::uint32_t qpn;
    std::uint32_t remote_qpn;
};

std::string table_of(const std::vector<endpoint>& all) {
    std::size_t name_width = std::string_view{"NODE"}.size();
    std::size_t address_width = std::string_view{"REMOTE"}.size();
    for (const endpoint& each : all) {
        name_width = std::max(name_width, each.node.size());
        address_width = std::max({address_width, each.local.size(), each.remote.size()});
    }
    const auto row = [&](const auto&... cells) {
        return fmt::format("{2:<{0}}  {3:<5}  {4:<13}  {5:<{1}}  {6:<{1}}  {7:<8}  {8}\n",
                           name_width, address_width, cells...);
    };
    const auto address = [](const std::string& text) { return text.empty() ? "-" : text; };
    const auto number = [](std::uint32_t qpn) {
        return qpn == 0 ? "-" : fmt::format("{:#08x}", qpn);
    };
    std::string table = row("NODE", "SPACE", "STATE", "LOCAL", "REMOTE", "QPN", "REMOTE-QPN");
    for (const endpoint& each : all) {
        table += row(printable(each.node), each.space, each.state, address(each.local),
                     address(each.remote), number(each.qpn), number(each.remote_qpn));
    }
    return table;
}

std::string json_of(const std::vector<endpoint>& all) {
    json list = json::array();
    for (const endpoint& each : all) {
        list.push_back({{"node", each.node},
                        {"space", each.space},
                        {"state", each.state},
                        {"local", each.local},
                        {"remote", each.remote},
                        {"qpn", each.qpn},
                        {"remote_qpn", each.remote_qpn}});
    }
    return list.dump(2, ' ', false, json::error_handler_t::replace) + "\n";
}

void print_connections(const connections_options& chosen) {
    const std::string answer = ask_service("connections", {});
    std::vector<endpoint> all;
    for (fabric::word_reader words{answer}; !words.at_end();) {
        all.push_back({words.text(), words.text(), words.text(), words.text(), words.text(),
                       words.value<std::uint32_t>(), words.value<std::uint32_t>()});
    }
    print(chosen.as_json ? json_of(all) : table_of(all));
}

} // namespace

void add_connections(const subcommand& uhca) {
    const subcommand command =
        uhca.add("connections", "Show librdmacm's listeners and connections");
    auto& chosen = command.runs(print_connections);
    command.flag("--json", chosen.as_json, "Print JSON");
}

} // namespace uhca::tool
