// uhca controller

#include "commands.h"
#include "fabric/controller_requests.h"
#include "fabric/folder_life.h"
#include "fabric/layout_requests.h"
#include "subcommand.h"
#include "subnet/line_scanner.h"
#include "text.h"

#include <fmt/core.h>

namespace uhca::tool {
namespace {

using fabric::controller_request;
using fabric::words_of;

struct controller_options {
    std::optional<std::string> node;
    std::optional<std::string> description;
    std::optional<std::uint64_t> guid;
    std::optional<std::uint64_t> io_class;
    std::optional<std::uint64_t> io_subclass;
    std::optional<std::uint64_t> protocol;
    std::vector<std::string> services;
    std::uint64_t slot = 0;
};

std::string ask(const controller_options& chosen, controller_request kind,
                const std::string& words = {}) {
    std::string answer;
    fabric::ask(inherited_folder(), [&](const std::filesystem::path&,
                                        fabric::control_connection& daemon) {
        const std::string host = fabric::identify(daemon, named_host(chosen.node));
        if (kind == controller_request::add) {
            daemon.ensure_host({host});
        }
        answer = daemon.ask(fabric::controllers_service_name, words_of(kind, host) + words).text;
    });
    return answer;
}

subnet::io_service service_in(const std::string& word) {
    subnet::line_scanner in{word};
    const auto name = in.up_to('=');
    const auto id = in.number();
    if (!name || name->empty() || !id || !in.rest().empty()) {
        throw usage_error{fmt::format(
            "'{}' is not a service's name and id, such as SRP.T10:0002c90200000004=0x1234", word)};
    }
    return {std::string{*name}, *id};
}

void take_code(std::uint16_t& code, std::optional<std::uint64_t> given, const char* option) {
    if (given > UINT16_MAX) {
        throw usage_error{fmt::format("{} is at most 0xffff", option)};
    }
    code = static_cast<std::uint16_t>(given.value_or(code));
}

void print_controllers(const std::string& answer) {
    for (fabric::word_reader words{answer}; !words.at_end();) {
        const auto slot = words.value<std::uint64_t>();
        const subnet::io_controller each = fabric::take_controller(words);
        print(fmt::format("slot {}: GUID {:#018x}, class {:#06x}, {}\n", slot, each.profile.guid,
                          each.profile.io_class, printable(each.description)));
        for (const subnet::io_service& service : each.services) {
            print(fmt::format("  service {:#018x}: {}\n", service.id, printable(service.name)));
        }
    }
}

void declare_controller(const controller_options& chosen) {
    subnet::io_controller controller{{chosen.guid.value_or(0)}, chosen.description.value_or("")};
    take_code(controller.profile.io_class, chosen.io_class, "--class");
    take_code(controller.profile.io_subclass, chosen.io_subclass, "--subclass");
    take_code(controller.profile.protocol, chosen.protocol, "--protocol");
    std::ranges::transform(chosen.services, std::back_inserter(controller.services), service_in);
    print_controllers(ask(chosen, controller_request::add, fabric::controller_words(controller)));
}

void remove_controller(const controller_options& chosen) {
    ask(chosen, controller_request::remove, words_of(chosen.slot));
}

void list_controllers(const controller_options& chosen) {
    print_controllers(ask(chosen, controller_request::list));
}

controller_options& on_a_host(const subcommand& command,
                              void (*action)(const controller_options&)) {
    controller_options& chosen = command.runs(action);
    command.option("--node", "NAME", chosen.node, "The host (default: $UHCA_NODE, or the first)");
    return chosen;
}

} // namespace

void add_controller(const subcommand& uhca) {
    const subcommand all = uhca.add("controller", "Declare the I/O controllers of a host");

    const subcommand adding = all.add("add", "Add one; by default an SRP target with one service");
    controller_options& added = on_a_host(adding, declare_controller);
    adding.option("SERVICE", "NAME=ID", added.services, "Its service entries");
    adding.option("--description", "TEXT", added.description, "Its ID string");
    adding.option("--guid", "GUID", added.guid, "Its GUID (default: made from the host's)");
    adding.option("--class", "CODE", added.io_class, "Its I/O class (default: 0x0100)");
    adding.option("--subclass", "CODE", added.io_subclass, "Its I/O subclass (default: 0x609e)");
    adding.option("--protocol", "CODE", added.protocol, "Its protocol (default: 0x0108)");

    const subcommand removing = all.add("remove", "Remove one");
    removing.option("SLOT", "", on_a_host(removing, remove_controller).slot, "As 'list' shows it");

    on_a_host(all.add("list", "List them"), list_controllers);
}

} // namespace uhca::tool
