// The devices that this provider has claimed from libibverbs.
#pragma once

#include <infiniband/verbs.h>

namespace uhca::provider {

[[nodiscard]] bool is_ours(const ibv_device* device);

} // namespace uhca::provider
