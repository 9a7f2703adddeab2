// How the two modelled cards present themselves, in sysfs, to verbs and to the subnet alike.
#pragma once

#include "hw/chip.h"

#include <array>

namespace uhca::hw {

struct card_identity {
    std::uint16_t pci_device;
    std::array<std::uint16_t, 3> firmware;
    std::uint32_t revision;
    const char* type;
};

[[nodiscard]] constexpr card_identity identity_of(chip mode) {
    return mode == chip::tavor ? card_identity{0x5a44, {3, 5, 0}, 0xa1, "MT23108"}
                               : card_identity{0x6282, {5, 3, 0}, 0xa0, "MT25208"};
}

inline constexpr const char* device_name = "mthca0";
inline constexpr std::uint32_t mellanox_oui = 0x02c9;
inline constexpr std::uint16_t infiniscale_3 = 0xb924; // the switch chip of their time

} // namespace uhca::hw
