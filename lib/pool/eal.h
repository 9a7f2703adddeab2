// DPDK's environment abstraction layer, whose heap holds each mempool's header and ring.
#pragma once

namespace uhca::pool {

// Starts the EAL unless it runs. Throws std::system_error if this process cannot use it.
void require_eal();

} // namespace uhca::pool
