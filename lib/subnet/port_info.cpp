// PortInfo: what a port starts with, its rate, and what a Set may change.

#include "hca/state.h"
#include "subnet/agents.h"

namespace uhca::subnet {
namespace {

namespace info = ib::port_info;
namespace capability = ib::port_capability;
using ib::link_speed;
using ib::link_width;
using ib::physical_state;
using ib::port_state;

constexpr std::uint8_t eight_data_lanes = 4;
constexpr std::uint8_t arbitration_entries = 8;
constexpr std::uint8_t subnet_timeout = 18;
constexpr std::uint8_t response_time = 16;
constexpr unsigned extended_speed_shift = 4; // from FDR's bit in link_speed to its bit in PortInfo
constexpr unsigned basic_speeds = 0x7;

constexpr std::array widest_first{link_width::x12, link_width::x8, link_width::x4, link_width::x2,
                                  link_width::x1};

bool is_base_port0(const port& end) {
    return end.number == 0 && !end.owner.enhanced_port0;
}

// In link_speed's bits.
unsigned enabled_speeds(const port& end) {
    return info::speeds_enabled.of(end.info) |
           (unsigned{info::extended_speeds_enabled.of(end.info)} << extended_speed_shift);
}

// A mask of things to enable: 0 leaves it, and `all` stands for whatever is supported.
template <typename Enabled, typename Supported>
bool set_enabled(Enabled enabled, Supported supported, unsigned all, ib::const_mad_bytes wanted,
                 ib::smp_data& next) {
    const auto mask = enabled.of(wanted) == all ? supported.of(next) : enabled.of(wanted);
    if (enabled.of(wanted) != 0) {
        enabled.set(next, mask);
    }
    return (mask & ~supported.of(next)) == 0;
}

// A field for which 0 means no change.
template <typename Field, typename Value>
bool set_up_to(Field field, Value greatest, ib::const_mad_bytes wanted, ib::smp_data& next) {
    if (field.of(wanted) != Value{}) {
        field.set(next, field.of(wanted));
    }
    return field.of(wanted) <= greatest;
}

template <typename... Fields>
void copy_fields(ib::const_mad_bytes from, ib::smp_data& to, Fields... fields) {
    (fields.set(to, fields.of(from)), ...);
}

bool set_link_fields(const port& target, ib::const_mad_bytes wanted, ib::smp_data& next) {
    constexpr unsigned all_widths = 0xff;
    constexpr unsigned all_speeds = 0xf;
    constexpr unsigned all_extended_speeds = 31;
    constexpr unsigned no_extended_speeds = 30;
    copy_fields(wanted, next, info::high_priority_limit, info::error_thresholds);
    if (!target.is_end_port()) {
        copy_fields(wanted, next, info::stall_count, info::head_of_queue_life,
                    info::enforces_inbound, info::enforces_outbound);
    }
    if (info::extended_speeds_enabled.of(wanted) == no_extended_speeds) {
        info::extended_speeds_enabled.set(next, 0);
    } else if (!set_enabled(info::extended_speeds_enabled, info::extended_speeds_supported,
                            all_extended_speeds, wanted, next)) {
        return false;
    }
    return set_enabled(info::widths_enabled, info::widths_supported, all_widths, wanted, next) &&
           set_enabled(info::speeds_enabled, info::speeds_supported, all_speeds, wanted, next) &&
           set_up_to(info::link_down_default, physical_state::polling, wanted, next) &&
           set_up_to(info::neighbour_mtu, target.owner.mtu, wanted, next) &&
           set_up_to(info::operational_lanes, eight_data_lanes, wanted, next);
}

bool set_address_fields(const port& target, ib::const_mad_bytes wanted, ib::smp_data& next) {
    copy_fields(wanted, next, info::management_key, info::gid_prefix, info::base_lid, info::sm_lid,
                info::key_lease_seconds, info::key_protection, info::sm_service_level,
                info::subnet_timeout, info::init_type_reply, info::key_violations,
                info::pkey_violations, info::qkey_violations);
    if (!is_base_port0(target)) {
        copy_fields(wanted, next, info::lmc);
    }
    return !ib::is_multicast(info::base_lid.of(wanted)) &&
           !ib::is_multicast(info::sm_lid.of(wanted));
}

// A manager may only step from Init to Armed to Active, or take the link down.
bool set_state(ib::const_mad_bytes wanted, ib::smp_data& next) {
    const port_state state = info::state.of(wanted);
    const port_state now = info::state.of(next);
    if (info::physical.of(wanted) > physical_state::disabled) {
        return false;
    }
    if ((state == port_state::armed && now == port_state::init) ||
        (state == port_state::active && now == port_state::armed)) {
        info::state.set(next, state);
        return true;
    }
    return state <= port_state::down;
}

bool apply(network& subnet, port& target, ib::const_mad_bytes wanted) {
    ib::smp_data next = target.info;
    const bool is_valid = (!target.is_end_port() || set_address_fields(target, wanted, next)) &&
                          (is_base_port0(target) ||
                           (set_link_fields(target, wanted, next) && set_state(wanted, next)));
    if (!is_valid) {
        return false;
    }
    const bool reregisters = !target.owner.is_switch() && info::client_reregister.of(wanted);
    if (std::exchange(target.info, next) != next || reregisters) {
        subnet.publish(target, reregisters ? port_change::reregister : port_change::attributes);
    }
    const physical_state physical = info::physical.of(wanted);
    if (target.number != 0 &&
        (physical != physical_state::unchanged || info::state.of(wanted) == port_state::down)) {
        if (physical != physical_state::unchanged) {
            // A port that sleeps is woken at once by its neighbour's polling.
            info::physical.set(target.info, std::max(physical, physical_state::polling));
        }
        subnet.train(target, true);
        subnet.publish(target);
    }
    return true;
}

} // namespace

void initialise_port_info(port& added) {
    const bool is_inner = added.number == 0;
    ib::smp_data& fields = added.info;
    fit_to_cable(added, {});
    show_rate(added, {});
    info::state.set(fields, is_inner ? port_state::init : port_state::down);
    if (is_base_port0(added)) {
        info::state.set(fields, port_state::active);
    }
    info::physical.set(fields, is_inner ? physical_state::link_up : physical_state::polling);
    info::link_down_default.set(fields, physical_state::polling);
    info::mtu_capacity.set(fields, added.owner.mtu);
    info::neighbour_mtu.set(fields, added.owner.mtu);
    info::lane_capacity.set(fields, eight_data_lanes);
    info::operational_lanes.set(fields, eight_data_lanes);
    info::high_arbitration_capacity.set(fields, arbitration_entries);
    info::low_arbitration_capacity.set(fields, arbitration_entries);
    if (added.is_end_port()) {
        constexpr std::uint32_t of_all = capability::traps | capability::sl_mapping |
                                         capability::system_image_guid |
                                         capability::capability_notices;
        constexpr std::uint32_t of_hosts =
            capability::automatic_migration | capability::client_reregistration;
        info::capabilities.set(fields, of_all | (is_inner ? 0 : of_hosts));
        info::gid_prefix.set(fields, ib::default_subnet_prefix);
        info::guid_capacity.set(fields, hw::gid_table_length);
        info::subnet_timeout.set(fields, subnet_timeout);
        info::response_time.set(fields, response_time);
    }
}

// A port supports nothing better than its cable, so that no tool finds the link degraded.
void fit_to_cable(port& end, ib::link_rate rate) {
    end.cable_rate = rate;
    auto widths = static_cast<std::uint8_t>(rate.width);
    for (const link_width narrower : {link_width::x1, link_width::x4, link_width::x8}) {
        if (ib::lanes_of(narrower) < ib::lanes_of(rate.width)) {
            widths |= static_cast<std::uint8_t>(narrower);
        }
    }
    info::widths_supported.set(end.info, widths);
    info::widths_enabled.set(end.info, widths);

    const unsigned speeds = (2 * static_cast<unsigned>(rate.speed)) - 1;
    info::speeds_supported.set(end.info, speeds & basic_speeds);
    info::speeds_enabled.set(end.info, speeds & basic_speeds);
    const auto extended = static_cast<std::uint8_t>(speeds >> extended_speed_shift);
    info::extended_speeds_supported.set(end.info, extended);
    info::extended_speeds_enabled.set(end.info, extended);
    if (extended != 0) {
        port& speaker = end.is_end_port() ? end : end.owner.ports[0];
        info::capabilities.set(speaker.info, speaker.capabilities() | capability::extended_speeds);
    }
}

std::optional<ib::link_rate> common_rate(const port& one, const port& other) {
    const unsigned widths = info::widths_enabled.of(one.info) & info::widths_enabled.of(other.info);
    const unsigned speeds = enabled_speeds(one) & enabled_speeds(other);
    const auto* width = std::ranges::find_if(widest_first, [widths](link_width each) {
        return (widths & static_cast<unsigned>(each)) != 0;
    });
    if (width == widest_first.end() || speeds == 0) {
        return std::nullopt;
    }
    return ib::link_rate{*width, static_cast<link_speed>(std::bit_floor(speeds))};
}

void show_rate(port& end, ib::link_rate rate) {
    const auto speed = static_cast<std::uint8_t>(rate.speed);
    info::active_width.set(end.info, rate.width);
    info::active_speed.set(end.info, std::min(speed, static_cast<std::uint8_t>(link_speed::qdr)));
    info::active_extended_speed.set(end.info, speed >> extended_speed_shift);
}

ib::mad_status access_port_info(const agent_call& call) {
    port* target = call.named_port(static_cast<std::uint8_t>(call.mad.modifier()));
    if (target == nullptr) {
        return ib::mad_status::invalid_value;
    }
    if (hca::port* counted = hardware_of(*target)) {
        add_violations(*target, info::pkey_violations,
                       counted->pkey_violations.atomic().exchange(0));
        add_violations(*target, info::qkey_violations,
                       counted->qkey_violations.atomic().exchange(0));
    }
    const ib::mad_bytes payload = call.mad.payload();
    const bool is_valid = !call.is_set() || apply(call.subnet, *target, payload);
    std::ranges::copy(target->info, payload.begin());
    info::local_port.set(payload, call.entry.number);
    if (!call.is_set() && info::key_protection.of(call.end.info) != 0 &&
        ib::smp_header::management_key.of(call.mad) != info::management_key.of(call.end.info)) {
        info::management_key.set(payload, 0);
    }
    return is_valid ? ib::mad_status::success : ib::mad_status::invalid_value;
}

} // namespace uhca::subnet
