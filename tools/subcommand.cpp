#include "subcommand.h"

#include "environment.h"
#include "fabric/folder_life.h"

#include <CLI/CLI.hpp>
#include <fmt/format.h>

namespace uhca::tool {

subcommand subcommand::add(const char* name, const char* help) const {
    if (_app->get_require_subcommand_max() == 0) { // it has no action of its own
        _app->require_subcommand(1);
    }
    return subcommand{*_app->add_subcommand(name, help)};
}

void subcommand::runs(std::function<void()> action) const {
    _app->require_subcommand(0, 1);
    _app->callback([app = _app, action = std::move(action)] {
        if (app->get_subcommands().empty()) {
            action();
        }
    });
}

void subcommand::flag(const char* names, bool& given, const char* help) const {
    _app->add_flag(names, given, help);
}

template <typename Value>
void subcommand::option(const char* names, const char* value_name, Value& value,
                        const char* help) const {
    CLI::Option* added = nullptr;
    if constexpr (requires { value.has_value(); }) {
        using given = Value::value_type;
        added = _app->add_option_function<given>(
            names, [&value](const given& word) { value = word; }, help);
    } else {
        added = _app->add_option(names, value, help);
        added->required(!std::is_same_v<Value, std::vector<std::string>>);
    }
    added->type_name(value_name);
    if constexpr (std::is_same_v<Value, std::uint64_t> ||
                  std::is_same_v<Value, std::optional<std::uint64_t>>) {
        added->check([](const std::string& word) { // CLI11 would let it wrap
            return word.starts_with('-') ? word + " is negative" : std::string{};
        });
    }
}

template void subcommand::option(const char*, const char*, std::string&, const char*) const;
template void subcommand::option(const char*, const char*, std::uint64_t&, const char*) const;
template void subcommand::option(const char*, const char*, double&, const char*) const;
template void subcommand::option(const char*, const char*, std::optional<std::string>&,
                                 const char*) const;
template void subcommand::option(const char*, const char*, std::optional<std::uint64_t>&,
                                 const char*) const;
template void subcommand::option(const char*, const char*, std::optional<double>&,
                                 const char*) const;
template void subcommand::option(const char*, const char*, std::vector<std::string>&,
                                 const char*) const;

void subcommand::choice(const char* names, const std::vector<std::string>& choices,
                        std::optional<std::string>& chosen, const char* help) const {
    _app->add_option(names, chosen, help)
        ->check(CLI::IsMember(choices).description(""))
        ->type_name(fmt::format("{}", fmt::join(choices, "|")));
}

void subcommand::footer(const char* text) const {
    _app->footer(text);
}

std::string ask_service(const std::string& name, const std::string& words) {
    std::string answer;
    fabric::ask(inherited_folder(),
                [&](const std::filesystem::path&, fabric::control_connection& daemon) {
                    answer = daemon.ask(name, words).text;
                });
    return answer;
}

} // namespace uhca::tool
