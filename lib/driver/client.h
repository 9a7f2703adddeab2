// The client's side of the protocol. Every failure is a std::system_error: EPIPE when the daemon
// has gone, and otherwise the daemon's own errno value and cause.
#pragma once

#include "driver/protocol.h"

namespace uhca::driver {

template <typename Reply>
struct answer {
    Reply reply;
    std::vector<std::byte> tail;
    os::unique_fd file;
};

[[nodiscard]] os::unique_fd open_fabric_folder(const char* path);

// Connects and says hello.
[[nodiscard]] os::unique_fd connect_to_daemon(int folder);

// Returns the reply, without its errno value.
[[nodiscard]] os::message exchange(int socket, std::span<const std::byte> request,
                                   std::span<const int> fds);

template <typename Request>
answer<typename Request::reply> call(int socket, const Request& request,
                                     std::span<const std::byte> tail = {},
                                     std::span<const int> fds = {}) {
    std::vector<std::byte> bytes;
    append(bytes, Request::kind);
    append(bytes, request);
    append_bytes(bytes, tail);
    os::message received = exchange(socket, bytes, fds);
    reader in{received.bytes};
    const auto reply = in.take<typename Request::reply>();
    return {reply,
            {in.rest().begin(), in.rest().end()},
            received.fds.empty() ? os::unique_fd{} : std::move(received.fds.front())};
}

} // namespace uhca::driver
