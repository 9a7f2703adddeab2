// Device management, class version 1 (IBA volume 1, 16.3; srptools reads the same layouts).
#pragma once

#include "ib/mad.h"

namespace uhca::ib::dm {

inline constexpr std::uint8_t class_version = 1;

namespace status {
inline constexpr mad_status no_controller{0x100};
inline constexpr mad_status no_service_entries{0x200};
} // namespace status

namespace unit_info {
inline constexpr mad_attribute id{0x10};
inline constexpr mad_field<0, 16> change{};
inline constexpr mad_field<16, 8> slot_count{};
inline constexpr mad_block<32, 1024> slots{}; // four bits for each, the high ones first
enum class slot : std::uint8_t { empty = 0, occupied = 1, absent = 0xf };
} // namespace unit_info

// The modifier is the slot, from 1.
namespace controller_profile {
inline constexpr mad_attribute id{0x11};
inline constexpr mad_field<0, 64> guid{};
inline constexpr mad_field<64, 24> vendor{};
inline constexpr mad_field<96, 32> device{};
inline constexpr mad_field<160, 24> subsystem_vendor{};
inline constexpr mad_field<224, 16> io_class{};
inline constexpr mad_field<240, 16> io_subclass{};
inline constexpr mad_field<256, 16> protocol{};
inline constexpr mad_field<272, 16> protocol_version{};
inline constexpr mad_field<320, 16> send_depth{};
inline constexpr mad_field<344, 8> read_depth{};
inline constexpr mad_field<352, 32> send_size{};
inline constexpr mad_field<384, 32> rdma_size{};
inline constexpr mad_field<416, 8> operations{};
inline constexpr mad_field<432, 8> service_count{};
inline constexpr mad_block<512, 512> description{};
} // namespace controller_profile

// The modifier holds the slot, the last entry and the first, in 16, 8 and 8 bits.
namespace service_entries {
inline constexpr mad_attribute id{0x12};
inline constexpr std::size_t most = 4;
inline constexpr std::size_t entry_size = 48;
inline constexpr mad_block<0, 320> name{};
inline constexpr mad_field<320, 64> service_id{};
} // namespace service_entries

} // namespace uhca::ib::dm
