#include "ipoib/ip_packet.h"

#include "ib/sa.h"

#include <bit>
#include <cstring>
#include <netinet/in.h>

namespace uhca::ipoib {
namespace {

std::uint16_t folded(std::uint64_t sum) {
    while (sum > UINT16_MAX) {
        sum = (sum & UINT16_MAX) + (sum >> 16);
    }
    return static_cast<std::uint16_t>(sum);
}

} // namespace

ip_address address_in(const_bytes raw) {
    return ip_address::from_bytes(raw).value_or(ip_address{});
}

const_bytes raw_bytes(const ip_address& address) {
    return const_bytes{address.bytes}.last(address.is_v4() ? sizeof(in_addr) : sizeof(in6_addr));
}

std::optional<ip_header> read_ip_header(const_bytes packet) {
    if (packet.size() >= ipv4::size && ipv4::version.of(packet) == 4) {
        const ip_header header{address_in(ipv4::source.of(packet)),
                               address_in(ipv4::destination.of(packet)), ipv4::protocol.of(packet),
                               4UL * ipv4::header_words.of(packet), ipv4::length.of(packet)};
        if (ipv4::size <= header.size && header.size <= header.packet_size &&
            header.packet_size <= packet.size()) {
            return header;
        }
    } else if (packet.size() >= ipv6::size && ipv4::version.of(packet) == 6) {
        const ip_header header{
            address_in(ipv6::source.of(packet)), address_in(ipv6::destination.of(packet)),
            ipv6::next_header.of(packet), ipv6::size, ipv6::size + ipv6::payload_length.of(packet)};
        // Mapped addresses do not belong on a wire, and would be taken for IPv4's.
        if (header.packet_size <= packet.size() && !header.source.is_v4() && !header.is_v4()) {
            return header;
        }
    }
    return std::nullopt;
}

void set_packet_size(bytes header, std::size_t packet_size) {
    if (ipv4::version.of(header) == 4) {
        ipv4::length.set(header, static_cast<std::uint16_t>(packet_size));
        ipv4::checksum.set(header, 0);
        ipv4::checksum.set(header, checksum_of(header.first(4UL * ipv4::header_words.of(header))));
    } else {
        ipv6::payload_length.set(header, static_cast<std::uint16_t>(packet_size - ipv6::size));
    }
}

// The sum of wider words in the machine's order folds to the same, but for the order of its bytes.
std::uint16_t sum_of(const_bytes data, std::uint32_t start) {
    using lanes [[gnu::vector_size(16)]] = std::uint64_t;
    lanes low{};
    lanes high{};
    const auto add = [&](const_bytes piece) {
        lanes words{};
        std::memcpy(&words, piece.data(), piece.size());
        low += words & UINT32_MAX;
        high += words >> 32;
    };
#pragma GCC unroll 4
    for (; data.size() >= sizeof(lanes); data = data.subspan(sizeof(lanes))) {
        add(data.first(sizeof(lanes)));
    }
    if (!data.empty()) {
        add(data);
    }
    return folded(std::uint64_t{ntohs(folded(low[0] + low[1] + high[0] + high[1]))} + start);
}

std::uint16_t pseudo_header_sum(const ip_header& header) {
    const auto rest =
        static_cast<std::uint32_t>(header.packet_size - header.size + header.protocol);
    return sum_of(raw_bytes(header.source), sum_of(raw_bytes(header.destination), rest));
}

ib::gid group_of(const ip_address& multicast, std::uint16_t pkey) {
    constexpr field<2, 2> signature{};
    constexpr std::uint16_t ipv6_signature = 0x601b;
    constexpr ib::mad_field<96, 4> ipv4_class{};
    auto group = std::bit_cast<decltype(multicast.bytes)>(ib::sa::broadcast_gid(pkey));
    const std::size_t copied = multicast.is_v4() ? 4 : 10;
    std::ranges::copy(const_bytes{multicast.bytes}.last(copied), group.end() - copied);
    if (multicast.is_v4()) {
        ipv4_class.set(group, 0);
    } else {
        signature.set(group, ipv6_signature);
    }
    return std::bit_cast<ib::gid>(group);
}

ip_address link_local_address(const ib::gid& port) {
    constexpr ib::mad_flag<70> is_universal{};
    auto address = std::bit_cast<ip_address>(port);
    ib::mad_gid_field<0>::prefix.set(address.bytes, ib::default_subnet_prefix);
    is_universal.set(address.bytes, true);
    return address;
}

} // namespace uhca::ipoib
