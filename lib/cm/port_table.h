// The ports that are taken in a host's port spaces.
#pragma once

#include "cm/socket_address.h"

namespace uhca::cm {

struct binding {
    port_space space{};
    socket_address local;
    bool is_reusable = false;
    bool own_family_only = false;
    bool is_listening = false;
};

class port_table {
public:
    // Holds the port until the result is dropped; `wanted` must last as long. For port 0 it chooses
    // one, and writes it there. EADDRINUSE, or EADDRNOTAVAIL if none is left.
    [[nodiscard]] std::shared_ptr<void> take(binding& wanted);

    // Whether another binding's addresses overlap, and the two may not share them.
    [[nodiscard]] bool is_contested(const binding& wanted) const;

    // The listener that would get a request for this IP address and port. Null if there is none.
    [[nodiscard]] const binding* listener_for(port_space space,
                                              const socket_address& address) const;

private:
    // Linux's usual range for sockets.
    static constexpr std::uint16_t first_free_port = 32768;
    static constexpr std::uint16_t last_free_port = 60999;

    [[nodiscard]] std::uint16_t unused_port(port_space space);

    std::multimap<service_id, const binding*> _bindings;
    std::uint16_t _last_chosen = last_free_port;
};

} // namespace uhca::cm
