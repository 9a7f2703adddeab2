#include "cm/ip_address.h"

#include <algorithm>
#include <arpa/inet.h>
#include <bit>
#include <cstring>

namespace uhca::cm {
namespace {

constexpr std::size_t v4_bytes = sizeof(in_addr);
constexpr std::size_t v4_offset = sizeof(in6_addr) - v4_bytes;
constexpr ip_address any_v4{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff}};

ip_address from_v4(in_addr address) {
    ip_address result = any_v4;
    std::memcpy(&result.bytes[v4_offset], &address, v4_bytes);
    return result;
}

in_addr v4_part(const ip_address& address) {
    in_addr result{};
    std::memcpy(&result, &address.bytes[v4_offset], v4_bytes);
    return result;
}

} // namespace

ip_address ip_address::v4(std::uint32_t host_order) {
    return from_v4({htonl(host_order)});
}

std::optional<ip_address> ip_address::from_bytes(std::span<const std::uint8_t> raw) {
    if (raw.size() != v4_bytes && raw.size() != sizeof(in6_addr)) {
        return std::nullopt;
    }
    ip_address result = any_v4;
    std::ranges::copy_backward(raw, result.bytes.end());
    return result;
}

std::optional<ip_address> ip_address::from_socket(const sockaddr& address) {
    switch (address.sa_family) {
    case AF_INET:
        return from_v4(reinterpret_cast<const sockaddr_in&>(address).sin_addr);
    case AF_INET6:
        return std::bit_cast<ip_address>(reinterpret_cast<const sockaddr_in6&>(address).sin6_addr);
    default:
        return std::nullopt;
    }
}

std::optional<ip_address> ip_address::parse(const std::string& text) {
    if (in_addr four{}; inet_pton(AF_INET, text.c_str(), &four) == 1) {
        return from_v4(four);
    }
    if (ip_address six{}; inet_pton(AF_INET6, text.c_str(), six.bytes.data()) == 1) {
        return six;
    }
    return std::nullopt;
}

bool ip_address::is_v4() const {
    return std::equal(bytes.begin(), bytes.begin() + v4_offset, any_v4.bytes.begin());
}

bool ip_address::is_any() const {
    return *this == any_v4 || *this == ip_address{};
}

bool ip_address::is_loopback() const {
    return is_v4() ? bytes[v4_offset] == IN_LOOPBACKNET
                   : *this == std::bit_cast<ip_address>(in6addr_loopback);
}

bool ip_address::is_multicast() const {
    return is_v4() ? IN_MULTICAST(ntohl(v4_part(*this).s_addr)) : bytes.front() == 0xff;
}

unsigned ip_address::shared_prefix(const ip_address& other) const {
    const auto [mine, theirs] = std::ranges::mismatch(bytes, other.bytes);
    const int in_last =
        mine == bytes.end() ? 0 : std::countl_zero(static_cast<std::uint8_t>(*mine ^ *theirs));
    return static_cast<unsigned>((8 * (mine - bytes.begin())) + in_last);
}

sockaddr_storage ip_address::to_socket(std::uint16_t port, int family) const {
    sockaddr_storage result{};
    if (is_v4() && family != AF_INET6) {
        const sockaddr_in four{AF_INET, htons(port), v4_part(*this)};
        std::memcpy(&result, &four, sizeof(four));
    } else {
        const sockaddr_in6 six{AF_INET6, htons(port), 0, std::bit_cast<in6_addr>(*this)};
        std::memcpy(&result, &six, sizeof(six));
    }
    return result;
}

std::string ip_address::text() const {
    std::array<char, INET6_ADDRSTRLEN> buffer{};
    return is_v4() ? inet_ntop(AF_INET, &bytes[v4_offset], buffer.data(), buffer.size())
                   : inet_ntop(AF_INET6, bytes.data(), buffer.data(), buffer.size());
}

} // namespace uhca::cm
