#include "api/call.h"
#include "cm/hardware_address.h"
#include "fabric/address_requests.h"

#include <algorithm>
#include <cstring>
#include <uhca/address.h>

namespace uhca::api {
namespace {

using fabric::control_connection;

// The caller may have changed its network namespace since `uhca run`.
template <typename Body>
int as_resident(Body body) {
    return static_cast<int>(call([&](control_connection& daemon) {
        const std::string host = own_host();
        fabric::reside(daemon, host);
        return body(daemon, host);
    }));
}

template <typename Item, typename Entry, typename Convert>
std::int64_t store(const std::vector<Item>& items, Entry* entries, std::size_t capacity,
                   Convert convert) {
    if (entries == nullptr && capacity != 0) {
        os::fail(EINVAL, "the array is NULL, but its capacity is not 0");
    }
    std::ranges::transform(std::span{items}.first(std::min(items.size(), capacity)), entries,
                           convert);
    return std::ssize(items);
}

uhca_port as_c_port(const fabric::listed_port& port) {
    const fabric::port_identity& identity = port.identity;
    return {hw::be64{identity.ca_guid}.stored(), hw::be64{identity.port_guid}.stored(),
            std::bit_cast<ibv_gid>(identity.gid), static_cast<std::uint8_t>(identity.number)};
}

} // namespace
} // namespace uhca::api

using namespace uhca;
using fabric::control_connection;

int uhca_list_ports(const char* node, uhca_port* ports, size_t capacity) {
    return api::as_resident([=](control_connection& daemon, const std::string& own) {
        return api::store(fabric::list_ports(daemon, node != nullptr ? node : own), ports, capacity,
                          api::as_c_port);
    });
}

int uhca_list_addresses(const char* node, uint8_t port_num, sockaddr_storage* addresses,
                        size_t capacity) {
    return api::as_resident([=](control_connection& daemon, const std::string& own) {
        const auto ports = fabric::list_ports(daemon, node != nullptr ? node : own);
        if (port_num == 0 || port_num > ports.size()) {
            os::fail(ENODEV, "the host has no port " + std::to_string(port_num));
        }
        return api::store(
            ports[port_num - 1].addresses, addresses, capacity,
            [](const fabric::listed_address& each) { return each.address.to_socket(); });
    });
}

int uhca_resolve_ip(const sockaddr* address, ibv_gid* gid) {
    return api::as_resident([=](control_connection& daemon, const std::string& own) {
        if (address == nullptr || gid == nullptr) {
            os::fail(EINVAL, "an argument is NULL");
        }
        const auto ip = cm::ip_address::from_socket(*address);
        if (!ip) {
            os::fail(EAFNOSUPPORT, "the address is neither AF_INET nor AF_INET6");
        }
        const auto found = fabric::resolve(daemon, own, *ip);
        if (!found) {
            os::fail(EHOSTUNREACH, "no port has the address " + ip->text());
        }
        *gid = std::bit_cast<ibv_gid>(*found);
        return 0;
    });
}

int uhca_resolve_hardware_address(const uint8_t* address, size_t length, ibv_gid* gid) {
    return static_cast<int>(api::call([=](control_connection& /*daemon*/) {
        cm::hardware_address hardware{};
        if (address == nullptr || gid == nullptr || length != sizeof(hardware)) {
            os::fail(EINVAL, "an IPoIB hardware address has 20 bytes, and no argument may be NULL");
        }
        std::memcpy(&hardware, address, length);
        *gid = std::bit_cast<ibv_gid>(hardware.gid);
        return 0;
    }));
}
