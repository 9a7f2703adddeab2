// Unix sockets that keep message boundaries and carry file descriptors.
#pragma once

#include "os/file.h"

#include <cstddef>
#include <span>
#include <vector>

namespace uhca::os {

inline constexpr std::size_t max_message_bytes = 4096;
inline constexpr std::size_t max_message_fds = 4;

struct message {
    std::vector<std::byte> bytes;
    std::vector<unique_fd> fds;
    bool lost_fds = false; // the receiver's descriptor table was full
};

// Both take the socket's folder as a descriptor, so that its path may be of any length.
[[nodiscard]] unique_fd listen_in(int folder, const char* name);
[[nodiscard]] unique_fd connect_in(int folder, const char* name);

[[nodiscard]] bool peer_is_same_user(int socket);

// These return 0 or an errno value, and restart after signals. A closed peer gives EPIPE.
[[nodiscard]] int send_message(int socket, std::span<const std::byte> bytes,
                               std::span<const int> fds = {}) noexcept;
[[nodiscard]] int receive_message(int socket, message& received, int flags = 0);

} // namespace uhca::os
