// The format that ibnetdiscover prints and ibsim reads. See docs/topologies.md.
#pragma once

#include "subnet/topology.h"

#include <filesystem>
#include <optional>
#include <stdexcept>
#include <string_view>

namespace uhca::subnet {

inline constexpr std::size_t max_topology_bytes = std::size_t{64} << 20; // with what it includes
inline constexpr std::size_t max_topology_nodes = ib::first_multicast_lid - 1;
inline constexpr std::size_t max_topology_switches = 4096;
inline constexpr std::size_t max_topology_ports = 250'000;

// A sentence that states the limits, if a topology of this size is past one.
[[nodiscard]] std::optional<std::string> limit_passed_by(std::size_t nodes, std::size_t switches,
                                                         std::size_t ports);

// "FILE:LINE: cause", or "FILE: cause".
struct topology_error : std::runtime_error {
    using std::runtime_error::runtime_error;
};

[[nodiscard]] topology read_topology(const std::filesystem::path& file);

// `bytes` are as in a file, but may include no other. `name` is for the errors.
[[nodiscard]] topology parse_topology(std::string bytes, const std::string& name);

// Parsing this gives an equal topology, if the cables are sorted and begin at their lower plug.
[[nodiscard]] std::string format_topology(const topology& subnet);

} // namespace uhca::subnet
