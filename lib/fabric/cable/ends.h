// The two ways in which a cable comes about. Once it runs, they are alike.
#pragma once

#include "fabric/cable/plug.h"

namespace uhca::fabric::cable {

// Gives each peer that has the key a switch port, and the same one when it returns.
class listener {
public:
    listener(surroundings& around, const key& secret, const sockaddr_storage& address);

    [[nodiscard]] std::uint16_t port() const { return _socket.port(); }
    [[nodiscard]] std::vector<cable_status> status() const;

private:
    using candidate = std::list<std::unique_ptr<session>>::iterator;
    struct guest {
        explicit guest(surroundings& around) : end(around, [] {}) {}

        hello greeting;
        plug end;
    };

    void accept(tcp_stream socket);
    void admit(candidate greeted, const hello& peer);
    void refuse(candidate failed, const std::string& cause);

    surroundings& _around;
    tls_context _tls;
    std::list<std::unique_ptr<session>> _candidates; // oldest first
    std::list<guest> _guests;
    tcp_listener _socket;
};

// Tries each of its addresses in turn, for as long as it is not connected.
class connector {
public:
    connector(surroundings& around, const key& secret, std::string name,
              std::vector<sockaddr_storage> addresses, std::uint32_t number);

    [[nodiscard]] const plug& end() const { return _end; }
    // Empty while it is connected, and until it has tried every address.
    [[nodiscard]] const std::optional<session_end>& failure() const { return _failure; }
    [[nodiscard]] std::vector<cable_status> status() const;

private:
    void attempt();
    void fail(const session_end& why);
    void attempt_later();

    surroundings& _around;
    tls_context _tls;
    std::string _name;
    std::vector<sockaddr_storage> _addresses;
    hello _greeting;
    std::size_t _attempts = 0;
    std::chrono::milliseconds _delay{};
    std::chrono::steady_clock::time_point _last_attempt;
    std::optional<session_end> _failure;
    std::unique_ptr<session> _candidate;
    os::event_loop::wait _next_attempt;
    plug _end;
};

} // namespace uhca::fabric::cable
