// The kernel's side of the link: a TUN device, and what is configured on it.
#pragma once

#include "ipoib/offload.h"
#include "os/event_loop.h"
#include "os/owner.h"

#include <map>
#include <netlink/socket.h>
#include <set>

namespace uhca::ipoib {

// Failures are exceptions with a text for the user. The interface goes with this object.
class tun_interface {
public:
    // It starts down, and without a carrier.
    explicit tun_interface(const std::string& name);

    [[nodiscard]] const std::string& name() const { return _name; }
    [[nodiscard]] int index() const { return _index; }
    [[nodiscard]] int fd() const { return _device.get(); }

    // `address` is as in "10.0.0.1/24".
    void add_address(const std::string& address);
    // From now on `on_change` is called when addresses() or next_hop() may have another answer.
    void bring_up(os::event_loop& loop, const ip_address& link_local,
                  std::function<void()> on_change);
    void set_alias(const std::string& text);
    // A smaller MTU that the user sets stays.
    void set_largest_mtu(unsigned mtu);
    void set_carrier(bool is_present);

    // Empty if none waits. Valid until the next call.
    [[nodiscard]] const_bytes read(offload_header& offload);
    void write(std::span<const iovec> offload_and_packet);

    // None while the interface is down.
    [[nodiscard]] const std::set<ip_address>& addresses() const { return _addresses; }
    // The multicast groups that the kernel listens to.
    [[nodiscard]] std::set<ip_address> groups() const;
    // A gateway, or the destination itself. Empty for a broadcast.
    [[nodiscard]] std::optional<ip_address> next_hop(const ip_address& destination);

private:
    using route_socket = os::owner<nl_sock, nl_socket_free>;

    [[nodiscard]] int try_adding(const std::string& address);
    void refresh();
    [[nodiscard]] std::optional<ip_address> ask_for_next_hop(const ip_address& destination);

    std::string _name;
    os::unique_fd _device;
    int _index = 0;
    route_socket _requests;
    route_socket _changes;
    os::event_loop::wait _on_change;
    ip_address _link_local{};
    unsigned _largest_mtu = 0;
    bool _is_up = false;
    std::set<ip_address> _addresses;
    std::map<ip_address, std::optional<ip_address>> _next_hops;
    std::vector<std::uint8_t> _buffer;
};

} // namespace uhca::ipoib
