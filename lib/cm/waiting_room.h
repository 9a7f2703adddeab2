// Holds a request for a moment if its port has connections but no listener any more.
//
// perftest's server closes its listener and opens it again while its client is connecting, and the
// client crashes if it is rejected. On a card the client is always the slower; here it need not be.
#pragma once

#include "cm/station.h"

namespace uhca::cm {

class waiting_room {
public:
    explicit waiting_room(station& host) : _host(host) {}

    // Passes any MAD on to the host's manager, now or within half a second.
    void receive(const hop& from, const ib::mad& packet);

private:
    struct guest {
        hop from;
        ib::mad packet;
        service_id service;
        std::chrono::steady_clock::time_point deadline;
    };

    [[nodiscard]] bool has_listener(service_id service) const;
    [[nodiscard]] bool has_connection(service_id service) const;
    void look_soon();

    station& _host;
    std::list<guest> _guests;
    os::event_loop::wait _next_look;
};

} // namespace uhca::cm
