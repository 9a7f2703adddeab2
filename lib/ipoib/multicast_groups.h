// The groups of a link that is up, other than its broadcast group.
#pragma once

#include "ipoib/daemon_session.h"
#include "ipoib/datagram_port.h"

#include <set>

namespace uhca::ipoib {

// Doubles from one failed join to the next.
class retry_delay {
public:
    std::chrono::milliseconds next() {
        return std::exchange(_delay, std::min(2 * _delay, std::chrono::milliseconds{16'000}));
    }

private:
    std::chrono::milliseconds _delay{250};
};

// A full member's request for a group that exists.
[[nodiscard]] daemon_session::member_query membership_of(const ib::gid& group, std::uint16_t pkey);

class multicast_groups {
public:
    multicast_groups(os::event_loop& loop, datagram_port& port, daemon_session& daemon,
                     std::uint16_t pkey)
        : _loop(loop), _port(port), _daemon(daemon), _pkey(pkey) {}

    // To these, and no others.
    void listen_to(const std::set<ip_address>& addresses);
    void send(const ip_address& address, const frame& outgoing);

private:
    // The bytes of an MGID, which can be ordered.
    using key = std::array<std::uint8_t, sizeof(ib::gid)>;

    struct group {
        bool is_listened_to = false;
        bool was_used = false; // since `expiry` was set
        daemon_session::ticket membership;
        std::optional<ib::sa::member_record> record;
        address_handle way;
        std::shared_ptr<void> attachment;
        backlog waiting;
        retry_delay delay;
        os::event_loop::wait retry;
        os::event_loop::wait expiry;
    };

    [[nodiscard]] key key_of(const ip_address& address) const;
    void join(const key& id, group& wanted);
    void settle(const key& id, group& asked, const fabric::ipoib_outcome& outcome);
    void attach(group& joined);
    void expire_when_idle(const key& id, group& unheard);

    os::event_loop& _loop;
    datagram_port& _port;
    daemon_session& _daemon;
    std::uint16_t _pkey;
    std::map<key, group> _groups;
};

} // namespace uhca::ipoib
