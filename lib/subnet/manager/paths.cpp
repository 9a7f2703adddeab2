// Path records, from the routes that the chart holds.

#include "hw/identity.h"
#include "subnet/manager/limits.h"
#include "subnet/manager/records.h"
#include "subnet/manager/setup.h"

namespace uhca::subnet::sm {
namespace {

using ib::sa::member_record;
using path = ib::sa::path_record;
using path_request = ib::sa::query<path>;

bool is_tavor(const station& end) {
    return ib::node_info::vendor.of(end.node_info) == hw::mellanox_oui &&
           ib::node_info::device.of(end.node_info) == hw::identity_of(hw::chip::tavor).pci_device;
}

// Narrows `carried` to what every link on the route carries. False if there is no route.
bool follow_route(const station& from, const station& to, limits& carried) {
    const auto lid = static_cast<std::size_t>(to.lid);
    const station* at = &from;
    for (unsigned hops = 0; at != &to; ++hops) {
        std::size_t index = 0;
        if (at->is_switch) {
            index = lid < at->tables.unicast.size() ? at->tables.unicast[lid] : at->ports.size();
        }
        if (hops > 2 * ib::smp_header::max_hops || index >= at->ports.size() ||
            !at->ports[index].is_usable()) {
            return false;
        }
        carried.cross(at->ports[index].info);
        at = at->ports[index].peer;
    }
    return true;
}

// What the request fixes and the route does not.
path blank_path(const path_request& wanted, const station& from) {
    path made{};
    const auto echo = [&](const auto&... fields) {
        (fields.set(made, wanted.has(fields) ? fields.of(wanted.record) : 0), ...);
    };
    echo(path::flow_label, path::hop_limit, path::traffic_class, path::qos_class,
         path::service_level);
    if ((wanted.components & path::service_id_bits) != 0) {
        path::service_id.set(made, path::service_id.of(wanted.record));
    }
    path::sgid.set(made, from.gid());
    path::slid.set(made, from.lid);
    path::pkey.set(made, ib::default_pkey);
    return made;
}

std::optional<path> unicast_path(const path_request& wanted, const station& from,
                                 const station& to) {
    limits most{.mtu = std::min(ib::port_info::mtu_capacity.of(from.info()),
                                ib::port_info::mtu_capacity.of(to.info())),
                .megabits = ~0U,
                .lifetime = longest_lifetime};
    if (&from == &to) {
        most.megabits = ib::port_info::rate_of(from.info()).megabits();
    }
    if (!follow_route(from, to, most) || !follow_route(to, from, most)) {
        return std::nullopt;
    }
    limits usual = most;
    usual.lifetime = packet_lifetime;
    if (is_tavor(from) || is_tavor(to)) {
        constexpr std::uint8_t mtu_1024 = 3; // at which that chip is faster
        usual.mtu = std::min(usual.mtu, mtu_1024);
    }
    const std::optional<limits> chosen = admitted(wanted, usual, most);
    if (!chosen) {
        return std::nullopt;
    }
    path made = blank_path(wanted, from);
    path::dgid.set(made, to.gid());
    path::dlid.set(made, to.lid);
    path::reversible.set(made, true);
    chosen->write_to(made);
    return made;
}

path multicast_path(const path_request& wanted, const station& from, const member_record& group) {
    path made = blank_path(wanted, from);
    path::dgid.set(made, member_record::mgid.of(group));
    path::dlid.set(made, member_record::mlid.of(group));
    path::service_level.set(made, member_record::service_level.of(group));
    limits::of(group).write_to(made);
    return made;
}

// The stations that the request's GID and LID for one end admit. Empty for an unknown GID.
template <typename Gid, typename Lid>
std::optional<std::vector<const station*>> ends(const chart& known, const path_request& wanted,
                                                const Gid& gid, const Lid& lid) {
    std::vector<const station*> found;
    if (wanted.has(gid)) {
        found.push_back(known.find(gid.of(wanted.record)));
        if (found.back() == nullptr) {
            return std::nullopt;
        }
    } else if (wanted.has(lid)) {
        found.push_back(known.find(lid.of(wanted.record)));
    } else {
        for (const station& each : known.stations()) {
            found.push_back(&each);
        }
    }
    std::erase_if(found, [&](const station* each) {
        return each == nullptr || each->lid == ib::lid{} ||
               (wanted.has(lid) && each->lid != lid.of(wanted.record));
    });
    return found;
}

} // namespace

record_table find_paths(const chart& known, const multicast_groups& groups,
                        const ib::mad& request) {
    const auto wanted = path_request::in(request);
    record_table found{sizeof(path)};
    const auto* group =
        wanted.has(path::dgid) ? groups.find(path::dgid.of(wanted.record)) : nullptr;
    const auto sources = ends(known, wanted, path::sgid, path::slid);
    const auto destinations = ends(known, wanted, path::dgid, path::dlid);
    if (!sources || (!destinations && group == nullptr)) {
        found.status = ib::sa::status::invalid_gid;
        return found;
    }
    if (wanted.has(path::pkey) && !is_default_partition(path::pkey.of(wanted.record))) {
        return found;
    }
    if (!destinations) {
        for (const station* from : *sources) {
            found.add(multicast_path(wanted, *from, group->record));
        }
        return found;
    }
    if (sources->size() * destinations->size() > record_table::max_records) {
        found.status = ib::sa::status::no_resources;
        return found;
    }
    for (const station* from : *sources) {
        for (const station* to : *destinations) {
            if (const std::optional<path> made = unicast_path(wanted, *from, *to)) {
                found.add(*made);
            }
        }
    }
    return found;
}

} // namespace uhca::subnet::sm
