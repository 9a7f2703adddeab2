// With -R the two ends talk over an RC connection of its own, as perftest's do.
#pragma once

#include "channel.h"
#include "settings.h"

#include <functional>

namespace uhca::bench {

// As the client if there is a server's address. The port closes as soon as its one client has come.
[[nodiscard]] channel meet_by_rdma(const settings& chosen,
                                   const std::function<void()>& on_listening);

} // namespace uhca::bench
