// What each command does. Failures are exceptions whose text is fit to show.
#pragma once

#include "environment.h"
#include "fabric/layout_requests.h"
#include "launch.h"

#include <optional>

namespace uhca::tool {

// Where and how a program joins a fabric.
struct placement {
    fabric::host_request host;
    provider driver;
    fabric::layout layout{};
};

// The host that --node names, or else the caller's.
[[nodiscard]] fabric::host_request named_host(const std::optional<std::string>& name);

[[noreturn]] void run(const placement& place, command_line command);
[[noreturn]] void run_private(const placement& place, command_line command);
// `words` begins with the word "bench".
[[noreturn]] void bench(command_line words);
void up(const fabric::layout& layout, const std::optional<fabric::host_request>& host);
void down();
void print_status(bool as_json);
void print_environment(const placement& place);

} // namespace uhca::tool
