// An IPoIB interface in datagram mode (RFC 4391). It is up while its port is active and a member of
// its partition's broadcast group.
#pragma once

#include "ipoib/multicast_groups.h"
#include "ipoib/neighbours.h"
#include "ipoib/tun_interface.h"

namespace uhca::ipoib {

struct link_settings {
    std::string folder;
    std::string host;
    std::string name;
    std::uint8_t port;
    std::uint16_t pkey;
    std::vector<std::string> addresses;
};

class link {
public:
    link(os::event_loop& loop, const link_settings& settings);

private:
    // What lasts as long as the link is up.
    struct membership {
        ib::sa::member_record record;
        address_handle broadcast;
        std::shared_ptr<void> attachment;
        multicast_groups groups;
        neighbours others;
        std::set<ip_address> announced{};
    };

    // link_state.cpp
    void follow_port();
    void join_broadcast(bool creates);
    void go_up(const ib::sa::member_record& group);
    void go_down(const std::string& cause);
    void follow_interface();

    // link_traffic.cpp
    void watch_interface();
    void transmit();
    void route(const frame& outgoing, const ip_header& header);
    void receive();
    void take(const arrival& received);
    void take_discovery(const discovery& message, ib::lid source);
    void ask_for(const ip_address& hop);
    void announce(const ip_address& own);
    void send_to_all(const discovery& message);
    void give_up(const frame& undelivered);

    os::event_loop& _loop;
    std::uint8_t _port_number;
    std::uint16_t _pkey;
    tun_interface _interface;
    daemon_session _daemon;
    datagram_port _port;
    coalescer _incoming;

    std::optional<port_state> _state;
    std::string _cause_of_down;
    daemon_session::ticket _broadcast_join;
    retry_delay _delay;
    std::unique_ptr<membership> _up;

    os::event_loop::wait _next_join;
    os::event_loop::wait _on_port_event;
    os::event_loop::wait _on_completion;
    os::event_loop::wait _on_packet;
    os::event_loop::wait _next_batch;
    os::event_loop::wait _next_look_at_groups;
};

} // namespace uhca::ipoib
