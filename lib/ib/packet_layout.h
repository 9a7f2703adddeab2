// The headers of a packet as they lie on the wire, in their order. The GRH is in link.h.
// Source: the InfiniBand Architecture Specification, volume 1, chapter 5.2.
#pragma once

#include "ib/packet.h"

namespace uhca::ib::layout {

using hw::be32;
using hw::field;
using hw::flag;

// Headers are aligned to four bytes only.
struct double_word {
    be32 high;
    be32 low;

    [[nodiscard]] static constexpr double_word of(std::uint64_t value) {
        return {be32{static_cast<std::uint32_t>(value >> 32)},
                be32{static_cast<std::uint32_t>(value)}};
    }
    [[nodiscard]] constexpr std::uint64_t value() const {
        return (std::uint64_t{high.value()} << 32) | low.value();
    }
};

struct lrh {
    be32 destination;
    static constexpr field<31, 28, std::uint8_t> virtual_lane{};
    static constexpr field<27, 24> version{};
    static constexpr field<23, 20, std::uint8_t> service_level{};
    static constexpr flag<17> has_transport{};
    static constexpr flag<16> has_grh{};
    static constexpr field<15, 0, lid> dlid{};

    be32 source;
    static constexpr field<26, 16> words{}; // up to and including the ICRC
    static constexpr field<15, 0, lid> slid{};
};
static_assert(sizeof(lrh) == local_route_header_bytes);

struct bth {
    be32 opcode;
    static constexpr field<31, 29, hw::transport> service{};
    static constexpr field<28, 24, operation> kind{};
    static constexpr flag<23> solicited{};
    static constexpr flag<22> migrated{};
    static constexpr field<21, 20> padding{};
    static constexpr field<19, 16> version{};
    static constexpr field<15, 0, std::uint16_t> pkey{};

    be32 destination;
    static constexpr field<31, 24> variant{};
    static constexpr field<23, 0> qpn{};

    be32 sequence;
    static constexpr flag<31> wants_ack{};
    static constexpr field<23, 0> psn{};
};
static_assert(sizeof(bth) == 12);

struct deth {
    be32 qkey;
    be32 source;
    static constexpr field<23, 0> qpn{};
};
static_assert(sizeof(deth) == 8);

struct reth {
    double_word address;
    be32 rkey;
    be32 dma_length;
};
static_assert(sizeof(reth) == 16);

struct atomic_eth {
    double_word address;
    be32 rkey;
    double_word swap_or_add;
    double_word compare;
};
static_assert(sizeof(atomic_eth) == 28 && offsetof(atomic_eth, swap_or_add) == 12);

struct aeth {
    be32 word;
    static constexpr field<30, 29, answer> verdict{};
    static constexpr field<28, 24, std::uint8_t> code{};
    static constexpr field<23, 0> message_sequence{};
};
static_assert(sizeof(aeth) == 4);

} // namespace uhca::ib::layout
