// What `uhca cable` and the daemon's "cables" service say to each other.
#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace uhca::fabric::cable {

using key = std::array<std::uint8_t, 32>;

// After the verb comes the cable's name, which is its address as the user wrote it. `listen` and
// `connect` go on with the key, and then with each sockaddr_storage that the name stands for.
enum class verb : std::uint8_t {
    listen,  // answers with the name, in which a port of 0 has been replaced
    connect, // answers with nothing
    await,   // the first attempt to connect; answers with why it has failed, if it has
    remove,
};

// One line of `uhca status`.
struct cable_status {
    std::string name;
    bool listens = false;
    std::string peer{};
    std::string port{};    // NODE:PORT; empty for a listener itself
    std::string state{};   // "listening", "down", "init" or "active"
    std::string trouble{}; // why it is down
};

} // namespace uhca::fabric::cable
