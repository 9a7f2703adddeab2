// Faults as `uhca fault` and the C API ask the daemon for them. The daemon checks every value.
#pragma once

#include "fabric/control.h"

#include <array>
#include <chrono>
#include <vector>

namespace uhca::fabric {

enum class fault_kind : std::uint8_t {
    drop,
    duplicate,
    corrupt,
    delay,
    rate,
    fail,
    overrun,
    fatal
};
inline constexpr std::array fault_kind_names{"drop", "duplicate", "corrupt", "delay",
                                             "rate", "fail",      "overrun", "fatal"};

enum class traffic_kind : std::uint8_t { all, data, management };

struct fault_settings {
    fault_kind kind;

    // On a link.
    traffic_kind traffic;
    double share;
    std::uint64_t seed;
    std::chrono::duration<double> delay;
    double bits_per_second;

    // On a host. Without a number it concerns all QPs or CQs.
    std::optional<std::uint64_t> qpn;
    std::optional<std::uint64_t> cqn;
    std::uint64_t nth;
    std::uint32_t status; // an ibv_wc_status
};

enum class fault_id : std::uint64_t {};

struct fault_report {
    fault_id id;
    fault_kind kind;
    std::string target;
    std::string effect;
    std::uint64_t hits; // packets, requests or CQs
};

enum class fault_verb : std::uint8_t { add, list, clear };

// `target` is NODE, or for a link also NODE:PORT.
[[nodiscard]] fault_id add_fault(control_connection& daemon, const std::string& target,
                                 const fault_settings& settings);

// Without an id, these two take all faults.
[[nodiscard]] std::vector<fault_report> list_faults(control_connection& daemon,
                                                    std::optional<fault_id> id);
void clear_faults(control_connection& daemon, std::optional<fault_id> id);

} // namespace uhca::fabric
