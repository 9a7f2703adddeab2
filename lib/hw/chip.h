// The chips, their PCI identities and their limits.
// Sources: Linux's mthca_main.c, and ibv_devinfo listings of an MT25208 in both of its modes.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

namespace uhca::hw {

// Tavor is any card in Tavor mode; Arbel is any mem-free card.
enum class chip : std::uint8_t { tavor, arbel };

[[nodiscard]] constexpr const char* name_of(chip mode) {
    return mode == chip::tavor ? "tavor" : "arbel";
}

inline constexpr std::uint16_t pci_vendor_mellanox = 0x15b3;
inline constexpr std::uint16_t pci_vendor_topspin = 0x1867;

struct pci_device {
    std::uint16_t id;
    chip mode;
};

// Both vendors sell each of these.
inline constexpr std::array<pci_device, 5> pci_devices{{
    {0x5a44, chip::tavor}, // MT23108
    {0x6278, chip::tavor}, // MT25208 with compatibility firmware
    {0x6282, chip::arbel}, // MT25208 with native firmware
    {0x6274, chip::arbel}, // MT25204 (Sinai)
    {0x5e8c, chip::arbel}, // MT25204, older id
}};

struct chip_limits {
    std::uint32_t queue_depth;
    std::uint32_t sges;
    std::uint32_t srq_sges;
    std::uint32_t descriptor_bytes;
    std::uint32_t pds;
};

[[nodiscard]] constexpr chip_limits limits_of(chip mode) {
    return mode == chip::tavor ? chip_limits{65535, 59, 31, 1008, 32768}
                               : chip_limits{16384, 27, 27, 496, 32764};
}

// A table's lowest entries belong to the firmware; the rest is what the device advertises.
struct table_size {
    std::uint32_t entries;
    std::uint32_t reserved;

    [[nodiscard]] constexpr std::uint32_t usable() const { return entries - reserved; }
    // An object's number is its index, with a count of reuses in the bits above.
    [[nodiscard]] constexpr std::uint32_t index_of(std::uint32_t number) const {
        return number & (entries - 1);
    }
};

inline constexpr table_size qp_table{1U << 16, 1024};
inline constexpr table_size cq_table{1U << 16, 128};
inline constexpr table_size srq_table{1U << 10, 64};
inline constexpr table_size mpt_table{1U << 17, 16};

inline constexpr std::uint32_t max_cqes = 131071;
inline constexpr std::uint32_t max_responder_reads = 4;
inline constexpr std::uint32_t max_initiator_reads = 128;
inline constexpr std::uint32_t max_multicast_groups = 8192;
inline constexpr std::uint32_t max_multicast_members = 56;
inline constexpr std::uint32_t max_message_bytes = 1U << 31;
inline constexpr std::uint32_t pkey_table_length = 64;
inline constexpr std::uint32_t gid_table_length = 32;
inline constexpr std::uint32_t port_count = 2;

// An lkey or rkey. Arbel rotates the MPT number, so that the low byte is not part of the index.
enum class memory_key : std::uint32_t {};

[[nodiscard]] constexpr std::uint8_t key_rotation(chip mode) {
    return mode == chip::arbel ? 8 : 0;
}

[[nodiscard]] constexpr memory_key key_of(chip mode, std::uint32_t mpt_number) {
    return memory_key{std::rotl(mpt_number, key_rotation(mode))};
}

[[nodiscard]] constexpr std::uint32_t mpt_index_of(chip mode, memory_key key) {
    return mpt_table.index_of(static_cast<std::uint32_t>(key) >> key_rotation(mode));
}

} // namespace uhca::hw
