#include "ipoib/tun_interface.h"

#include "cm/network_watch.h"

#include <bit>
#include <cstring>
#include <fcntl.h>
#include <fmt/core.h>
#include <fstream>
#include <net/if.h>
#include <netlink/msg.h>
#include <netlink/route/addr.h>
#include <netlink/route/link.h>
#include <netlink/route/link/inet6.h>
#include <sstream>
#include <sys/ioctl.h>
#include <unistd.h>
// After net/if.h, to which they defer.
#include <linux/if_link.h>
#include <linux/if_tun.h>

namespace uhca::ipoib {
namespace {

using link_object = os::owner<rtnl_link, rtnl_link_put>;

void check(int libnl_result, const std::string& failure) {
    if (libnl_result < 0) {
        throw std::runtime_error(fmt::format("{}: {}", failure, nl_geterror(libnl_result)));
    }
}

os::owner<nl_sock, nl_socket_free> route_socket_for(int groups) {
    os::owner<nl_sock, nl_socket_free> socket{os::made(nl_socket_alloc(), "netlink")};
    nl_join_groups(socket.get(), groups);
    check(nl_connect(socket.get(), NETLINK_ROUTE), "cannot open a netlink socket");
    return socket;
}

link_object link_at(nl_sock* socket, int index) {
    rtnl_link* found = nullptr;
    check(rtnl_link_get_kernel(socket, index, nullptr, &found), "the interface is gone");
    return link_object{found};
}

int change_link(nl_sock* socket, int index, const std::function<void(rtnl_link*)>& describe) {
    const link_object change{os::made(rtnl_link_alloc(), "netlink")};
    describe(change.get());
    return rtnl_link_change(socket, link_at(socket, index).get(), change.get(), 0);
}

[[noreturn]] void refuse_device(const std::string& name, int error) {
    if (error == EPERM) {
        throw std::runtime_error(fmt::format(
            "making {} needs CAP_NET_ADMIN; run this as root, or in a network namespace of your "
            "own, as 'unshare --user --map-root-user --net' makes one",
            name));
    }
    if (error == EBUSY) {
        throw std::runtime_error(
            fmt::format("there is an interface {} already; choose another with --name", name));
    }
    os::fail(error, "cannot make the interface " + name);
}

// The kernel lists them nowhere else before Linux 6.14. An interface's line begins with its index,
// and its groups follow, indented, as numbers in the machine's byte order.
void add_ipv4_groups(int index, std::set<ip_address>& groups) {
    std::ifstream table{"/proc/net/igmp"};
    int listed = 0;
    for (std::string line; std::getline(table, line);) {
        std::istringstream words{line};
        std::uint32_t group = 0;
        if (!line.starts_with('\t')) {
            words >> listed;
        } else if (listed == index && words >> std::hex >> group) {
            groups.insert(address_in(std::bit_cast<std::array<std::uint8_t, 4>>(group)));
        }
    }
}

// Each line has an index, a name and 32 digits.
void add_ipv6_groups(int index, std::set<ip_address>& groups) {
    constexpr ib::mad_field<12, 4> scope{};
    constexpr std::uint8_t link_scope = 2;
    std::ifstream table{"/proc/net/igmp6"};
    int listed = 0;
    for (std::string name, digits, rest; std::getline(table >> listed >> name >> digits, rest);) {
        ip_address group{};
        for (std::size_t at = 0; at < group.bytes.size(); ++at) {
            group.bytes[at] =
                static_cast<std::uint8_t>(std::stoul(digits.substr(2 * at, 2), nullptr, 16));
        }
        if (listed == index && scope.of(group.bytes) >= link_scope) {
            groups.insert(group);
        }
    }
}

int take_next_hop(nl_msg* message, void* result) {
    auto& hop = *static_cast<std::optional<ip_address>*>(result);
    nlmsghdr* header = nlmsg_hdr(message);
    if (static_cast<const rtmsg*>(nlmsg_data(header))->rtm_type == RTN_BROADCAST) {
        hop.reset();
    }
    for (const int kind : {RTA_GATEWAY, RTA_VIA}) {
        if (const nlattr* gateway = nlmsg_find_attr(header, sizeof(rtmsg), kind)) {
            const const_bytes raw{static_cast<const std::uint8_t*>(nla_data(gateway)),
                                  static_cast<std::size_t>(nla_len(gateway))};
            hop = address_in(raw.subspan(kind == RTA_VIA ? sizeof(sa_family_t) : 0));
        }
    }
    return NL_OK;
}

} // namespace

tun_interface::tun_interface(const std::string& name)
    : _device(os::open_file("/dev/net/tun", O_RDWR | O_NONBLOCK)),
      _buffer(sizeof(offload_header) + ipv6::size + UINT16_MAX) {
    if (!_device) {
        os::fail(errno, "IPoIB needs /dev/net/tun, which cannot be opened");
    }
    ifreq request{};
    request.ifr_flags = static_cast<short>(IFF_TUN | IFF_NO_PI | IFF_VNET_HDR | IFF_TUN_EXCL);
    name.copy(std::data(request.ifr_name), IFNAMSIZ - 1);
    if (ioctl(fd(), TUNSETIFF, &request) != 0) {
        refuse_device(name, errno);
    }
    _name = std::data(request.ifr_name);
    _index = static_cast<int>(if_nametoindex(_name.c_str()));
    os::checked(ioctl(fd(), TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6), "TUNSETOFFLOAD");
    set_carrier(false);
    _requests = route_socket_for(0);
    _changes = route_socket_for(RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR |
                                RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_ROUTE);
}

int tun_interface::try_adding(const std::string& address) {
    nl_addr* parsed = nullptr;
    check(nl_addr_parse(address.c_str(), AF_UNSPEC, &parsed), address);
    const os::owner<nl_addr, nl_addr_put> local{parsed};
    const os::owner<rtnl_addr, rtnl_addr_put> entry{os::made(rtnl_addr_alloc(), "netlink")};
    rtnl_addr_set_ifindex(entry.get(), _index);
    check(rtnl_addr_set_local(entry.get(), local.get()), address);
    return rtnl_addr_add(_requests.get(), entry.get(), NLM_F_REPLACE);
}

void tun_interface::add_address(const std::string& address) {
    check(try_adding(address), fmt::format("cannot give {} the address {}", _name, address));
}

void tun_interface::bring_up(os::event_loop& loop, const ip_address& link_local,
                             std::function<void()> on_change) {
    _link_local = link_local;
    // The kernel would invent a link-local address of its own. This fails where it has no IPv6.
    change_link(_requests.get(), _index, [](rtnl_link* link) {
        rtnl_link_inet6_set_addr_gen_mode(link, IN6_ADDR_GEN_MODE_NONE);
    });
    check(change_link(_requests.get(), _index,
                      [](rtnl_link* link) { rtnl_link_set_flags(link, IFF_UP); }),
          "cannot bring up " + _name);
    const int news = nl_socket_get_fd(_changes.get());
    _on_change = loop.watch(news, [this, news, changed = std::move(on_change)] {
        cm::discard_news(news);
        refresh();
        changed();
    });
    refresh();
}

void tun_interface::set_alias(const std::string& text) {
    check(change_link(_requests.get(), _index,
                      [&](rtnl_link* link) { rtnl_link_set_ifalias(link, text.c_str()); }),
          "cannot describe " + _name);
}

void tun_interface::set_largest_mtu(unsigned mtu) {
    const unsigned present = rtnl_link_get_mtu(link_at(_requests.get(), _index).get());
    const bool is_users = _largest_mtu != 0 && present < std::min(mtu, _largest_mtu);
    _largest_mtu = mtu;
    if (present != mtu && !is_users) {
        check(change_link(_requests.get(), _index,
                          [mtu](rtnl_link* link) { rtnl_link_set_mtu(link, mtu); }),
              "cannot set the MTU of " + _name);
    }
}

void tun_interface::set_carrier(bool is_present) {
    int state = is_present ? 1 : 0;
    os::checked(ioctl(fd(), TUNSETCARRIER, &state), "TUNSETCARRIER");
}

void tun_interface::refresh() {
    const link_object link = link_at(_requests.get(), _index);
    const bool was_up = std::exchange(_is_up, (rtnl_link_get_flags(link.get()) & IFF_UP) != 0);
    if (_is_up && !was_up) {
        // Refused where IPv6 is switched off, which is no reason to go without IPv4.
        static_cast<void>(try_adding(_link_local.text() + "/64"));
    }
    if (_largest_mtu != 0) {
        set_largest_mtu(_largest_mtu);
    }
    _next_hops.clear();
    _addresses.clear();
    const bool is_listed =
        cm::for_each_address(_requests.get(), [this](const ip_address& address, int index) {
            if (index == _index && _is_up) {
                _addresses.insert(address);
            }
        });
    if (!is_listed) {
        throw std::runtime_error("cannot list the addresses of " + _name);
    }
}

const_bytes tun_interface::read(offload_header& offload) {
    const ssize_t size = ::read(fd(), _buffer.data(), _buffer.size());
    if (size < 0 && errno != EAGAIN && errno != EINTR) {
        throw std::runtime_error("the interface is gone");
    }
    if (std::cmp_less(size, sizeof(offload))) {
        return {};
    }
    std::memcpy(&offload, _buffer.data(), sizeof(offload));
    return const_bytes{_buffer}.first(size).subspan(sizeof(offload));
}

void tun_interface::write(std::span<const iovec> offload_and_packet) {
    // The kernel counts what it refuses, as it does for any interface.
    [[maybe_unused]] const ssize_t written =
        writev(fd(), offload_and_packet.data(), static_cast<int>(offload_and_packet.size()));
}

std::set<ip_address> tun_interface::groups() const {
    std::set<ip_address> found;
    add_ipv4_groups(_index, found);
    add_ipv6_groups(_index, found);
    return found;
}

std::optional<ip_address> tun_interface::next_hop(const ip_address& destination) {
    constexpr std::size_t most_remembered = 1 << 16;
    if (const auto found = _next_hops.find(destination); found != _next_hops.end()) {
        return found->second;
    }
    if (_next_hops.size() == most_remembered) {
        _next_hops.clear();
    }
    return _next_hops[destination] = ask_for_next_hop(destination);
}

// A TUN device gets its packets without the hop that routing chose for them.
std::optional<ip_address> tun_interface::ask_for_next_hop(const ip_address& destination) {
    const const_bytes raw = raw_bytes(destination);
    rtmsg route{.rtm_family = static_cast<unsigned char>(destination.is_v4() ? AF_INET : AF_INET6),
                .rtm_dst_len = static_cast<unsigned char>(8 * raw.size())};
    const os::owner<nl_msg, nlmsg_free> request{
        os::made(nlmsg_alloc_simple(RTM_GETROUTE, 0), "netlink")};
    nlmsg_append(request.get(), &route, sizeof(route), NLMSG_ALIGNTO);
    nla_put(request.get(), RTA_DST, static_cast<int>(raw.size()), raw.data());
    nla_put_s32(request.get(), RTA_OIF, _index);
    check(nl_send_auto(_requests.get(), request.get()), "cannot look up a route");

    std::optional<ip_address> hop = destination; // also if there is no route
    nl_socket_modify_cb(_requests.get(), NL_CB_VALID, NL_CB_CUSTOM, take_next_hop, &hop);
    if (nl_recvmsgs_default(_requests.get()) >= 0) { // an error stands in for the acknowledgement
        nl_wait_for_ack(_requests.get());
    }
    nl_socket_modify_cb(_requests.get(), NL_CB_VALID, NL_CB_DEFAULT, nullptr, nullptr);
    return hop;
}

} // namespace uhca::ipoib
