#include "cm/addresses.h"

#include <algorithm>
#include <netinet/in.h>

namespace uhca::cm {
namespace {

// The order of hosts is remembered for so many namespaces that nobody is in.
constexpr std::size_t most_dormant_networks = 256;

// 127.0.0.1 for the first host, and so on. From the 255th they go on at 127.1.0.0, since Debian
// gives 127.0.1.1 to the machine's own name.
constexpr std::uint32_t short_loopbacks = 254;
constexpr std::uint32_t further_loopbacks = 0x7f01'0000;

ip_address loopback_at(std::size_t rank) {
    const auto number = static_cast<std::uint32_t>(rank);
    return ip_address::v4(number < short_loopbacks ? INADDR_LOOPBACK + number
                                                   : further_loopbacks + number - short_loopbacks);
}

template <std::invocable Action>
address_table::tenure at_end(Action act) {
    static char something = 0;
    return {&something, [act = std::move(act)](void*) { act(); }};
}

template <typename Item>
address_table::tenure keep_in(std::list<Item>& list, Item item) {
    return at_end([&list, at = list.insert(list.end(), std::move(item))] { list.erase(at); });
}

} // namespace

address_table::address_table(os::event_loop& loop, hca::fabric_memory& fabric)
    : _loop(loop), _fabric(fabric) {}

address_table::~address_table() {
    _own_network_kept.reset();
}

address_table::tenure address_table::reside(hca::host_id host, network_sockets sockets) {
    const network_id id = network_of(sockets);
    if (!_own_network) {
        const network_sockets own = network_sockets::here();
        _own_network = own ? network_of(own) : network_id{};
    }
    std::shared_ptr<network_watch> watch;
    if (const auto found = _networks.find(id); found != _networks.end()) {
        watch = found->second.watch.lock();
    } else {
        watch = {new network_watch{_loop, std::move(sockets), [this] { ports_changed(); }},
                 [this, id](network_watch* ended) {
                     delete ended;
                     let_go(id);
                 }};
        _networks.insert(_dormant.extract(id));
        _networks[id].watch = watch;
        for (const hca::host_id earlier : _networks[id].hosts) {
            _residences[earlier].push_back(id);
        }
    }
    if (id == _own_network) {
        _own_network_kept = watch;
    }

    std::vector<network_id>& homes = _residences[host];
    std::erase(homes, id);
    homes.insert(homes.begin(), id);
    std::vector<hca::host_id>& hosts = _networks[id].hosts;
    if (std::ranges::find(hosts, host) == hosts.end()) {
        hosts.push_back(host);
    }
    ports_changed();
    return watch;
}

void address_table::let_go(network_id id) {
    for (const hca::host_id host : _networks.at(id).hosts) {
        std::erase(_residences[host], id);
    }
    if (_dormant.size() == most_dormant_networks) {
        _dormant.erase(_dormant.begin());
    }
    _dormant.insert(_networks.extract(id));
    ports_changed();
}

std::span<const network_id> address_table::networks_of(hca::host_id host) const {
    const auto found = _residences.find(host);
    return found == _residences.end() ? std::span<const network_id>{} : found->second;
}

hca::port_address address_table::usual_port(hca::host_id host) const {
    hca::host* hardware = _fabric.find(host);
    for (std::uint16_t number = 1; hardware != nullptr && number <= hw::port_count; ++number) {
        if (hardware->port_at(number).active.get()) {
            return {host, number};
        }
    }
    return {host, 1};
}

ib::gid address_table::gid_at(hca::port_address port) const {
    hca::host* hardware = _fabric.find(port.host);
    return hardware != nullptr ? hardware->port_at(port.port).gid(0) : ib::gid{};
}

hca::port_address address_table::owner_of(const network& in, int interface_index) const {
    const auto ipoib = in.ipoib_interfaces.find(interface_index);
    return ipoib != in.ipoib_interfaces.end() ? ipoib->second : usual_port(in.hosts.front());
}

std::optional<hca::port_address> address_table::owner_of(const network& in,
                                                         const ip_address& address) const {
    // The kernel takes all of 127/8 for local, without listing it.
    if (address.is_v4() && address.is_loopback()) {
        std::size_t rank = in.hosts.size() - 1;
        while (rank > 0 && loopback_at(rank) != address) {
            --rank;
        }
        return usual_port(in.hosts[rank]);
    }
    const auto watch = in.watch.lock();
    const auto found = watch->addresses().find(address);
    if (found == watch->addresses().end()) {
        return std::nullopt;
    }
    return owner_of(in, found->second.index);
}

std::optional<hca::port_address> address_table::owner_nearby(hca::host_id host,
                                                             const ip_address& address) const {
    for (const network_id id : networks_of(host)) {
        if (const auto owner = owner_of(_networks.at(id), address)) {
            return owner;
        }
    }
    return std::nullopt;
}

std::optional<std::uint16_t> address_table::port_of(hca::host_id host,
                                                    const ip_address& local) const {
    const auto owner = owner_nearby(host, local);
    if (!owner) {
        return std::nullopt;
    }
    return owner->host == host ? owner->port : usual_port(host).port;
}

std::optional<ib::gid> address_table::gid_of(hca::host_id host, const ip_address& address) const {
    if (const auto owner = owner_nearby(host, address)) {
        return gid_at(*owner);
    }
    if (address.is_loopback()) {
        return std::nullopt;
    }
    for (const auto& [id, other] : _networks) {
        if (const auto owner = owner_of(other, address)) {
            return gid_at(*owner);
        }
    }
    for (const auto& imported : _imports) {
        if (const auto found = imported.find(address); found != imported.end()) {
            return found->second;
        }
    }
    return std::nullopt;
}

std::optional<resolved_route>
address_table::resolve(hca::host_id host, const ip_address& destination,
                       const std::optional<ip_address>& source) const {
    const auto gid = gid_of(host, destination);
    if (!gid) {
        return std::nullopt;
    }
    if (source) {
        const auto port = port_of(host, *source);
        return port ? std::optional{resolved_route{*source, *port, *gid}} : std::nullopt;
    }
    if (const auto owner = owner_nearby(host, destination); owner && owner->host == host) {
        return resolved_route{destination, owner->port, *gid};
    }
    const std::vector<port_ip> own = addresses_of(host);
    const auto nearest = std::ranges::max_element(own, {}, [&](const port_ip& candidate) {
        const ip_address& address = candidate.address;
        return std::tuple{address.is_v4() == destination.is_v4(),
                          address.is_loopback() == destination.is_loopback(),
                          address.shared_prefix(destination)};
    });
    if (nearest == own.end()) {
        return std::nullopt;
    }
    return resolved_route{nearest->address, nearest->port, *gid};
}

std::vector<port_ip> address_table::addresses_of(hca::host_id host) const {
    std::vector<port_ip> owned;
    for (const network_id id : networks_of(host)) {
        const network& in = _networks.at(id);
        if (const auto rank = std::ranges::find(in.hosts, host) - in.hosts.begin(); rank > 0) {
            owned.push_back({loopback_at(rank), usual_port(host).port, "lo"});
        }
        const auto watch = in.watch.lock();
        for (const auto& [address, interface] : watch->addresses()) {
            if (const auto owner = owner_of(in, address); owner && owner->host == host) {
                owned.push_back({address, owner->port, interface.name});
            }
        }
    }
    return owned;
}

address_table::tenure address_table::attach_interface(hca::port_address port,
                                                      network_sockets sockets,
                                                      int interface_index) {
    const network_id id = network_of(sockets);
    const tenure residence = reside(port.host, std::move(sockets));
    _networks.at(id).ipoib_interfaces[interface_index] = port;
    ports_changed();
    return at_end([this, id, interface_index, residence] {
        _networks.at(id).ipoib_interfaces.erase(interface_index);
        ports_changed();
    });
}

std::vector<address_entry> address_table::exported() const {
    std::vector<address_entry> entries;
    for (const auto& [id, each] : _networks) {
        const auto watch = each.watch.lock();
        for (const auto& [address, interface] : watch->addresses()) {
            if (!address.is_loopback()) {
                entries.push_back({address, gid_at(owner_of(each, interface.index))});
            }
        }
    }
    return entries;
}

address_table::tenure address_table::import(std::span<const address_entry> entries) {
    std::map<ip_address, ib::gid> imported;
    for (const auto& [address, gid] : entries) {
        imported.emplace(address, gid);
    }
    return keep_in(_imports, std::move(imported));
}

address_table::tenure address_table::watch(std::function<void()> changed) {
    return keep_in(_watchers, std::move(changed));
}

void address_table::ports_changed() const {
    for (auto at = _watchers.begin(); at != _watchers.end();) {
        const auto changed = *at++; // it may drop its own tenure
        changed();
    }
}

} // namespace uhca::cm
