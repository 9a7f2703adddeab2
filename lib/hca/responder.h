// The receiving half of the transport: checks a request, places its data and completes it.
#pragma once

#include "hca/request.h"

namespace uhca::hca {

struct destination {
    host& on;
    std::uint32_t port;
    std::uint32_t qpn;
};

// Has either its whole effect, or none that repeating it would repeat; `progress` remembers the
// exception. A failure is the syndrome that a reliable requester reports.
[[nodiscard]] outcome respond(device& dev, const destination& to, const request& incoming,
                              send_progress& progress);

} // namespace uhca::hca
