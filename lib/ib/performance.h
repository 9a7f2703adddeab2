// Performance management attributes (IBA volume 1, 16.1; OpenSM's ib_types.h).
#pragma once

#include "ib/mad.h"

namespace uhca::ib {

inline constexpr std::uint8_t performance_class_version = 1;

// Bits of ClassPortInfo's capabilities.
namespace performance_capability {
inline constexpr std::uint16_t all_ports = 1U << 8;
inline constexpr std::uint16_t extended_counters = 1U << 9;
inline constexpr std::uint16_t transmit_wait = 1U << 12;
} // namespace performance_capability

// The first 16 are in the order of PortCounters, and of the bits that select them for a reset. Data
// counts words of 4 bytes, headers included.
enum class port_counter : std::uint8_t {
    symbol_errors,
    link_error_recoveries,
    link_downed,
    receive_errors,
    remote_physical_errors,
    switch_relay_errors,
    transmit_discards,
    transmit_constraint_errors,
    receive_constraint_errors,
    link_integrity_errors,
    buffer_overruns,
    vl15_dropped,
    transmit_data,
    receive_data,
    transmit_packets,
    receive_packets,
    transmit_wait,
    multicast_transmit_packets,
    multicast_receive_packets,
};
inline constexpr std::size_t port_counter_count = 19;

namespace port_counters {
inline constexpr mad_attribute id{0x12};
// PortCountersExtended starts alike.
inline constexpr mad_field<8, 8> port{};
inline constexpr mad_field<16, 16> selected{};
inline constexpr mad_field<144, 8> further_selected{};
inline constexpr std::uint8_t all_ports = 0xff;

// A counter's bits, as in a mad_field.
struct place {
    unsigned offset;
    unsigned width;

    [[nodiscard]] constexpr std::uint64_t of(const_mad_bytes bytes) const {
        std::uint64_t word = 0;
        for (unsigned at = offset / 8; at < end_byte(); ++at) {
            word = word << 8 | bytes[at];
        }
        return (word >> shift()) & greatest();
    }
    // A counter stops at its greatest value.
    constexpr void set_saturated(mad_bytes bytes, std::uint64_t value) const {
        std::uint64_t flips = (of(bytes) ^ std::min(value, greatest())) << shift();
        for (unsigned at = end_byte(); at-- > offset / 8; flips >>= 8) {
            bytes[at] ^= static_cast<std::uint8_t>(flips);
        }
    }

    [[nodiscard]] constexpr unsigned end_byte() const { return (offset + width + 7) / 8; }
    [[nodiscard]] constexpr unsigned shift() const { return (8 * end_byte()) - offset - width; }
    [[nodiscard]] constexpr std::uint64_t greatest() const { return ~0ULL >> (64 - width); }
};
// By port_counter, up to transmit_wait.
inline constexpr std::array<place, 17> places{{{32, 16},
                                               {48, 8},
                                               {56, 8},
                                               {64, 16},
                                               {80, 16},
                                               {96, 16},
                                               {112, 16},
                                               {128, 8},
                                               {136, 8},
                                               {152, 4},
                                               {156, 4},
                                               {176, 16},
                                               {192, 32},
                                               {224, 32},
                                               {256, 32},
                                               {288, 32},
                                               {320, 32}}};
} // namespace port_counters

namespace extended_port_counters {
inline constexpr mad_attribute id{0x1d};

// In the order of their places, and of the bits that select them.
enum class counter : std::uint8_t {
    transmit_data,
    receive_data,
    transmit_packets,
    receive_packets,
    unicast_transmit_packets,
    unicast_receive_packets,
    multicast_transmit_packets,
    multicast_receive_packets,
};
inline constexpr std::size_t count = 8;

[[nodiscard]] constexpr port_counters::place place_of(std::size_t index) {
    return {static_cast<unsigned>(64 * (index + 1)), 64};
}
} // namespace extended_port_counters

} // namespace uhca::ib
