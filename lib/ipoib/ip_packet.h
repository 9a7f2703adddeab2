// The parts of IP packets that a link looks at (RFC 791, RFC 8200), and their checksum (RFC 1071).
#pragma once

#include "cm/ip_address.h"
#include "ib/mad.h"

namespace uhca::ipoib {

using bytes = std::span<std::uint8_t>;
using const_bytes = std::span<const std::uint8_t>;
using cm::ip_address;

template <unsigned Byte, unsigned Size, typename Value = ib::unsigned_for<8 * Size>>
using field = ib::mad_field<8 * Byte, 8 * Size, Value>;
template <unsigned Byte, unsigned Size>
using block = ib::mad_block<8 * Byte, 8 * Size>;

namespace ipv4 {
inline constexpr std::size_t size = 20;
inline constexpr ib::mad_field<0, 4> version{};
inline constexpr ib::mad_field<4, 4> header_words{};
inline constexpr field<2, 2> length{};
inline constexpr field<4, 2> id{};
inline constexpr ib::mad_field<50, 14> fragment{}; // "more fragments", and the offset
inline constexpr ib::mad_field<51, 13> fragment_offset{};
inline constexpr field<8, 1> time_to_live{};
inline constexpr field<9, 1> protocol{};
inline constexpr field<10, 2> checksum{};
inline constexpr block<12, 4> source{};
inline constexpr block<16, 4> destination{};
} // namespace ipv4

namespace ipv6 {
inline constexpr std::size_t size = 40;
inline constexpr field<4, 2> payload_length{};
inline constexpr field<6, 1> next_header{};
inline constexpr field<7, 1> hop_limit{};
inline constexpr block<8, 16> source{};
inline constexpr block<24, 16> destination{};
} // namespace ipv6

struct ip_header {
    ip_address source;
    ip_address destination;
    std::uint8_t protocol;
    std::size_t size;        // without IPv6's extension headers
    std::size_t packet_size; // at least `size`, and at most what was given

    [[nodiscard]] bool is_v4() const { return destination.is_v4(); }
};

// Empty unless it is a whole IPv4 or IPv6 packet.
[[nodiscard]] std::optional<ip_header> read_ip_header(const_bytes packet);

// From 4 or 16 bytes, and back.
[[nodiscard]] ip_address address_in(const_bytes raw);
[[nodiscard]] const_bytes raw_bytes(const ip_address& address);

// Also renews IPv4's checksum.
void set_packet_size(bytes header, std::size_t packet_size);

// The ones' complement sum of `start` and the big-endian words of `data`. Data with a right
// checksum in it sums to `intact`.
[[nodiscard]] std::uint16_t sum_of(const_bytes data, std::uint32_t start = 0);
inline constexpr std::uint16_t intact = 0xffff;
[[nodiscard]] inline std::uint16_t checksum_of(const_bytes data, std::uint32_t start = 0) {
    return static_cast<std::uint16_t>(~sum_of(data, start));
}
// Of what TCP's and ICMPv6's checksums cover besides their own bytes.
[[nodiscard]] std::uint16_t pseudo_header_sum(const ip_header& header);

// The group that stands for a multicast address (RFC 4391, section 4).
[[nodiscard]] ib::gid group_of(const ip_address& multicast, std::uint16_t pkey);
// RFC 4391, section 8.
[[nodiscard]] ip_address link_local_address(const ib::gid& port);

} // namespace uhca::ipoib
