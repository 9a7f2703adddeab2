// The addresses of one network namespace, kept up to date through libnl. Its sockets keep the
// namespace alive.
#pragma once

#include "cm/ip_address.h"
#include "cm/network_sockets.h"
#include "os/event_loop.h"

#include <map>

struct nl_sock;

namespace uhca::cm {

// Unlike a namespace's inode number, it is never used again.
enum class network_id : std::uint64_t {};

[[nodiscard]] network_id network_of(const network_sockets& sockets);

// Gives each IPv4 and IPv6 address with its interface's index. False if they cannot be listed.
bool for_each_address(nl_sock* socket, const std::function<void(const ip_address&, int)>& take);
// Empties a socket that is subscribed to changes.
void discard_news(int socket);

struct network_interface {
    int index;
    std::string name;

    friend bool operator==(const network_interface&, const network_interface&) = default;
};

class network_watch {
public:
    network_watch(os::event_loop& loop, network_sockets sockets, std::function<void()> on_change);

    [[nodiscard]] const std::map<ip_address, network_interface>& addresses() const {
        return _addresses;
    }

private:
    using route_socket = std::unique_ptr<nl_sock, void (*)(nl_sock*)>;

    [[nodiscard]] static route_socket adopt(os::unique_fd socket, std::uint32_t groups);
    // True if anything has changed.
    bool read_addresses();

    route_socket _queries;
    route_socket _changes;
    std::map<ip_address, network_interface> _addresses;
    os::event_loop::wait _until_changed;
};

} // namespace uhca::cm
