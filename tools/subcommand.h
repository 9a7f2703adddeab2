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

namespace CLI { // NOLINT(readability-identifier-naming)
class App;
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

// The list in subcommands.cpp.
void add_subcommands(const subcommand& uhca);

} // namespace uhca::tool
