// The widths and speeds of links.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <string_view>

namespace uhca::ib {

// As PortInfo and ibv_port_attr encode it.
enum class link_width : std::uint8_t { x1 = 1, x4 = 2, x8 = 4, x12 = 8, x2 = 16 };
// As ibv_port_attr encodes it. PortInfo has the same codes up to QDR.
enum class link_speed : std::uint8_t {
    sdr = 1,
    ddr = 2,
    qdr = 4,
    fdr10 = 8,
    fdr = 16,
    edr = 32,
    hdr = 64,
    ndr = 128,
};

// Each is indexed by the number of the code's bit.
inline constexpr std::array<unsigned, 5> link_lanes{1, 4, 8, 12, 2};
inline constexpr std::array<std::string_view, 8> link_speed_names{"SDR", "DDR", "QDR", "FDR10",
                                                                  "FDR", "EDR", "HDR", "NDR"};
inline constexpr std::array<unsigned, 8> lane_megabits{2'500,  5'000,  10'000, 10'000,
                                                       14'000, 25'000, 50'000, 100'000};

[[nodiscard]] constexpr unsigned lanes_of(link_width width) {
    return link_lanes.at(std::countr_zero(static_cast<unsigned>(width)));
}
[[nodiscard]] constexpr std::string_view name_of(link_speed speed) {
    return link_speed_names.at(std::countr_zero(static_cast<unsigned>(speed)));
}

struct link_rate {
    link_width width = link_width::x4;
    link_speed speed = link_speed::sdr;

    // The nominal figure, as sysfs and the SA give it.
    [[nodiscard]] constexpr unsigned megabits() const {
        return lanes_of(width) * lane_megabits.at(std::countr_zero(static_cast<unsigned>(speed)));
    }

    friend bool operator==(link_rate, link_rate) = default;
};

} // namespace uhca::ib
