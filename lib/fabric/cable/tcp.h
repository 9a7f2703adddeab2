// TCP sockets on the daemon's event loop. Destroying one ends its waits, also from inside an
// action.
#pragma once

#include "os/event_loop.h"

#include <string>
#include <sys/socket.h>
#include <system_error>

namespace uhca::fabric::cable {

// Non-blocking, and without Nagle's delay.
class tcp_stream {
public:
    struct state;

    explicit tcp_stream(std::shared_ptr<state> accepted) : _state(std::move(accepted)) {}
    // Starts to connect. A failure shows at the first read or write.
    tcp_stream(os::event_loop& loop, const sockaddr_storage& peer);

    [[nodiscard]] int descriptor() const;
    // The IP address alone.
    [[nodiscard]] const std::string& peer() const;

    // Each acts once, also if the socket is broken. While a wait lasts, another like it is ignored.
    void when_readable(os::event_loop::action act);
    void when_writable(os::event_loop::action act);

private:
    std::shared_ptr<state> _state;
};

class tcp_listener {
public:
    struct state;

    // Throws std::system_error.
    tcp_listener(os::event_loop& loop, const sockaddr_storage& address,
                 std::function<void(tcp_stream)> on_connection);

    [[nodiscard]] std::uint16_t port() const;

private:
    std::shared_ptr<state> _state;
};

} // namespace uhca::fabric::cable
