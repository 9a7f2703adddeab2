// The environment variables that put a program on a fabric.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace uhca::tool {

enum class provider { uhca, stock };

inline constexpr const char* default_host = "node0";

struct variable {
    const char* name;
    std::string value; // empty: to be unset
};
using variables = std::vector<variable>;

// The lib/uhca beside this program's bin.
[[nodiscard]] std::filesystem::path installed_libraries();

// What the caller's environment names, or else the defaults.
[[nodiscard]] std::filesystem::path inherited_folder();
[[nodiscard]] std::string inherited_host();
[[nodiscard]] provider inherited_provider();

// Those that load our libraries. They keep what the caller has in them, and applying them twice
// changes nothing.
[[nodiscard]] variables loader_variables(provider chosen);

} // namespace uhca::tool
