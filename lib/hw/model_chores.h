// The one bit of *model_link::stalled that the provider tells from the others.
#pragma once

#include <cstdint>

namespace uhca::hw {

// Set while the model's daemon is carrying this process's packets. A poll that finds nothing then
// yields its core, which the daemon may need in order to produce what the poll is waiting for.
inline constexpr unsigned packets_flowing_bit = 62;
inline constexpr std::uint64_t packets_flowing = std::uint64_t{1} << packets_flowing_bit;

} // namespace uhca::hw
