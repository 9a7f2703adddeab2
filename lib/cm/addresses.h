// Address translation: which IP addresses each port has, and which GID an address belongs to.
//
// A host *resides* in each network namespace in which a process has joined it. The first host of a
// namespace owns its addresses, and each further one gets 127.0.0.N. Loopback addresses mean
// something only inside their namespace; all others hold throughout the subnet. An address lies on
// its host's first active port, unless it is on an IPoIB interface.
#pragma once

#include "cm/network_watch.h"
#include "hca/fabric_memory.h"

#include <list>
#include <vector>

namespace uhca::cm {

struct port_ip {
    ip_address address;
    std::uint16_t port;
    std::string interface;
};

// What one fabric tells another. Trivially copyable, and in network byte order.
struct address_entry {
    ip_address address;
    ib::gid gid;

    friend bool operator==(const address_entry&, const address_entry&) = default;
};

struct resolved_route {
    ip_address source;
    std::uint16_t port; // the calling host's
    ib::gid destination;
};

class address_table {
public:
    // What it stands for lasts until it is dropped, which must be before the table is.
    using tenure = std::shared_ptr<void>;

    address_table(os::event_loop& loop, hca::fabric_memory& fabric);
    address_table(const address_table&) = delete;
    address_table& operator=(const address_table&) = delete;
    ~address_table();

    // A process of `host` is in the sockets' namespace. With the last tenure the namespace is let
    // go, unless it is the daemon's own; its hosts keep their order for the next time.
    [[nodiscard]] tenure reside(hca::host_id host, network_sockets sockets);

    // The port that a bind to `local` selects. As for TCP, every address of the host's namespace
    // will do, also one that another host there owns.
    [[nodiscard]] std::optional<std::uint16_t> port_of(hca::host_id host,
                                                       const ip_address& local) const;
    // The GID of the port that owns `address`, as `host` sees it.
    [[nodiscard]] std::optional<ib::gid> gid_of(hca::host_id host, const ip_address& address) const;
    // Empty if nobody owns `destination`, or `source` is not local. Without a source it is the
    // host's address nearest to the destination, which for IPv6 may be a mapped IPv4 address.
    [[nodiscard]] std::optional<resolved_route>
    resolve(hca::host_id host, const ip_address& destination,
            const std::optional<ip_address>& source = {}) const;
    // Those that the host owns, in the namespace that it last entered first.
    [[nodiscard]] std::vector<port_ip> addresses_of(hca::host_id host) const;

    // For IPoIB: the addresses of this interface belong to this port, whichever host owns the
    // namespace's others. The host resides there meanwhile.
    [[nodiscard]] tenure attach_interface(hca::port_address port, network_sockets sockets,
                                          int interface_index);

    // For cables: all of this fabric's addresses but loopback, without the imported ones.
    [[nodiscard]] std::vector<address_entry> exported() const;
    // Addresses of ports elsewhere in the subnet. This fabric's own take precedence.
    [[nodiscard]] tenure import(std::span<const address_entry> entries);
    // Calls `changed` whenever exported() may have another answer.
    [[nodiscard]] tenure watch(std::function<void()> changed);
    // To be called when a port has gone up or down, or its GID has changed.
    void ports_changed() const;

private:
    struct network {
        std::vector<hca::host_id> hosts; // in the order of their arrival
        std::map<int, hca::port_address> ipoib_interfaces;
        std::weak_ptr<network_watch> watch;
    };

    void let_go(network_id id);
    [[nodiscard]] std::span<const network_id> networks_of(hca::host_id host) const;
    [[nodiscard]] hca::port_address usual_port(hca::host_id host) const;
    [[nodiscard]] ib::gid gid_at(hca::port_address port) const;
    [[nodiscard]] hca::port_address owner_of(const network& in, int interface_index) const;
    [[nodiscard]] std::optional<hca::port_address> owner_of(const network& in,
                                                            const ip_address& address) const;
    [[nodiscard]] std::optional<hca::port_address> owner_nearby(hca::host_id host,
                                                                const ip_address& address) const;

    os::event_loop& _loop;
    hca::fabric_memory& _fabric;
    std::map<network_id, network> _networks;
    std::map<network_id, network> _dormant;
    std::map<hca::host_id, std::vector<network_id>> _residences; // the latest first
    std::list<std::map<ip_address, ib::gid>> _imports;
    std::list<std::function<void()>> _watchers;
    std::optional<network_id> _own_network;
    tenure _own_network_kept;
};

} // namespace uhca::cm
