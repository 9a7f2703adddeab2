// The bits of *model_link::stalled that the provider tells from the others. The model's daemon sets
// them while it carries this process's packets, and may need the core of a poll that finds nothing.
#pragma once

#include <cstdint>

namespace uhca::hw {

inline constexpr unsigned first_packet_bit = 61;
inline constexpr std::uint64_t packets_flowing = std::uint64_t{1} << first_packet_bit; // it yields
inline constexpr std::uint64_t packets_in_bulk = packets_flowing << 1;                 // it sleeps
inline constexpr std::uint64_t packet_bits = packets_flowing | packets_in_bulk;

} // namespace uhca::hw
