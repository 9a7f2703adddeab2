// The stream socket between the two ends, beside the RDMA connection.
#pragma once

#include "os/file.h"

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

namespace uhca::bench {

inline constexpr const char* peer_vanished = "the peer went away before the end of the run";

class channel {
public:
    using limit = std::optional<std::chrono::seconds>;

    explicit channel(os::unique_fd socket) : _socket(std::move(socket)) {}

    // Sends `ours`, and returns as many bytes from the peer. Both ends write first, so it is also
    // a barrier. Throws peer_error.
    std::string exchange(std::string_view ours, limit patience);

    // Whether the peer has sent something that was not read yet, or has gone.
    [[nodiscard]] bool has_news() const;
    [[nodiscard]] bool is_closed() const;
    // Returns early when has_news().
    [[nodiscard]] bool await_news(limit patience) const;

private:
    os::unique_fd _socket;
};

[[nodiscard]] os::unique_fd listen_on(std::uint16_t port);
// The port closes as soon as its one client has come.
[[nodiscard]] channel accept_client(os::unique_fd listener);
[[nodiscard]] channel connect_to(const std::string& host, std::uint16_t port,
                                 std::chrono::seconds patience);

} // namespace uhca::bench
