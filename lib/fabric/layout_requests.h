// The client's side of --topology, --sm and --node.
#pragma once

#include "fabric/control.h"
#include "fabric/words.h"

namespace uhca::fabric {

inline constexpr const char* layout_service_name = "layout";

enum class layout_request : std::uint8_t { arrange, identify };

// Absent fields accept an existing fabric as it is, and give a new one the default.
struct layout {
    std::optional<std::string> topology; // as subnet::format_topology() writes it
    std::optional<bool> has_manager;
};

// Lays out a fabric that has no nodes yet. EEXIST if it has, and differs.
inline void arrange(control_connection& daemon, const layout& wanted) {
    if (wanted.topology || wanted.has_manager) {
        daemon.ask(layout_service_name, words_of(layout_request::arrange, wanted.has_manager,
                                                 wanted.topology.value_or("")));
    }
}

// The name to use for that host from now on. On a topology, ENOENT unless it is one of its hosts.
[[nodiscard]] inline std::string identify(control_connection& daemon, const host_request& host) {
    return daemon
        .ask(layout_service_name, words_of(layout_request::identify, host.name, host.is_default))
        .text;
}

} // namespace uhca::fabric
