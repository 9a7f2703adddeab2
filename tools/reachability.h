#pragma once

#include <optional>
#include <string>

namespace uhca::tool {

// Why the loader will not put the preload into a program, named as for execvp. Empty if it will, or
// if there is no telling.
[[nodiscard]] std::optional<std::string> why_unreachable(const std::string& program);

} // namespace uhca::tool
