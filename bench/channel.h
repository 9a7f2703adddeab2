// The line on which the two ends talk, beside the connections that they measure.
#pragma once

#include "os/file.h"

#include <chrono>
#include <memory>
#include <netinet/in.h>
#include <optional>
#include <string>
#include <string_view>

namespace uhca::bench {

inline constexpr const char* peer_vanished = "the peer went away before the end of the run";

// A script may start both ends at once.
inline constexpr std::chrono::seconds server_start_allowance{2};

// What a channel runs on: a stream socket, or with -R an RC connection.
class carrier {
public:
    carrier() = default;
    carrier(const carrier&) = delete;
    carrier& operator=(const carrier&) = delete;
    virtual ~carrier() = default;

    // Both throw peer_error. Once there is news, `receive` gives 1 to `most` bytes.
    virtual void send(std::string_view message) = 0;
    virtual std::string receive(std::size_t most) = 0;

    [[nodiscard]] virtual bool is_closed() = 0;
    // False if the time has passed, or a signal has come, without a message or the peer's going.
    [[nodiscard]] virtual bool await_news(std::chrono::milliseconds time) = 0;
    [[nodiscard]] virtual bool is_rdma() const = 0;
};

class channel {
public:
    using limit = std::optional<std::chrono::seconds>;

    explicit channel(os::unique_fd socket);
    // With `speaks_second` it sends only when it has heard the peer, until speak_freely().
    channel(std::unique_ptr<carrier> way, bool speaks_second)
        : _way(std::move(way)), _speaks_second(speaks_second) {}

    // Sends `ours`, and returns as many bytes from the peer, so it is also a barrier. Throws
    // peer_error.
    std::string exchange(std::string_view ours, limit patience);
    void speak_freely() { _speaks_second = false; }

    [[nodiscard]] bool is_rdma() const { return _way->is_rdma(); }
    // Whether the peer has sent something that was not read yet, or has gone.
    [[nodiscard]] bool has_news() const { return _way->await_news({}); }
    [[nodiscard]] bool is_closed() const { return _way->is_closed(); }
    // Returns early when has_news().
    [[nodiscard]] bool await_news(limit patience) const;

private:
    std::unique_ptr<carrier> _way;
    bool _speaks_second = false;
};

[[nodiscard]] sockaddr_in address_of(const std::string& host, std::uint16_t port);

[[nodiscard]] os::unique_fd listen_on(std::uint16_t port);
// The port closes as soon as its one client has come.
[[nodiscard]] channel accept_client(os::unique_fd listener);
[[nodiscard]] channel connect_to(const std::string& host, std::uint16_t port,
                                 std::chrono::seconds patience);

} // namespace uhca::bench
