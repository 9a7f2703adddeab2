// ARP (RFC 826) and neighbour discovery (RFC 4861), with IPoIB's 20-byte addresses (RFC 4391,
// section 9). The kernel does neither on a TUN device.
#pragma once

#include "cm/hardware_address.h"
#include "ipoib/frame.h"

namespace uhca::ipoib {

using cm::hardware_address;

// Either protocol's message. A question asks who has `target`. An answer tells `target` that the
// sender has `sender`.
struct discovery {
    bool is_question;
    ip_address sender; // unspecified, if it only checks that nobody has `target`
    std::optional<hardware_address> sender_hardware;
    ip_address target;
    hardware_address target_hardware{}; // only in ARP's answers
};

[[nodiscard]] bool is_discovery(const frame& received);
// Empty if it is malformed.
[[nodiscard]] std::optional<discovery> read_discovery(const frame& received);
[[nodiscard]] kept_frame write_discovery(const discovery& message);

// The group that is asked for an IPv6 address, and that of all IPv6 nodes.
[[nodiscard]] ip_address solicited_node_address(const ip_address& target);
inline constexpr ip_address all_nodes{{0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};

// The ICMP packet that tells the sender of `packet` that nobody answers at its destination. Empty
// where none is due.
[[nodiscard]] std::vector<std::uint8_t> write_unreachable(const_bytes packet);

} // namespace uhca::ipoib
