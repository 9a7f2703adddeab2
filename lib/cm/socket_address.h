// An address as librdmacm's callers give it, and its form in a request's private data (IBA volume
// 1, annex A11).
#pragma once

#include "cm/communication_manager.h"
#include "cm/ip_address.h"

#include <bit>

namespace uhca::cm {

// These are also bits 16 to 31 of a service ID.
enum class port_space : std::uint16_t { ipoib = 0x0002, tcp = 0x0106, udp = 0x0111, ib = 0x013f };

[[nodiscard]] constexpr service_id service_of(port_space space, std::uint16_t port) {
    return service_id{std::uint64_t{static_cast<std::uint16_t>(space)} << 16 | port};
}

struct socket_address {
    sa_family_t family = AF_UNSPEC;
    ip_address address{}; // with AF_IB, a GID
    std::uint16_t port = 0;
    std::uint32_t scope = 0; // AF_INET6
    // AF_IB: the partition, and the service ID without its port.
    std::uint16_t pkey = 0;
    std::uint64_t service_prefix = 0;
    std::uint64_t prefix_mask = 0;

    // EINVAL unless the bytes hold a whole address of one of the three families.
    [[nodiscard]] static socket_address parse(std::span<const std::byte> bytes);
    [[nodiscard]] static socket_address of_gid(const ib::gid& gid, std::uint16_t pkey,
                                               service_id service);

    // Cuts what does not fit. Returns the whole size, which is 0 for AF_UNSPEC.
    std::uint16_t write_to(std::span<std::byte> bytes) const; // NOLINT(modernize-use-nodiscard)

    // As in "10.0.0.1:80" or "[fe80::1]:80". Empty for AF_UNSPEC.
    [[nodiscard]] std::string text() const;

    [[nodiscard]] bool is_ib() const { return family == AF_IB; }
    [[nodiscard]] ib::gid gid() const { return std::bit_cast<ib::gid>(address); }
    [[nodiscard]] service_id service(port_space space) const {
        return is_ib() ? service_id{service_prefix | port} : service_of(space, port);
    }
};

// What a request between IP addresses has before the program's private data.
struct ip_header {
    static constexpr std::size_t size = 36;

    socket_address source;
    socket_address destination; // its port is in the service ID

    [[nodiscard]] static std::optional<ip_header> parse(ib::const_mad_bytes private_data);
    [[nodiscard]] std::array<std::uint8_t, size> bytes() const;
    // Empty for an address that takes every request.
    [[nodiscard]] static std::optional<comparison> filter_for(const socket_address& listening,
                                                              bool own_family_only);
};

} // namespace uhca::cm
