// Fat trees with as much capacity upwards as downwards at each level.
#pragma once

#include "subnet/topology.h"

#include <optional>

namespace uhca::subnet {

struct fat_tree_shape {
    std::uint64_t hosts = 0;
    std::optional<std::uint64_t> levels; // 2 or 3; by default 2 while 36 ports are enough for that
    std::optional<std::uint64_t> radix;  // each switch's ports; by default the fewest that do
};

// Hosts come first: node0, node1 and so on. Throws std::invalid_argument with a text for the user.
[[nodiscard]] topology make_fat_tree(const fat_tree_shape& shape);

} // namespace uhca::subnet
