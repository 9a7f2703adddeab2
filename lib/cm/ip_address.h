// An IPv4 or IPv6 address as a value.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <sys/socket.h>

namespace uhca::cm {

// IPv4 is held in its IPv6-mapped form, so ::ffff:10.0.0.1 and 10.0.0.1 are one address.
struct ip_address {
    std::array<std::uint8_t, 16> bytes;

    [[nodiscard]] static ip_address v4(std::uint32_t host_order);
    // From 4 or 16 bytes in network order. Empty for any other number.
    [[nodiscard]] static std::optional<ip_address> from_bytes(std::span<const std::uint8_t> raw);
    // Empty unless the family is AF_INET or AF_INET6.
    [[nodiscard]] static std::optional<ip_address> from_socket(const sockaddr& address);
    [[nodiscard]] static std::optional<ip_address> parse(const std::string& text);

    [[nodiscard]] bool is_v4() const;
    [[nodiscard]] bool is_any() const;
    [[nodiscard]] bool is_loopback() const;
    [[nodiscard]] bool is_multicast() const;
    // How many leading bits the two have in common.
    [[nodiscard]] unsigned shared_prefix(const ip_address& other) const;

    // `family` AF_INET6 gives an IPv4 address in its mapped form. `port` is in host order.
    [[nodiscard]] sockaddr_storage to_socket(std::uint16_t port = 0, int family = AF_UNSPEC) const;
    [[nodiscard]] std::string text() const;

    friend auto operator<=>(const ip_address&, const ip_address&) = default;
};

} // namespace uhca::cm
