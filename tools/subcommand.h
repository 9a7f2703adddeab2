// Declares a subcommand's options and action, so that only subcommand.cpp and main.cpp compile
// CLI11. events.cpp is an example.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace CLI {
class App; // NOLINT(readability-identifier-naming)
}

namespace uhca::tool {

// From an action: ends with status 2 and a pointer to --help.
struct usage_error : std::runtime_error {
    using std::runtime_error::runtime_error;
};

class subcommand {
public:
    explicit subcommand(CLI::App& app) : _app(&app) {}

    [[nodiscard]] subcommand add(const char* name, const char* help) const;

    // The action runs once the whole command line is parsed, if this is its innermost subcommand.
    // Returns the object that it will get, for the options to fill.
    template <typename Options>
    [[nodiscard]] Options& runs(void (*action)(const Options&)) const {
        const auto options = std::make_shared<Options>();
        runs([options, action] { action(*options); });
        return *options;
    }
    void runs(std::function<void()> action) const;

    void flag(const char* names, bool& given, const char* help) const;

    // `names` is as in "-w,--write", or a word in capitals for a positional argument. A value is a
    // std::string, std::uint64_t or double; a std::optional of one, if it need not be given; or a
    // std::vector<std::string>.
    template <typename Value>
    void option(const char* names, const char* value_name, Value& value, const char* help) const;

    void choice(const char* names, const std::vector<std::string>& choices,
                std::optional<std::string>& chosen, const char* help) const;

    void footer(const char* text) const;

private:
    CLI::App* _app;
};

// One request to a service of the running fabric; see fabric/service.h.
[[nodiscard]] std::string ask_service(const std::string& name, const std::string& words);

// Each is in a file of its name, and has a line in subcommands.cpp.
void add_addr(const subcommand& uhca);
void add_cable(const subcommand& uhca);
void add_capture(const subcommand& uhca);
void add_connections(const subcommand& uhca);
void add_controller(const subcommand& uhca);
void add_doctor(const subcommand& uhca);
void add_events(const subcommand& uhca);
void add_fat_tree(const subcommand& uhca);
void add_fault(const subcommand& uhca);
void add_ipoib(const subcommand& uhca);
void add_link(const subcommand& uhca);
void add_packets(const subcommand& uhca);

void add_subcommands(const subcommand& uhca);

} // namespace uhca::tool
