// A host's name becomes its folder, and its node description.
#pragma once

#include <algorithm>
#include <string_view>

namespace uhca::driver {

inline constexpr std::size_t longest_host_name = 63;

[[nodiscard]] inline bool is_host_name(std::string_view name) {
    const auto is_unfit = [](unsigned char c) { return c == '/' || c < ' ' || c == 0x7f; };
    return !name.empty() && name.size() <= longest_host_name && name.front() != '.' &&
           std::ranges::none_of(name, is_unfit);
}

} // namespace uhca::driver
