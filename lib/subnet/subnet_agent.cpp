// The SMA's attributes, other than PortInfo. Each handler applies a Set, and then answers as a Get.

#include "hw/identity.h"
#include "subnet/agents.h"

namespace uhca::subnet {
namespace {

using ib::mad_status;

constexpr hw::field<31, 16> high_half{};
constexpr hw::field<15, 0> low_half{};

ib::mad_bytes cleared_payload(const agent_call& call) {
    std::ranges::fill(call.mad.payload(), 0);
    return call.mad.payload();
}

// The bytes from one entry of a table on.
template <typename Field>
ib::mad_bytes entry_at(const agent_call& call, Field /*entry*/, std::size_t index) {
    return call.mad.payload().subspan(index * Field::end_byte);
}

mad_status access_node_description(const agent_call& call) {
    std::ranges::copy(call.end.owner.description, cleared_payload(call).begin());
    return call.is_set() ? mad_status::unsupported_attribute : mad_status::success;
}

mad_status access_node_info(const agent_call& call) {
    namespace info = ib::node_info;
    const node& owner = call.end.owner;
    const ib::mad_bytes answer = cleared_payload(call);
    info::base_version.set(answer, ib::mad_base_version);
    info::class_version.set(answer, ib::smp_class_version);
    info::type.set(answer, owner.type);
    info::port_count.set(answer, static_cast<std::uint8_t>(owner.port_count));
    info::system_guid.set(answer, owner.system_guid);
    info::node_guid.set(answer, owner.guid);
    info::port_guid.set(answer, call.end.guid);
    info::partition_capacity.set(answer, hw::pkey_table_length);
    info::device.set(answer, owner.device);
    info::revision.set(answer, hw::identity_of(owner.chip).revision);
    info::local_port.set(answer, call.entry.number);
    info::vendor.set(answer, owner.vendor);
    return call.is_set() ? mad_status::unsupported_attribute : mad_status::success;
}

bool set_switch_info(const agent_call& call) {
    namespace info = ib::switch_info;
    node& owner = call.end.owner;
    const ib::const_mad_bytes wanted = call.mad.payload();
    const ib::lid top = info::linear_top.of(wanted);
    if (ib::is_multicast(top)) {
        return false;
    }
    const auto take = [&](auto... fields) {
        (fields.set(owner.switch_info, fields.of(wanted)), ...);
    };
    take(info::linear_top, info::default_port, info::default_multicast_primary_port,
         info::default_multicast_other_port, info::life_time);
    if (info::port_state_change.of(wanted)) {
        info::port_state_change.set(owner.switch_info, false);
    }
    if (owner.tables->linear_top.get() != top) {
        call.subnet.begin_route_change();
        owner.tables->linear_top.set(top);
        call.subnet.end_route_change();
    }
    return true;
}

mad_status access_switch_info(const agent_call& call) {
    const bool is_valid = !call.is_set() || set_switch_info(call);
    std::ranges::copy(call.end.owner.switch_info, call.mad.payload().begin());
    return is_valid ? mad_status::success : mad_status::invalid_value;
}

mad_status access_guids(const agent_call& call) {
    using ib::guid_info::block_length;
    using ib::guid_info::entry;
    if (call.mad.modifier() >= hw::gid_table_length / block_length) {
        return mad_status::invalid_value;
    }
    const std::size_t first = call.mad.modifier() * block_length;
    for (std::size_t index = 0; index < block_length; ++index) {
        const ib::mad_bytes bytes = entry_at(call, entry, index);
        if (call.is_set()) {
            call.end.agent().alias_guids[first + index] = entry.of(bytes);
        }
        entry.set(bytes, call.end.guid_at(first + index));
    }
    if (call.is_set()) {
        call.subnet.publish(call.end);
    }
    return mad_status::success;
}

// On an HCA, the tables are always those of the port that is asked.
port* port_with_table(const agent_call& call, unsigned number) {
    return call.named_port(call.end.owner.is_switch() ? number : 0);
}

mad_status access_pkeys(const agent_call& call) {
    using ib::pkey_table::block_length;
    using ib::pkey_table::entry;
    port* target = port_with_table(call, high_half.of(call.mad.modifier()));
    const std::size_t first = low_half.of(call.mad.modifier()) * block_length;
    if (target == nullptr ||
        first >= (target->is_end_port() ? hw::pkey_table_length : hca::switch_pkey_table_length)) {
        return mad_status::invalid_value;
    }
    const auto before = target->pkeys;
    for (std::size_t index = 0; index < block_length; ++index) {
        if (call.is_set()) {
            target->pkeys[first + index] = entry.of(entry_at(call, entry, index));
        } else {
            entry.set(entry_at(call, entry, index), target->pkeys[first + index]);
        }
    }
    if (target->pkeys != before) {
        call.subnet.publish(*target);
    }
    return mad_status::success;
}

mad_status access_lanes(const agent_call& call) {
    constexpr std::uint64_t each_level_on_its_own_lane = 0x0123'4567'0123'4567;
    port* out = port_with_table(call, static_cast<std::uint8_t>(call.mad.modifier()));
    const port* in = port_with_table(call, static_cast<std::uint8_t>(call.mad.modifier() >> 8));
    if (out == nullptr || in == nullptr) {
        return mad_status::invalid_value;
    }
    auto& tables = out->agent().lanes_by_input_port;
    if (call.is_set()) {
        tables[in->number] = ib::sl_to_vl_table::lanes.of(call.mad.payload());
    }
    const auto found = tables.find(in->number);
    ib::sl_to_vl_table::lanes.set(
        cleared_payload(call), found != tables.end() ? found->second : each_level_on_its_own_lane);
    return mad_status::success;
}

mad_status access_arbitration(const agent_call& call) {
    constexpr unsigned low_priority = 1;
    constexpr unsigned high_priority = 3;
    constexpr std::size_t entry_bytes = 2;
    port* target = port_with_table(call, low_half.of(call.mad.modifier()));
    const auto block = static_cast<std::uint16_t>(high_half.of(call.mad.modifier()));
    if (target == nullptr || (block != low_priority && block != high_priority)) {
        return mad_status::invalid_value;
    }
    const std::size_t entries = ib::port_info::low_arbitration_capacity.of(target->info);
    auto [stored, is_new] = target->agent().arbitration_blocks.try_emplace(block);
    if (call.is_set()) {
        std::copy_n(call.mad.payload().begin(), entries * entry_bytes, stored->second.begin());
    } else if (is_new) { // every lane once, with equal weights and low priority
        for (std::size_t lane = 0; lane < entries; ++lane) {
            stored->second[lane * entry_bytes] = static_cast<std::uint8_t>(lane);
            stored->second[(lane * entry_bytes) + 1] = block == low_priority ? 1 : 0;
        }
    }
    std::ranges::copy(stored->second, call.mad.payload().begin());
    return mad_status::success;
}

mad_status access_linear_table(const agent_call& call) {
    using ib::linear_forwarding_table::block_length;
    hca::forwarding_tables& tables = *call.end.owner.tables;
    const std::size_t first = std::size_t{call.mad.modifier()} * block_length;
    if (first >= tables.linear.size()) {
        return mad_status::invalid_value;
    }
    const ib::mad_bytes ports = call.mad.payload();
    bool has_changed = false;
    for (std::size_t index = 0; index < block_length; ++index) {
        const std::uint8_t now = tables.port_for(first + index);
        if (!call.is_set()) {
            ports[index] = now;
        } else if (ports[index] != now) {
            if (!std::exchange(has_changed, true)) {
                call.subnet.begin_route_change();
            }
            tables.set_port(first + index, ports[index]);
        }
    }
    if (has_changed) {
        call.subnet.end_route_change();
    }
    return mad_status::success;
}

// The engine keeps no multicast route, so it need not be told.
mad_status access_multicast_table(const agent_call& call) {
    namespace table = ib::multicast_forwarding_table;
    constexpr unsigned ports_per_mask = 16;
    const node& owner = call.end.owner;
    const std::size_t first = table::block.of(call.mad.modifier()) * table::block_length;
    const unsigned position = table::position.of(call.mad.modifier());
    if (first >= hca::multicast_table_length || position * ports_per_mask > owner.port_count) {
        return mad_status::invalid_value;
    }
    const unsigned ports =
        std::min(ports_per_mask, owner.port_count + 1 - (position * ports_per_mask));
    for (std::size_t index = 0; index < table::block_length; ++index) {
        os::cell<std::uint16_t>& mask = owner.tables->multicast[first + index][position];
        const ib::mad_bytes bytes = entry_at(call, table::entry, index);
        if (call.is_set()) {
            mask.set(static_cast<std::uint16_t>(table::entry.of(bytes) & ((1U << ports) - 1)));
        }
        table::entry.set(bytes, mask.get());
    }
    return mad_status::success;
}

// A Set changes nothing: a cable that can run FDR10 does so whenever QDR is enabled.
mad_status access_mellanox_port_info(const agent_call& call) {
    namespace info = ib::mellanox_port_info;
    const port* target = call.named_port(static_cast<std::uint8_t>(call.mad.modifier()));
    if (target == nullptr) {
        return mad_status::invalid_value;
    }
    const ib::mad_bytes answer = cleared_payload(call);
    info::supports_fdr10.set(answer, target->cable_rate.speed == ib::link_speed::fdr10);
    info::enables_fdr10.set(answer, target->cable_rate.speed == ib::link_speed::fdr10);
    info::runs_fdr10.set(answer, target->rate().speed == ib::link_speed::fdr10);
    return mad_status::success;
}

template <attribute_handler Handler>
mad_status on_switches(const agent_call& call) {
    return call.end.owner.is_switch() ? Handler(call) : mad_status::unsupported_attribute;
}

constexpr std::array<std::pair<ib::mad_attribute, attribute_handler>, 11> handlers{{
    {ib::port_info::id, access_port_info},
    {ib::linear_forwarding_table::id, on_switches<access_linear_table>},
    {ib::node_info::id, access_node_info},
    {ib::pkey_table::id, access_pkeys},
    {ib::node_description::id, access_node_description},
    {ib::switch_info::id, on_switches<access_switch_info>},
    {ib::multicast_forwarding_table::id, on_switches<access_multicast_table>},
    {ib::guid_info::id, access_guids},
    {ib::sl_to_vl_table::id, access_lanes},
    {ib::vl_arbitration_table::id, access_arbitration},
    {ib::mellanox_port_info::id, access_mellanox_port_info},
}};

} // namespace

attribute_handler subnet_handler_for(const ib::mad& request) {
    const auto* found = std::ranges::find(handlers, request.attribute(),
                                          &std::pair<ib::mad_attribute, attribute_handler>::first);
    return found != handlers.end() ? found->second : nullptr;
}

} // namespace uhca::subnet
