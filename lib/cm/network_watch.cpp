#include "cm/network_watch.h"

#include <net/if.h>
#include <netlink/route/addr.h>
#include <sys/ioctl.h>

namespace uhca::cm {
namespace {

[[noreturn]] void refuse(int libnl_error) {
    os::fail(EIO, std::string{"cannot watch the network namespace: "} + nl_geterror(libnl_error));
}

// if_indextoname() would ask the daemon's own namespace.
std::string interface_name(int socket, int index) {
    ifreq request{};
    request.ifr_ifindex = index;
    return ioctl(socket, SIOCGIFNAME, &request) == 0 ? std::data(request.ifr_name) : "";
}

} // namespace

// An overflow (ENOBUFS) loses nothing, since the news is only the cue to read everything anew.
void discard_news(int socket) {
    while (recv(socket, nullptr, 0, MSG_DONTWAIT) >= 0 || errno == ENOBUFS) {
    }
}

network_id network_of(const network_sockets& sockets) {
    network_id cookie{};
    socklen_t size = sizeof(cookie);
    os::checked(getsockopt(sockets.for_queries.get(), SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &size),
                "cannot tell network namespaces apart before Linux 5.14");
    return cookie;
}

network_watch::network_watch(os::event_loop& loop, network_sockets sockets,
                             std::function<void()> on_change)
    : _queries(adopt(std::move(sockets.for_queries), 0)),
      _changes(adopt(std::move(sockets.for_changes),
                     RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR)) {
    read_addresses();
    const int news = nl_socket_get_fd(_changes.get());
    _until_changed = loop.watch(news, [this, news, changed = std::move(on_change)] {
        discard_news(news);
        if (read_addresses()) {
            changed();
        }
    });
}

network_watch::route_socket network_watch::adopt(os::unique_fd socket, std::uint32_t groups) {
    const sockaddr_nl address{.nl_family = AF_NETLINK, .nl_groups = groups};
    os::checked(bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)),
                "cannot watch the network namespace");
    route_socket adopted{nl_socket_alloc(), nl_socket_free};
    const int error = adopted ? nl_socket_set_fd(adopted.get(), -1, socket.get()) : -NLE_NOMEM;
    if (error < 0) {
        refuse(error);
    }
    static_cast<void>(socket.release());
    return adopted;
}

// The kernel answers within the call, so this never waits. If a change interrupts the listing,
// libnl starts it again.
bool for_each_address(nl_sock* socket, const std::function<void(const ip_address&, int)>& take) {
    nl_cache* listing = nullptr;
    if (rtnl_addr_alloc_cache(socket, &listing) < 0) {
        return false;
    }
    const std::unique_ptr<nl_cache, void (*)(nl_cache*)> owner{listing, nl_cache_free};
    for (nl_object* at = nl_cache_get_first(listing); at != nullptr; at = nl_cache_get_next(at)) {
        auto* entry = reinterpret_cast<rtnl_addr*>(at);
        const nl_addr* local = rtnl_addr_get_local(entry);
        const int family = rtnl_addr_get_family(entry);
        if (local == nullptr || (family != AF_INET && family != AF_INET6)) {
            continue;
        }
        const int index = rtnl_addr_get_ifindex(entry);
        if (const auto address = ip_address::from_bytes(
                {static_cast<const std::uint8_t*>(nl_addr_get_binary_addr(local)),
                 nl_addr_get_len(local)})) {
            take(*address, index);
        }
    }
    return true;
}

bool network_watch::read_addresses() {
    std::map<ip_address, network_interface> found;
    if (!for_each_address(_queries.get(), [&](const ip_address& address, int index) {
            found.try_emplace(address, index,
                              interface_name(nl_socket_get_fd(_queries.get()), index));
        })) {
        return false;
    }
    _addresses.swap(found);
    return _addresses != found;
}

} // namespace uhca::cm
