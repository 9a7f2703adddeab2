// InfiniBand packets: the transport's opcodes and headers, an encoder, and a decoder that trusts
// nothing. Source: the InfiniBand Architecture Specification, volume 1, chapters 5, 7.7, 7.8 and 9.
//
// A packet here runs from its LRH to its ICRC. The VCRC belongs to one link: see variant_crc().
#pragma once

#include "hw/qp_context.h"
#include "ib/link.h"

#include <cstddef>
#include <span>
#include <string_view>

namespace uhca::ib {

// The low five bits of the BTH's opcode. The other three are the hw::transport.
enum class operation : std::uint8_t {
    send_first,
    send_middle,
    send_last,
    send_last_immediate,
    send_only,
    send_only_immediate,
    write_first,
    write_middle,
    write_last,
    write_last_immediate,
    write_only,
    write_only_immediate,
    read_request,
    read_response_first,
    read_response_middle,
    read_response_last,
    read_response_only,
    acknowledge,
    atomic_acknowledge,
    compare_swap,
    fetch_add,
};

[[nodiscard]] constexpr bool is_response(operation kind) {
    return kind >= operation::read_response_first && kind <= operation::atomic_acknowledge;
}

// The AETH's syndrome. Its low five bits are a credit count, an RNR timer code or a nak_code.
enum class answer : std::uint8_t { ack = 0, receiver_not_ready = 1, nak = 3 };
enum class nak_code : std::uint8_t { sequence, invalid_request, remote_access, remote_operation };
inline constexpr std::uint8_t no_credit_count = 0x1f;

inline constexpr std::uint8_t management_lane = 15; // of all packets to QP0

inline constexpr std::size_t local_route_header_bytes = 8;
inline constexpr std::size_t invariant_crc_bytes = 4;
inline constexpr std::size_t shortest_packet = local_route_header_bytes + 12 + invariant_crc_bytes;
inline constexpr std::size_t longest_packet_payload = 4096;
// With a GRH, a RETH and immediate data.
inline constexpr std::size_t longest_packet = shortest_packet + 40 + 20 + longest_packet_payload;

// All that a packet's headers say. Fields of headers that its opcode does not have are ignored by
// the encoder, and zero after the decoder.
struct packet_headers {
    // LRH
    std::uint8_t virtual_lane;
    std::uint8_t service_level;
    lid dlid;
    lid slid;

    bool has_grh;
    global_route_header grh; // the encoder fills in its version, length and next header

    // BTH
    hw::transport service;
    operation kind;
    bool solicited;
    bool migrated;
    bool wants_ack;
    std::uint16_t pkey;
    std::uint32_t destination_qpn;
    std::uint32_t psn;

    // DETH
    std::uint32_t qkey;
    std::uint32_t source_qpn;

    // RETH and AtomicETH
    std::uint64_t address;
    std::uint32_t rkey;
    std::uint32_t dma_length;
    std::uint64_t swap_or_add;
    std::uint64_t compare;

    // AETH and AtomicAckETH
    answer verdict;
    std::uint8_t verdict_code;
    std::uint32_t message_sequence;
    std::uint64_t original_value;

    hw::be32 immediate;
};

struct packet {
    packet_headers headers;
    std::span<const std::byte> payload; // without its padding
};

[[nodiscard]] std::size_t encoded_bytes(const packet_headers& headers, std::size_t payload_bytes);

// `out` has room for encoded_bytes(); the result is the part of it that was used.
std::span<std::byte> encode(const packet& content, std::span<std::byte> out);

// The same in two steps, for a payload that is copied into place between them. Here `whole` has
// exactly encoded_bytes(). The first returns where the payload goes; the second sets the ICRC.
std::span<std::byte> encode_headers(const packet_headers& headers, std::size_t payload_bytes,
                                    std::span<std::byte> whole);
void seal(std::span<std::byte> whole);

enum class packet_fault : std::uint8_t {
    none,
    wrong_length,
    unknown_version,
    not_transport,
    unknown_opcode,
    wrong_crc,
};
[[nodiscard]] std::string_view describe(packet_fault fault); // completes "the packet ..."

// Takes any bytes. The payload points into them.
[[nodiscard]] packet_fault decode(std::span<const std::byte> bytes, packet& found);
// The same without checking the ICRC, for a packet that has not left this process.
[[nodiscard]] packet_fault decode_own(std::span<const std::byte> bytes, packet& found);

// What a switch reads. `bytes` has at least local_route_header_bytes.
struct local_route {
    std::uint8_t virtual_lane;
    std::uint8_t service_level;
    lid dlid;
    lid slid;
    std::size_t packet_bytes;
};
[[nodiscard]] local_route local_route_of(std::span<const std::byte> bytes);

// The two bytes that follow the packet on a link.
[[nodiscard]] std::array<std::byte, 2> variant_crc(std::span<const std::byte> whole);

// How far `to` lies after `from`, modulo 2^24.
[[nodiscard]] constexpr std::uint32_t psn_distance(std::uint32_t from, std::uint32_t to) {
    return (to - from) & psn_mask;
}
[[nodiscard]] constexpr std::uint32_t psn_after(std::uint32_t psn, std::uint32_t packets = 1) {
    return (psn + packets) & psn_mask;
}
// Half of all PSNs count as earlier than any given one.
[[nodiscard]] constexpr bool psn_is_before(std::uint32_t a, std::uint32_t b) {
    return psn_distance(b, a) > psn_mask / 2;
}

} // namespace uhca::ib
