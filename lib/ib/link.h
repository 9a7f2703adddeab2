// Addresses, sizes and times of the InfiniBand link and transport layers.
#pragma once

#include "hw/big_endian.h"

#include <array>
#include <chrono>
#include <cstdint>

namespace uhca::ib {

enum class lid : std::uint16_t {};
inline constexpr std::uint32_t first_multicast_lid = 0xc000;

[[nodiscard]] constexpr bool is_multicast(lid address) {
    return static_cast<std::uint32_t>(address) >= first_multicast_lid;
}

// A port has 2^lmc LIDs, which differ in their path bits.
[[nodiscard]] constexpr unsigned path_bits_of(lid address, unsigned lmc) {
    return static_cast<unsigned>(address) & ((1U << lmc) - 1);
}
[[nodiscard]] constexpr lid with_path_bits(lid base, unsigned lmc, unsigned bits) {
    return static_cast<lid>((static_cast<unsigned>(base) >> lmc << lmc) |
                            path_bits_of(static_cast<lid>(bits), lmc));
}

using gid = std::array<hw::be32, 4>;
inline constexpr std::uint64_t default_subnet_prefix = 0xfe80'0000'0000'0000;

[[nodiscard]] constexpr gid make_gid(std::uint64_t prefix, std::uint64_t guid) {
    const auto high = [](std::uint64_t x) { return hw::be32{static_cast<std::uint32_t>(x >> 32)}; };
    const auto low = [](std::uint64_t x) { return hw::be32{static_cast<std::uint32_t>(x)}; };
    return {high(prefix), low(prefix), high(guid), low(guid)};
}

inline constexpr std::uint32_t multicast_qpn = 0xffffff;
inline constexpr std::uint32_t psn_mask = 0xffffff;
inline constexpr std::uint32_t controlled_qkey = 0x8000'0000; // in a request: use the QP's own

inline constexpr std::uint16_t default_pkey = 0xffff;

// The same partition, with at least one full member.
[[nodiscard]] constexpr bool pkeys_match(std::uint16_t a, std::uint16_t b) {
    constexpr std::uint32_t partition = 0x7fff;
    return (a & partition) != 0 && ((a ^ b) & partition) == 0 && (a | b) > partition;
}

// MTU codes 1 to 5 stand for 256 to 4096 bytes.
[[nodiscard]] constexpr std::uint32_t log_mtu_bytes(std::uint32_t code) {
    return code + 7;
}
[[nodiscard]] constexpr std::uint32_t mtu_bytes(std::uint32_t code) {
    return 1U << log_mtu_bytes(code);
}
[[nodiscard]] constexpr std::uint32_t packets_for(std::uint32_t bytes, std::uint32_t mtu_code) {
    return bytes == 0 ? 1 : ((bytes - 1) >> log_mtu_bytes(mtu_code)) + 1;
}

// Code 0 means no time-out.
[[nodiscard]] constexpr std::chrono::nanoseconds ack_timeout(std::uint32_t code) {
    return std::chrono::nanoseconds{std::int64_t{4096} << code};
}

// From code 2 on, steps of 1.5 and 1.33 alternate, so that two steps double. Code 0 comes after 31.
[[nodiscard]] constexpr std::chrono::microseconds rnr_delay(std::uint32_t code) {
    const std::uint32_t step = code == 0 ? 32 : code;
    return std::chrono::microseconds{step == 1 ? 10 : (10 + (5 * (step % 2))) << (step / 2)};
}
static_assert(rnr_delay(12).count() == 640 && rnr_delay(31).count() == 491'520 &&
              rnr_delay(0).count() == 655'360);

inline constexpr std::uint32_t endless_rnr_retries = 7;

struct global_route_header {
    hw::be32 flow;
    static constexpr hw::field<31, 28> version{}; // traffic class and flow label follow

    hw::be32 payload;
    static constexpr hw::field<31, 16> payload_length{};
    static constexpr hw::field<15, 8> next_header{};
    static constexpr hw::field<7, 0> hop_limit{};

    gid source;
    gid destination;

    static constexpr std::uint32_t ip_version = 6;
    static constexpr std::uint32_t transport_header = 0x1b;
};
static_assert(sizeof(global_route_header) == 40);

// What the GRH's payload length counts besides the data: BTH, DETH and ICRC.
inline constexpr std::uint32_t datagram_overhead_bytes = 12 + 8 + 4;

} // namespace uhca::ib
