// Subnet management packets and their attributes (IBA volume 1, 14.2; OpenSM's ib_types.h).
#pragma once

#include "ib/link_rate.h"
#include "ib/mad.h"

namespace uhca::ib {

inline constexpr std::uint8_t smp_class_version = 1;

// One attribute, as mad::payload() holds it.
using smp_data = std::array<std::uint8_t, 64>;

// These count from the start of the MAD.
namespace smp_header {
inline constexpr mad_field<48, 8> hop_pointer{};
inline constexpr mad_field<56, 8> hop_count{};
inline constexpr mad_field<192, 64> management_key{};
inline constexpr mad_field<256, 16, lid> directed_slid{};
inline constexpr mad_field<272, 16, lid> directed_dlid{};
// Entry 0 of each path is unused.
inline constexpr mad_block<1024, 512> initial_path{};
inline constexpr mad_block<1536, 512> return_path{};
inline constexpr unsigned max_hops = 63;
} // namespace smp_header

// `path` holds the port by which it leaves each node, the sender's first. It may be empty.
[[nodiscard]] constexpr mad make_directed_smp(mad_method method, mad_attribute attribute,
                                              std::uint32_t modifier, const_mad_bytes path = {}) {
    mad made =
        make_mad(mad_class::subnet_directed_route, smp_class_version, method, attribute, modifier);
    path = path.first(std::min<std::size_t>(path.size(), smp_header::max_hops));
    smp_header::hop_count.set(made, static_cast<std::uint8_t>(path.size()));
    smp_header::directed_slid.set(made, permissive_lid);
    smp_header::directed_dlid.set(made, permissive_lid);
    std::ranges::copy(path, smp_header::initial_path.in(made).subspan(1).begin());
    return made;
}

enum class node_type : std::uint8_t { channel_adapter = 1, switch_node = 2, router = 3 };
enum class port_state : std::uint8_t { unchanged, down, init, armed, active };
enum class physical_state : std::uint8_t {
    unchanged = 0,
    sleep = 1,
    polling = 2,
    disabled = 3,
    link_up = 5,
};

// Bits of PortInfo's CapabilityMask.
namespace port_capability {
inline constexpr std::uint32_t is_sm = 1U << 1;
inline constexpr std::uint32_t traps = 1U << 3;
inline constexpr std::uint32_t automatic_migration = 1U << 5;
inline constexpr std::uint32_t sl_mapping = 1U << 6;
inline constexpr std::uint32_t system_image_guid = 1U << 11;
inline constexpr std::uint32_t extended_speeds = 1U << 14;
inline constexpr std::uint32_t communication_management = 1U << 16;
inline constexpr std::uint32_t device_management = 1U << 19;
inline constexpr std::uint32_t capability_notices = 1U << 22;
inline constexpr std::uint32_t client_reregistration = 1U << 25;
} // namespace port_capability

namespace node_description {
inline constexpr mad_attribute id{0x10};
inline constexpr mad_block<0, 512> text{};
} // namespace node_description

namespace node_info {
inline constexpr mad_attribute id{0x11};
inline constexpr std::size_t size = 40;
inline constexpr mad_field<0, 8> base_version{};
inline constexpr mad_field<8, 8> class_version{};
inline constexpr mad_field<16, 8, node_type> type{};
inline constexpr mad_field<24, 8> port_count{};
inline constexpr mad_field<32, 64> system_guid{};
inline constexpr mad_field<96, 64> node_guid{};
inline constexpr mad_field<160, 64> port_guid{};
inline constexpr mad_field<224, 16> partition_capacity{};
inline constexpr mad_field<240, 16> device{};
inline constexpr mad_field<256, 32> revision{};
inline constexpr mad_field<288, 8> local_port{};
inline constexpr mad_field<296, 24> vendor{};
} // namespace node_info

namespace switch_info {
inline constexpr mad_attribute id{0x12};
inline constexpr std::size_t size = 20;
inline constexpr mad_field<0, 16> linear_capacity{};
inline constexpr mad_field<32, 16> multicast_capacity{};
inline constexpr mad_field<48, 16, lid> linear_top{};
inline constexpr mad_field<64, 8> default_port{};
inline constexpr mad_field<72, 8> default_multicast_primary_port{};
inline constexpr mad_field<80, 8> default_multicast_other_port{};
inline constexpr mad_field<88, 5> life_time{};
inline constexpr mad_flag<93> port_state_change{}; // a Set with 1 clears it
inline constexpr mad_field<112, 16> enforcement_capacity{};
inline constexpr mad_flag<128> can_enforce_inbound{};
inline constexpr mad_flag<129> can_enforce_outbound{};
inline constexpr mad_flag<132> enhanced_port0{};
inline constexpr mad_field<144, 16, lid> multicast_top{};
} // namespace switch_info

// The modifier is the block.
namespace guid_info {
inline constexpr mad_attribute id{0x14};
inline constexpr std::size_t block_length = 8;
inline constexpr mad_field<0, 64> entry{}; // of bytes that start at that entry
} // namespace guid_info

// The modifier's low byte is the port; on an HCA, 0 is the one that the SMP came in by.
namespace port_info {
inline constexpr mad_attribute id{0x15};
inline constexpr mad_field<0, 64> management_key{};
inline constexpr mad_field<64, 64> gid_prefix{};
inline constexpr mad_field<128, 16, lid> base_lid{};
inline constexpr mad_field<144, 16, lid> sm_lid{};
inline constexpr mad_field<160, 32> capabilities{};
inline constexpr mad_field<208, 16> key_lease_seconds{};
inline constexpr mad_field<224, 8> local_port{};
inline constexpr mad_field<232, 8> widths_enabled{};
inline constexpr mad_field<240, 8> widths_supported{};
inline constexpr mad_field<248, 8, link_width> active_width{};
inline constexpr mad_field<256, 4> speeds_supported{};
inline constexpr mad_field<260, 4, port_state> state{};
inline constexpr mad_field<264, 4, physical_state> physical{};
inline constexpr mad_field<268, 4, physical_state> link_down_default{};
inline constexpr mad_field<272, 2> key_protection{};
inline constexpr mad_field<277, 3> lmc{};
inline constexpr mad_field<280, 4> active_speed{};
inline constexpr mad_field<284, 4> speeds_enabled{};
inline constexpr mad_field<288, 4> neighbour_mtu{};
inline constexpr mad_field<292, 4> sm_service_level{};
inline constexpr mad_field<296, 4> lane_capacity{};
inline constexpr mad_field<304, 8> high_priority_limit{};
inline constexpr mad_field<312, 8> high_arbitration_capacity{};
inline constexpr mad_field<320, 8> low_arbitration_capacity{};
inline constexpr mad_field<328, 4> init_type_reply{};
inline constexpr mad_field<332, 4> mtu_capacity{};
inline constexpr mad_field<336, 3> stall_count{};
inline constexpr mad_field<339, 5> head_of_queue_life{};
inline constexpr mad_field<344, 4> operational_lanes{};
inline constexpr mad_flag<348> enforces_inbound{};
inline constexpr mad_flag<349> enforces_outbound{};
inline constexpr mad_field<352, 16> key_violations{};
inline constexpr mad_field<368, 16> pkey_violations{};
inline constexpr mad_field<384, 16> qkey_violations{};
inline constexpr mad_field<400, 8> guid_capacity{};
inline constexpr mad_flag<408> client_reregister{};
inline constexpr mad_field<411, 5> subnet_timeout{};
inline constexpr mad_field<419, 5> response_time{};
inline constexpr mad_field<424, 8> error_thresholds{};
// Bit 0 is FDR, and so on up to NDR.
inline constexpr mad_field<496, 4> active_extended_speed{};
inline constexpr mad_field<500, 4> extended_speeds_supported{};
inline constexpr mad_field<507, 5> extended_speeds_enabled{};

// PortInfo shows FDR10 as QDR. Empty fields and several bits in one read as the lowest code.
[[nodiscard]] constexpr link_rate rate_of(const_mad_bytes info) {
    const auto lowest = [](unsigned bits, unsigned known) {
        return (bits & known) != 0 ? 1U << std::countr_zero(bits) : 1U;
    };
    const unsigned extended = active_extended_speed.of(info);
    return {static_cast<link_width>(lowest(static_cast<unsigned>(active_width.of(info)), 0x1f)),
            static_cast<link_speed>(extended != 0 ? lowest(extended, 0xf) << 4
                                                  : lowest(active_speed.of(info), 0x7))};
}
} // namespace port_info

// The modifier has the block in its low half, and a switch's port in its high half.
namespace pkey_table {
inline constexpr mad_attribute id{0x16};
inline constexpr std::size_t block_length = 32;
inline constexpr mad_field<0, 16> entry{}; // of bytes that start at that entry
} // namespace pkey_table

// On a switch the modifier has the input port in its second byte, and the output port in its first.
namespace sl_to_vl_table {
inline constexpr mad_attribute id{0x17};
inline constexpr mad_field<0, 64> lanes{}; // four bits each, SL 0 first
} // namespace sl_to_vl_table

// The modifier has the block in its high half (1 is low priority, 3 high), and the port below.
namespace vl_arbitration_table {
inline constexpr mad_attribute id{0x18};
} // namespace vl_arbitration_table

// The modifier is the block. Each byte is a LID's port.
namespace linear_forwarding_table {
inline constexpr mad_attribute id{0x19};
inline constexpr std::size_t block_length = 64;
inline constexpr std::uint8_t no_port = 0xff;
} // namespace linear_forwarding_table

// Each entry is a mask of 16 ports, from port 16 * position on.
namespace multicast_forwarding_table {
inline constexpr mad_attribute id{0x1b};
inline constexpr std::size_t block_length = 32;
inline constexpr hw::field<31, 28> position{}; // in the modifier
inline constexpr hw::field<8, 0> block{};
inline constexpr mad_field<0, 16> entry{}; // of bytes that start at that entry
} // namespace multicast_forwarding_table

namespace sm_info {
inline constexpr mad_attribute id{0x20};
inline constexpr std::size_t size = 21;
inline constexpr mad_field<0, 64> guid{};
inline constexpr mad_field<64, 64> key{};
inline constexpr mad_field<128, 32> activity{};
inline constexpr mad_field<160, 4> priority{};
inline constexpr mad_field<164, 4> state{};
} // namespace sm_info

// Mellanox's own attribute, the only one that tells FDR10 from QDR. The modifier is the port.
namespace mellanox_port_info {
inline constexpr mad_attribute id{0xff90};
inline constexpr mad_flag<63> supports_fdr10{};
inline constexpr mad_flag<95> enables_fdr10{};
inline constexpr mad_flag<127> runs_fdr10{};
} // namespace mellanox_port_info

// The payload of a trap.
namespace notice {
enum class trap : std::uint16_t {
    link_state_changed = 128,
    capabilities_changed = 144,
    bad_management_key = 256,
};
enum class urgency : std::uint8_t { fatal, urgent, security, subnet_management, informational };

inline constexpr mad_flag<0> is_generic{};
inline constexpr mad_field<1, 7, urgency> type{};
inline constexpr mad_field<8, 24, node_type> producer{};
inline constexpr mad_field<32, 16, trap> number{};
inline constexpr mad_field<48, 16, lid> issuer{};
inline constexpr mad_block<80, 432> details{};

inline constexpr mad_field<80, 16, lid> switch_lid{}; // trap 128
// Trap 144. Trap 256 has the offender's LID in the same place.
inline constexpr mad_field<96, 16, lid> port_lid{};
inline constexpr mad_field<128, 32> capabilities{};
// Trap 256.
inline constexpr mad_field<128, 8, mad_method> refused_method{};
inline constexpr mad_field<144, 16, mad_attribute> refused_attribute{};
inline constexpr mad_field<160, 32> refused_modifier{};
inline constexpr mad_field<192, 64> refused_management_key{};
} // namespace notice

} // namespace uhca::ib
