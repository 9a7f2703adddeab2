#include "driver/kernel/ports.h"

#include "cm/addresses.h"
#include "driver/kernel/migration.h"
#include "driver/kernel/sysfs.h"

namespace uhca::driver {
namespace {

namespace info = ib::port_info;

ib::mad ask(subnet::network& network, subnet::port& end, ib::mad_attribute attribute,
            std::size_t modifier) {
    return network.ask_locally(end, ib::make_directed_smp(ib::mad_method::get, attribute,
                                                          static_cast<std::uint32_t>(modifier)));
}

// Calls `take(index, value)` for each entry of a table that comes in blocks.
template <typename Field, typename Take>
void read_table(subnet::network& network, subnet::port& end, ib::mad_attribute attribute,
                Field entry, std::size_t length, Take take) {
    constexpr std::size_t per_block = sizeof(ib::smp_data) / Field::end_byte;
    for (std::size_t block = 0; block < length / per_block; ++block) {
        const ib::mad answer = ask(network, end, attribute, block);
        for (std::size_t index = 0; index < per_block; ++index) {
            take((block * per_block) + index,
                 entry.of(answer.payload().subspan(index * Field::end_byte)));
        }
    }
}

bool is_active(const port_attributes& port) {
    return info::state.of(port.info) == ib::port_state::active;
}

std::vector<ibv_event_type> events_between(const port_attributes& before,
                                           const port_attributes& now, subnet::port_change what) {
    const auto differs = [&](auto field) { return field.of(before.info) != field.of(now.info); };
    std::vector<ibv_event_type> events;
    for (const auto& [has_happened, event] :
         {std::pair{is_active(before) && !is_active(now), IBV_EVENT_PORT_ERR},
          {differs(info::base_lid) || differs(info::lmc), IBV_EVENT_LID_CHANGE},
          {differs(info::sm_lid) || differs(info::sm_service_level), IBV_EVENT_SM_CHANGE},
          {before.gids != now.gids, IBV_EVENT_GID_CHANGE},
          {before.pkeys != now.pkeys, IBV_EVENT_PKEY_CHANGE},
          {what == subnet::port_change::reregister, IBV_EVENT_CLIENT_REREGISTER},
          {!is_active(before) && is_active(now), IBV_EVENT_PORT_ACTIVE}}) {
        if (has_happened) {
            events.push_back(event);
        }
    }
    return events;
}

void announce(kernel& core, const host_driver& host, std::uint8_t port, ibv_event_type event) {
    for (auto& [id, process] : core.members) {
        for (auto& [number, opened] : process.contexts) {
            if (&opened.host == &host && opened.events && !opened.closing) {
                opened.events->post(port, event);
            }
        }
    }
}

} // namespace

port_attributes query_attributes(subnet::network& network, subnet::port& end) {
    port_attributes found;
    const ib::mad answer = ask(network, end, info::id, end.number);
    std::ranges::copy(answer.payload(), found.info.begin());
    found.rate = info::rate_of(found.info);
    if (const ib::mad vendors = ask(network, end, ib::mellanox_port_info::id, end.number);
        ib::mellanox_port_info::runs_fdr10.of(vendors.payload())) {
        found.rate.speed = ib::link_speed::fdr10;
    }
    read_table(network, end, ib::guid_info::id, ib::guid_info::entry, found.gids.size(),
               [&found](std::size_t index, std::uint64_t guid) {
                   found.gids[index] =
                       ib::make_gid(guid != 0 ? info::gid_prefix.of(found.info) : 0, guid);
               });
    read_table(network, end, ib::pkey_table::id, ib::pkey_table::entry, found.pkeys.size(),
               [&found](std::size_t index, std::uint16_t pkey) { found.pkeys[index] = pkey; });
    return found;
}

void handle_port_event(kernel& core, subnet::port& end, subnet::port_change what) {
    if (end.owner.hardware == nullptr) {
        return;
    }
    host_driver& host = core.hosts.at(static_cast<std::size_t>(end.owner.hardware->id));
    if (end.number > host.ports.size()) {
        return;
    }
    port_attributes& now = host.ports[end.number - 1].attributes;
    const port_attributes before = std::exchange(now, query_attributes(core.network, end));
    try {
        update_sysfs(host, end.number, before);
    } catch (const std::system_error& error) {
        core.log.record("sysfs", host.name, error.what());
    }
    const std::vector<ibv_event_type> events = events_between(before, now, what);
    for (const ibv_event_type event : events) {
        announce(core, host, end.number, event);
    }
    if (!events.empty()) {
        core.addresses->ports_changed();
    }
    if (is_active(before) != is_active(now)) {
        reconsider_paths(core, host);
    }
}

void refresh_counters(kernel& core, host_driver& host) {
    for (unsigned number = 1; number <= host.ports.size(); ++number) {
        const auto read = [&](ib::mad_attribute attribute) {
            return core.network.ask_locally(host.node.port_at(number),
                                            ib::make_mad(ib::mad_class::performance,
                                                         ib::performance_class_version,
                                                         ib::mad_method::get, attribute));
        };
        update_sysfs(
            host, number,
            std::exchange(host.ports[number - 1].counters,
                          {read(ib::port_counters::id), read(ib::extended_port_counters::id)}));
    }
}

} // namespace uhca::driver
