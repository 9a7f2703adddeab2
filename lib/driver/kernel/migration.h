// Automatic path migration. Only the daemon changes a QP's path; the engine asks it to.
#pragma once

#include "driver/kernel/kernel.h"

namespace uhca::driver {

// Moves an armed QP to its alternate path if the first has run out of retries, or has lost its own
// port, or the peer has moved. False if that must wait for a member.
[[nodiscard]] bool migrate_if_due(kernel& core, qp_object& qp);

// Gives a waiting request a new start, and reports the event. The caller holds the whole QP.
void after_migration(qp_object& qp);

// Has the armed QPs of a host looked at, after one of its ports has changed its state.
void reconsider_paths(kernel& core, host_driver& host);

} // namespace uhca::driver
