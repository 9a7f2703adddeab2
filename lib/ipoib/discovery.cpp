#include "ipoib/discovery.h"

#include <bit>
#include <net/if_arp.h>
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

namespace uhca::ipoib {
namespace {

constexpr std::size_t hardware_size = sizeof(hardware_address);
using hardware_bytes = std::array<std::uint8_t, hardware_size>;

namespace arp {
constexpr std::size_t size = 56;
// The kinds of the two addresses, and their sizes.
constexpr field<0, 6> formats{};
constexpr std::uint64_t infiniband_and_ipv4 =
    std::uint64_t{ARPHRD_INFINIBAND} << 32 | std::uint64_t{0x0800} << 16 | hardware_size << 8 | 4;
constexpr field<6, 2> operation{};
constexpr block<8, hardware_size> sender_hardware{};
constexpr block<28, 4> sender{};
constexpr block<32, hardware_size> target_hardware{};
constexpr block<52, 4> target{};
} // namespace arp

namespace icmp {
constexpr std::size_t size = 8;
constexpr field<0, 1> type{};
constexpr field<1, 1> code{};
constexpr field<2, 2> checksum{};
} // namespace icmp

namespace nd {
constexpr std::size_t size = 24;
constexpr std::uint8_t hop_limit = 255; // shows that no router has passed it on
constexpr ib::mad_flag<33> solicited{};
constexpr ib::mad_flag<34> overrides{};
constexpr block<8, 16> target{};

constexpr std::size_t option_unit = 8;
constexpr std::size_t address_option_size = 24;
constexpr field<0, 1> option_type{};
constexpr field<1, 1> option_units{};
constexpr block<4, hardware_size> option_address{};

constexpr std::uint8_t address_option(bool is_question) {
    return is_question ? ND_OPT_SOURCE_LINKADDR : ND_OPT_TARGET_LINKADDR;
}
} // namespace nd

// Its first byte is reserved, or offers connected mode.
hardware_address hardware_in(const_bytes raw) {
    hardware_bytes copy{};
    std::ranges::copy(raw.subspan(1), copy.begin() + 1);
    return std::bit_cast<hardware_address>(copy);
}

hardware_bytes bytes_of(const hardware_address& address) {
    return std::bit_cast<hardware_bytes>(address);
}

std::vector<std::uint8_t> icmp_packet(const ip_address& source, const ip_address& destination,
                                      const_bytes message) {
    const bool is_v4 = source.is_v4();
    const std::size_t start = is_v4 ? ipv4::size : ipv6::size;
    const ip_header header{source, destination, IPPROTO_ICMPV6, start, start + message.size()};
    std::vector<std::uint8_t> packet(header.packet_size);
    ipv4::version.set(packet, is_v4 ? 4 : 6);
    if (is_v4) {
        ipv4::header_words.set(packet, ipv4::size / 4);
        ipv4::time_to_live.set(packet, IPDEFTTL);
        ipv4::protocol.set(packet, IPPROTO_ICMP);
        ipv4::source.set(packet, raw_bytes(source));
        ipv4::destination.set(packet, raw_bytes(destination));
    } else {
        ipv6::next_header.set(packet, IPPROTO_ICMPV6);
        ipv6::hop_limit.set(packet, nd::hop_limit);
        ipv6::source.set(packet, source.bytes);
        ipv6::destination.set(packet, destination.bytes);
    }
    set_packet_size(packet, packet.size());
    const bytes body = bytes{packet}.subspan(start);
    std::ranges::copy(message, body.begin());
    icmp::checksum.set(body, checksum_of(body, is_v4 ? 0 : pseudo_header_sum(header)));
    return packet;
}

std::optional<discovery> read_arp(const_bytes packet) {
    if (packet.size() < arp::size || arp::formats.of(packet) != arp::infiniband_and_ipv4 ||
        (arp::operation.of(packet) != ARPOP_REQUEST && arp::operation.of(packet) != ARPOP_REPLY)) {
        return std::nullopt;
    }
    return discovery{arp::operation.of(packet) == ARPOP_REQUEST, address_in(arp::sender.of(packet)),
                     hardware_in(arp::sender_hardware.of(packet)),
                     address_in(arp::target.of(packet)),
                     hardware_in(arp::target_hardware.of(packet))};
}

std::optional<discovery> read_nd(const_bytes packet) {
    const auto header = read_ip_header(packet);
    if (!header || header->is_v4() || header->packet_size < ipv6::size + nd::size) {
        return std::nullopt;
    }
    const const_bytes body = packet.first(header->packet_size).subspan(ipv6::size);
    const ip_address subject = address_in(nd::target.of(body));
    if (ipv6::hop_limit.of(packet) != nd::hop_limit || icmp::code.of(body) != 0 ||
        sum_of(body, pseudo_header_sum(*header)) != intact || subject.is_v4() ||
        subject.is_multicast()) {
        return std::nullopt;
    }
    discovery message = icmp::type.of(body) == ND_NEIGHBOR_SOLICIT
                            ? discovery{true, header->source, {}, subject}
                            : discovery{false, subject, {}, header->destination};
    for (const_bytes options = body.subspan(nd::size); options.size() >= nd::option_unit;) {
        const std::size_t size = nd::option_unit * nd::option_units.of(options);
        if (size == 0 || size > options.size()) {
            return std::nullopt;
        }
        if (nd::option_type.of(options) == nd::address_option(message.is_question) &&
            size == nd::address_option_size) {
            message.sender_hardware = hardware_in(nd::option_address.of(options));
        }
        options = options.subspan(size);
    }
    return message;
}

} // namespace

bool is_discovery(const frame& received) {
    const const_bytes packet = received.packet;
    return received.type == frame_type::arp ||
           (received.type == frame_type::ipv6 && packet.size() > ipv6::size &&
            ipv6::next_header.of(packet) == IPPROTO_ICMPV6 &&
            (packet[ipv6::size] == ND_NEIGHBOR_SOLICIT ||
             packet[ipv6::size] == ND_NEIGHBOR_ADVERT));
}

std::optional<discovery> read_discovery(const frame& received) {
    return received.type == frame_type::arp ? read_arp(received.packet) : read_nd(received.packet);
}

kept_frame write_discovery(const discovery& message) {
    const hardware_bytes own = bytes_of(message.sender_hardware.value_or(hardware_address{}));
    if (message.target.is_v4()) {
        std::vector<std::uint8_t> packet(arp::size);
        arp::formats.set(packet, arp::infiniband_and_ipv4);
        arp::operation.set(packet, message.is_question ? ARPOP_REQUEST : ARPOP_REPLY);
        arp::sender_hardware.set(packet, own);
        arp::sender.set(packet, raw_bytes(message.sender));
        arp::target_hardware.set(packet, bytes_of(message.target_hardware));
        arp::target.set(packet, raw_bytes(message.target));
        return {frame_type::arp, std::move(packet)};
    }
    std::array<std::uint8_t, nd::size + nd::address_option_size> body{};
    icmp::type.set(body, message.is_question ? ND_NEIGHBOR_SOLICIT : ND_NEIGHBOR_ADVERT);
    nd::solicited.set(body, !message.is_question && !message.target.is_multicast());
    nd::overrides.set(body, !message.is_question);
    nd::target.set(body, (message.is_question ? message.target : message.sender).bytes);
    const bytes option = bytes{body}.subspan(nd::size);
    nd::option_type.set(option, nd::address_option(message.is_question));
    nd::option_units.set(option, nd::address_option_size / nd::option_unit);
    nd::option_address.set(option, own);
    const ip_address to =
        message.is_question ? solicited_node_address(message.target) : message.target;
    return {frame_type::ipv6, icmp_packet(message.sender, to, body)};
}

ip_address solicited_node_address(const ip_address& target) {
    const auto& low = target.bytes;
    return {{0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0xff, low[13], low[14], low[15]}};
}

// It comes from the destination, as the kernel drops what claims to come from its own address.
std::vector<std::uint8_t> write_unreachable(const_bytes packet) {
    constexpr std::size_t quoted = 512;
    const auto header = read_ip_header(packet);
    if (!header || header->packet_size == header->size) {
        return {};
    }
    const bool is_v4 = header->is_v4();
    const std::uint8_t type = packet[header->size];
    const bool is_error = is_v4 ? header->protocol == IPPROTO_ICMP && type != ICMP_ECHO
                                : header->protocol == IPPROTO_ICMPV6 && type != ICMP6_ECHO_REQUEST;
    if (is_error || (is_v4 && ipv4::fragment_offset.of(packet) != 0)) {
        return {};
    }
    std::vector<std::uint8_t> body(icmp::size + std::min(quoted, packet.size()));
    icmp::type.set(body, is_v4 ? ICMP_DEST_UNREACH : ICMP6_DST_UNREACH);
    icmp::code.set(body, is_v4 ? ICMP_HOST_UNREACH : ICMP6_DST_UNREACH_ADDR);
    std::ranges::copy(packet.first(body.size() - icmp::size), body.begin() + icmp::size);
    return icmp_packet(header->destination, header->source, body);
}

} // namespace uhca::ipoib
