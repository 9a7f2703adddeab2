// The client's side of address translation, for `uhca addr` and the C calls alike.
#pragma once

#include "cm/ip_address.h"
#include "fabric/control.h"
#include "ib/link.h"

namespace uhca::fabric {

enum class address_request : std::uint8_t { reside, list, resolve };

struct listed_address {
    cm::ip_address address;
    std::string interface;
};

struct port_identity {
    std::uint64_t ca_guid;
    std::uint64_t port_guid;
    ib::gid gid;
    std::uint16_t number;
};

struct listed_port {
    std::string host;
    port_identity identity;
    std::vector<listed_address> addresses;
};

// Tells the fabric that `host` is in the caller's network namespace for as long as the calling
// process lives.
void reside(control_connection& daemon, const std::string& host);

// Those of one host, or else of all. ENODEV if there is no such host.
[[nodiscard]] std::vector<listed_port> list_ports(control_connection& daemon,
                                                  const std::optional<std::string>& host);

// As `host` sees it. Empty if no port has that address.
[[nodiscard]] std::optional<ib::gid> resolve(control_connection& daemon, const std::string& host,
                                             const cm::ip_address& address);

} // namespace uhca::fabric
