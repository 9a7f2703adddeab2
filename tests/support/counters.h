// A port's counters, as sysfs shows them.
#pragma once

#include <cstdint>
#include <string>

namespace uhca::test {

// `name` is a file's in counters/. An empty `host` is the caller's. Throws if it cannot be read.
[[nodiscard]] std::uint64_t port_counter(const std::string& name, int port = 1,
                                         const std::string& host = {});

// Headers included.
struct port_traffic {
    std::uint64_t sent_bytes;
    std::uint64_t received_bytes;

    [[nodiscard]] port_traffic operator-(port_traffic earlier) const {
        return {sent_bytes - earlier.sent_bytes, received_bytes - earlier.received_bytes};
    }
};

// Of all ports of a host together.
[[nodiscard]] port_traffic traffic_of(const std::string& host = {});

} // namespace uhca::test
