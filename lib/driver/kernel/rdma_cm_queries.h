// An id's addresses and paths, as the kernel's ABI reports them.
#pragma once

#include "cm/identifier.h"

namespace uhca::driver {

// The response to QUERY with this option; ENOSYS for an unknown one. Of the paths, as many as fit.
[[nodiscard]] std::vector<std::byte> query(const cm::identifier& endpoint, std::uint32_t option,
                                           std::size_t room);

[[nodiscard]] rdma_ucm_query_route_resp query_route(const cm::identifier& endpoint);

} // namespace uhca::driver
