// Unicast on a link that is up: from an IP address to a hardware address, and from that to a path.
#pragma once

#include "ipoib/daemon_session.h"
#include "ipoib/datagram_port.h"

namespace uhca::ipoib {

class neighbours {
public:
    struct hooks {
        std::function<void(const ip_address&)> ask_for;
        std::function<void(const frame&)> give_up;
    };

    neighbours(os::event_loop& loop, datagram_port& port, daemon_session& daemon,
               std::uint16_t pkey, hooks link)
        : _loop(loop), _port(port), _daemon(daemon), _pkey(pkey), _link(std::move(link)) {}

    void send(const ip_address& hop, const frame& outgoing);
    // `hop` has said so from this LID. Unless `is_wanted`, that matters only if it is known.
    void learn(const ip_address& hop, const hardware_address& hardware, ib::lid lid,
               bool is_wanted);
    // The subnet has changed. Each is asked for again when it is next used.
    void doubt_paths();

private:
    struct neighbour {
        std::optional<hardware_address> hardware;
        bool is_stale = true; // its next use is to be followed by a question
        unsigned questions = 0;
        os::event_loop::wait timer;

        daemon_session::ticket path_query;
        bool is_path_stale = true;
        address_handle way;
        ib::lid lid{};
        backlog waiting;
    };

    [[nodiscard]] neighbour* find_or_add(const ip_address& hop);
    void ask_for(const ip_address& hop, neighbour& silent);
    void find_path(const ip_address& hop, neighbour& known);
    void forget(const ip_address& hop);

    os::event_loop& _loop;
    datagram_port& _port;
    daemon_session& _daemon;
    std::uint16_t _pkey;
    hooks _link;
    std::map<ip_address, neighbour> _known;
};

} // namespace uhca::ipoib
