#include "subnet/manager/setup.h"

namespace uhca::subnet::sm {
namespace {

namespace info = ib::port_info;
namespace unicast_table = ib::linear_forwarding_table;
namespace multicast_table = ib::multicast_forwarding_table;

void write_unicast(station& owner, smp_batch& smps) {
    switch_tables& tables = owner.tables;
    for (std::uint32_t block = 0; block < tables.unwritten_unicast.size(); ++block) {
        if (tables.unwritten_unicast[block]) {
            ib::smp_data data{};
            std::copy_n(&tables.unicast[block * data.size()], data.size(), data.begin());
            smps.set({owner.path, unicast_table::id, block}, data,
                     [&tables, block](const ib::smp_data& /*after*/) {
                         tables.unwritten_unicast[block] = false;
                     });
        }
    }
}

void write_multicast(station& owner, smp_batch& smps) {
    constexpr std::size_t mask_bits = 16;
    switch_tables& tables = owner.tables;
    for (const std::uint32_t modifier : tables.unwritten_multicast) {
        const std::size_t first =
            multicast_table::block.of(modifier) * multicast_table::block_length;
        const std::size_t first_port = multicast_table::position.of(modifier) * mask_bits;
        ib::smp_data data{};
        for (std::size_t entry = 0; entry < multicast_table::block_length; ++entry) {
            const port_mask ports =
                (tables.multicast[first + entry] >> first_port) & port_mask{0xffff};
            multicast_table::entry.set(std::span{data}.subspan(entry * mask_bits / 8),
                                       static_cast<std::uint16_t>(ports.to_ulong()));
        }
        smps.set({owner.path, multicast_table::id, modifier}, data,
                 [&tables, modifier](const ib::smp_data& /*after*/) {
                     tables.unwritten_multicast.erase(modifier);
                 });
    }
}

void write_tops(station& owner, ib::lid highest, smp_batch& smps) {
    ib::smp_data wanted = owner.switch_info;
    ib::switch_info::linear_top.set(wanted, highest);
    ib::switch_info::multicast_top.set(wanted, ib::lid{}); // no limit
    if (wanted != owner.switch_info) {
        ib::switch_info::port_state_change.set(wanted, false);
        smps.set({owner.path, ib::switch_info::id}, wanted,
                 [&owner](const ib::smp_data& after) { owner.switch_info = after; });
    }
}

void write_partition(const station& owner, smp_batch& smps) {
    const std::size_t capacity = ib::node_info::partition_capacity.of(owner.node_info);
    for (std::uint32_t block = 0; block * ib::pkey_table::block_length < capacity; ++block) {
        ib::smp_data data{};
        ib::pkey_table::entry.set(data, block == 0 ? ib::default_pkey : 0);
        smps.set({owner.path, ib::pkey_table::id, block}, data,
                 [](const ib::smp_data& /*after*/) {});
    }
}

// Sends a Set of PortInfo, unless `wanted` is what the port has.
void change_port(station& owner, std::size_t index, ib::smp_data wanted, smp_batch& smps) {
    charted_port& port = owner.ports[index];
    if (wanted == port.info) {
        return;
    }
    // In these fields 0 changes nothing, while the value that was read may be refused or act.
    if (info::state.of(wanted) == port.state()) {
        info::state.set(wanted, ib::port_state::unchanged);
    }
    info::physical.set(wanted, ib::physical_state::unchanged);
    info::link_down_default.set(wanted, ib::physical_state::unchanged);
    info::widths_enabled.set(wanted, 0);
    info::speeds_enabled.set(wanted, 0);
    info::extended_speeds_enabled.set(wanted, 0);
    smps.set({owner.path, info::id, owner.number_of(index)}, wanted,
             [&port](const ib::smp_data& after) {
                 port.info = after;
                 info::client_reregister.set(port.info, false);
             });
}

// The port's PortInfo, taken from `from` to the next state if it is in that one.
ib::smp_data advanced(const station& owner, std::size_t index, ib::port_state from) {
    const charted_port& port = owner.ports[index];
    ib::smp_data wanted = port.info;
    if (port.state() == from && (index < owner.first_outer_port() || port.is_usable())) {
        info::state.set(wanted, static_cast<ib::port_state>(static_cast<unsigned>(from) + 1));
    }
    return wanted;
}

void arm(station& owner, ib::lid manager, smp_batch& smps) {
    if (!owner.is_adopted) {
        write_partition(owner, smps);
    }
    for (std::size_t index = 0; index < owner.ports.size(); ++index) {
        const charted_port& port = owner.ports[index];
        ib::smp_data wanted = advanced(owner, index, ib::port_state::init);
        if (index == 0) {
            info::gid_prefix.set(wanted, ib::default_subnet_prefix);
            info::base_lid.set(wanted, owner.lid);
            info::lmc.set(wanted, 0);
            info::sm_lid.set(wanted, manager);
            info::sm_service_level.set(wanted, 0);
            info::subnet_timeout.set(wanted, packet_lifetime);
        }
        if (port.is_usable()) {
            const ib::smp_data& far = port.far_end().info;
            info::neighbour_mtu.set(
                wanted, std::min(info::mtu_capacity.of(wanted), info::mtu_capacity.of(far)));
            info::operational_lanes.set(
                wanted, std::min(info::lane_capacity.of(wanted), info::lane_capacity.of(far)));
            info::enforces_inbound.set(wanted, false);
            info::enforces_outbound.set(wanted, false);
        }
        change_port(owner, index, wanted, smps);
    }
}

// Queues a job for each station that has a LID and is `wanted`.
template <typename Wanted, typename Job>
void for_stations(chart& known, smp_batch& smps, Wanted wanted, Job job) {
    for (station& each : known.stations()) {
        if (each.lid != ib::lid{} && wanted(each)) {
            smps.later([job, &each] { job(each); });
        }
    }
}

bool is_switch(const station& each) {
    return each.is_switch;
}

} // namespace

void write_tables(chart& known, smp_batch& smps) {
    const auto highest = static_cast<ib::lid>(known.lid_limit() - 1);
    for_stations(known, smps, is_switch, [&smps, highest](station& each) {
        write_unicast(each, smps);
        write_multicast(each, smps);
        write_tops(each, highest, smps);
    });
}

void arm_ports(chart& known, smp_batch& smps) {
    const ib::lid manager = known.stations().front().lid;
    for_stations(
        known, smps, [](const station& /*each*/) { return true; },
        [&smps, manager](station& each) { arm(each, manager, smps); });
}

void activate_switches(chart& known, smp_batch& smps) {
    for_stations(known, smps, is_switch, [&smps](station& each) {
        for (std::size_t index = 0; index < each.ports.size(); ++index) {
            change_port(each, index, advanced(each, index, ib::port_state::armed), smps);
        }
    });
}

void activate_adapters(chart& known, smp_batch& smps) {
    const auto needs_it = [](const station& each) {
        return !each.is_switch &&
               (!each.is_adopted || each.ports.front().state() == ib::port_state::armed);
    };
    for_stations(known, smps, needs_it, [&smps](station& each) {
        ib::smp_data wanted = advanced(each, 0, ib::port_state::armed);
        const bool can =
            (info::capabilities.of(wanted) & ib::port_capability::client_reregistration) != 0;
        info::client_reregister.set(wanted,
                                    can && each.ports.front().state() == ib::port_state::active);
        change_port(each, 0, wanted, smps);
    });
}

} // namespace uhca::subnet::sm
