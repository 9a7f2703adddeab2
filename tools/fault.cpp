// uhca fault

#include "environment.h"
#include "fabric/faults/request.h"
#include "fabric/folder_life.h"
#include "hw/statuses.h"
#include "subcommand.h"
#include "text.h"

#include <charconv>
#include <fmt/format.h>
#include <map>
#include <nlohmann/json.hpp>

namespace uhca::tool {
namespace {

using json = nlohmann::ordered_json;
using fabric::control_connection;
using fabric::fault_id;
using fabric::fault_kind;

struct add_options {
    fault_kind kind{};
    std::string target;
    std::optional<std::string> share;
    std::optional<std::uint64_t> seed;
    std::optional<std::string> only;
    std::string time = "0s";
    std::string limit = "0";
    std::optional<std::uint64_t> qpn;
    std::optional<std::uint64_t> nth;
    std::optional<std::string> status;
};

struct list_options {
    bool as_json = false;
};

struct clear_options {
    std::optional<std::uint64_t> id;
};

template <typename Action>
void with_daemon(Action action) {
    fabric::ask(inherited_folder(),
                [&](const std::filesystem::path&, control_connection& daemon) { action(daemon); });
}

// A number with one of these units after it.
double quantity(std::string_view text, const std::map<std::string_view, double>& units,
                std::string_view expected) {
    double number = 0;
    const auto [rest, error] = std::from_chars(text.begin(), text.end(), number);
    const auto unit = units.find({rest, text.end()});
    if (error != std::errc{} || unit == units.end()) {
        throw usage_error{fmt::format("'{}' is not {}", text, expected)};
    }
    return number * unit->second;
}

std::uint32_t status_named(std::string_view name) {
    constexpr std::string_view prefix = "IBV_WC_";
    const auto* found = std::ranges::find(hw::error_statuses,
                                          name.substr(name.starts_with(prefix) ? prefix.size() : 0),
                                          &hw::error_status::name);
    if (found == hw::error_statuses.end()) {
        std::vector<std::string_view> names;
        std::ranges::transform(hw::error_statuses, std::back_inserter(names),
                               &hw::error_status::name);
        throw usage_error{
            fmt::format("'{}' is none of the statuses {}", name, fmt::join(names, ", "))};
    }
    return found->status;
}

fabric::fault_settings settings_of(const add_options& chosen) {
    using enum fabric::traffic_kind;
    const fabric::traffic_kind only = chosen.only == "data" ? data : management;
    return {.kind = chosen.kind,
            .traffic = chosen.only ? only : all,
            .share = quantity(chosen.share.value_or("1"), {{"", 1}, {"%", 0.01}},
                              "a share such as 5% or 0.05"),
            .seed = chosen.seed.value_or(0),
            .delay = std::chrono::duration<double>{quantity(chosen.time,
                                                            {{"us", 1e-6}, {"ms", 1e-3}, {"s", 1}},
                                                            "a time such as 50us, 2ms or 1s")},
            .bits_per_second = quantity(chosen.limit, {{"", 1}, {"k", 1e3}, {"M", 1e6}, {"G", 1e9}},
                                        "a rate in bit/s such as 500k, 100M or 2.5G"),
            .qpn = chosen.qpn,
            .nth = chosen.nth.value_or(1),
            .status = status_named(chosen.status.value_or("RETRY_EXC_ERR"))};
}

void add(const add_options& chosen) {
    const fabric::fault_settings settings = settings_of(chosen);
    with_daemon([&](control_connection& daemon) {
        const fault_id id = fabric::add_fault(daemon, chosen.target, settings);
        print(fmt::format("{}\n", static_cast<std::uint64_t>(id)));
    });
}

void list(const list_options& chosen) {
    std::vector<fabric::fault_report> faults;
    with_daemon([&](control_connection& daemon) { faults = fabric::list_faults(daemon, {}); });
    json objects = json::array();
    std::string lines;
    for (const fabric::fault_report& each : faults) {
        const auto id = static_cast<std::uint64_t>(each.id);
        objects.push_back(
            {{"id", id},
             {"kind", fabric::fault_kind_names.at(static_cast<std::size_t>(each.kind))},
             {"target", each.target},
             {"effect", each.effect},
             {"hits", each.hits}});
        lines += fmt::format("{}  {}: {}; hits: {}\n", id, printable(each.target), each.effect,
                             each.hits);
    }
    print(chosen.as_json ? objects.dump(2, ' ', false, json::error_handler_t::replace) + "\n"
                         : lines);
}

void clear(const clear_options& chosen) {
    with_daemon([&](control_connection& daemon) {
        fabric::clear_faults(daemon,
                             chosen.id ? std::optional{fault_id{*chosen.id}} : std::nullopt);
    });
}

void add_kind(const subcommand& parent, fault_kind kind, const char* help) {
    const subcommand command =
        parent.add(fabric::fault_kind_names.at(static_cast<std::size_t>(kind)), help);
    auto& chosen = command.runs(add);
    chosen.kind = kind;
    if (kind <= fault_kind::rate) {
        command.option("LINK", "", chosen.target, "NODE:PORT, or NODE for each of its links");
        command.choice("--only", {"data", "management"}, chosen.only, "Spare the other packets");
    } else {
        command.option("NODE", "", chosen.target, "The host");
    }
    if (kind < fault_kind::rate) {
        command.option("--share", "SHARE", chosen.share, "Such as 5% or 0.05 (default: all)");
        command.option("--seed", "N", chosen.seed, "The same seed picks the same packets");
    }
    if (kind == fault_kind::delay) {
        command.option("--time", "TIME", chosen.time, "Such as 50us, 2ms or 1s");
    } else if (kind == fault_kind::rate) {
        command.option("--limit", "RATE", chosen.limit, "In bit/s, such as 500k, 100M or 2.5G");
    } else if (kind == fault_kind::fail) {
        command.option("--qp", "QPN", chosen.qpn, "The QP (default: each, later ones too)");
        command.option("--nth", "N", chosen.nth, "Which request from now on (default: 1)");
        command.option("--status", "STATUS", chosen.status, "Its status (default: RETRY_EXC_ERR)");
    } else if (kind == fault_kind::overrun) {
        command.option("--qp", "QPN", chosen.qpn, "The QP whose CQs overrun (default: all CQs)");
    }
}

} // namespace

void add_fault(const subcommand& uhca) {
    const subcommand command = uhca.add("fault", "Make links, QPs, CQs or HCAs misbehave");
    const subcommand adding = command.add("add", "Add a fault, and print its number");
    add_kind(adding, fault_kind::drop, "Drop packets on a link");
    add_kind(adding, fault_kind::duplicate, "Duplicate packets on a link");
    add_kind(adding, fault_kind::corrupt, "Flip a bit in packets on a link");
    add_kind(adding, fault_kind::delay, "Delay packets on a link");
    add_kind(adding, fault_kind::rate, "Limit a link's rate");
    add_kind(adding, fault_kind::fail, "Fail a QP's Nth send request");
    add_kind(adding, fault_kind::overrun, "Overrun CQs");
    add_kind(adding, fault_kind::fatal, "Give a host's HCA a fatal error, until it is cleared");

    const subcommand listing = command.add("list", "Show the faults, and how often each has hit");
    listing.flag("--json", listing.runs(list).as_json, "Print JSON");

    const subcommand clearing = command.add("clear", "Remove one fault, or all");
    clearing.option("ID", "", clearing.runs(clear).id, "Its number");
}

} // namespace uhca::tool
