#include "cm/station.h"

#include "cm/addresses.h"
#include "cm/waiting_room.h"
#include "subnet/node.h"

namespace uhca::cm {

station::station(surroundings& shared, subnet::node& hca_node, hca::host_id host)
    : fabric(shared), manager(*this, std::random_device{}()), _node(hca_node), _host(host) {
    const subnet::mad_registration sends{.management_class = ib::mad_class::communication,
                                         .class_version = class_version,
                                         .methods = subnet::methods(ib::mad_method::send)};
    const auto entrance = std::make_shared<waiting_room>(*this);
    // A topology's HCA may have more ports than programs see.
    const auto count = static_cast<std::uint8_t>(std::min(_node.port_count, hw::port_count));
    for (std::uint8_t number = 1; number <= count; ++number) {
        _agents.push_back(std::make_unique<subnet::mad_agent>(
            fabric.mads, end_port(number), sends,
            [entrance, number](const subnet::received_mad& got) {
                entrance->receive({number, got.from}, got.head);
            }));
    }
    fabric.stations.push_back(this);
}

station::~station() {
    std::erase(fabric.stations, this);
}

std::uint64_t station::guid() const {
    return _node.guid;
}

std::uint8_t station::port_count() const {
    return static_cast<std::uint8_t>(_agents.size());
}

subnet::port& station::end_port(std::uint8_t number) const {
    return _node.port_at(number);
}

port_facts station::port(std::uint8_t number) const {
    const subnet::port& end = end_port(number);
    port_facts facts{.is_active = end.is_active(),
                     .base_lid = end.lid(),
                     .lmc = end.lmc(),
                     .largest_mtu = ib::port_info::mtu_capacity.of(end.info),
                     .gids = std::vector<ib::gid>(hw::gid_table_length),
                     .pkeys = {end.pkeys.begin(), end.pkeys.end()}};
    for (std::size_t index = 0; index < facts.gids.size(); ++index) {
        facts.gids[index] = end.gid(index);
    }
    return facts;
}

void station::send(const hop& to, const ib::mad& packet) {
    try {
        _agents.at(to.port - 1U)->send(to.peer, packet);
    } catch (const std::system_error&) { // NOLINT(bugprone-empty-catch): lost, as on a bad cable
    }
}

os::event_loop::wait station::after(std::chrono::nanoseconds delay, os::event_loop::action act) {
    return fabric.loop.after(delay, std::move(act));
}

std::uint8_t station::usual_port() const {
    for (std::uint8_t number = 1; number <= port_count(); ++number) {
        if (end_port(number).is_active()) {
            return number;
        }
    }
    return 1;
}

std::optional<std::uint8_t> station::port_of(const ip_address& local) const {
    const std::optional<std::uint16_t> number = fabric.addresses.port_of(_host, local);
    return number ? std::optional{static_cast<std::uint8_t>(*number)} : std::nullopt;
}

std::optional<ib::gid> station::gid_of(const ip_address& address) const {
    return fabric.addresses.gid_of(_host, address);
}

std::optional<ip_address> station::address_like(const ip_address& other) const {
    const std::vector<port_ip> own = fabric.addresses.addresses_of(_host);
    const auto best = std::ranges::max_element(own, {}, [&other](const port_ip& candidate) {
        return candidate.address.is_v4() == other.is_v4();
    });
    return best == own.end() ? std::nullopt : std::optional{best->address};
}

std::optional<resolved_route> station::resolve(const binding& from,
                                               const socket_address& to) const {
    const ip_address& source = from.local.address;
    std::optional<resolved_route> found = fabric.addresses.resolve(
        _host, to.address, source.is_any() ? std::nullopt : std::optional{source});
    if (found && stands_in(from.space, to, found->destination)) {
        found->destination = end_port(static_cast<std::uint8_t>(found->port)).gid();
    }
    return found;
}

// Hosts that share a namespace can all bind its addresses, and each takes localhost for itself. So
// a host reaches its own server there, unless the address's owner has one too.
bool station::stands_in(port_space space, const socket_address& to, const ib::gid& owner) const {
    const binding* own = ports.listener_for(space, to);
    const bool is_localhost = to.address == ip_address::v4(0x7f00'0001) ||
                              (to.address.is_loopback() && !to.address.is_v4());
    if (own == nullptr || !(is_localhost || own->local.address == to.address)) {
        return false;
    }
    return std::ranges::none_of(fabric.stations, [&](const station* other) {
        return other->ports.listener_for(space, to) != nullptr && other->find(owner);
    });
}

} // namespace uhca::cm
