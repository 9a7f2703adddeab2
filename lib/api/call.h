// The C boundary of libuhca.so.
#pragma once

#include "fabric/control.h"

#include <functional>

namespace uhca::api {

// The host that the calling process is.
[[nodiscard]] std::string own_host();

// Connects to the caller's fabric, and returns what `body` does. If either throws, the result is
// -1, with errno and uhca_last_error() set.
[[nodiscard]] std::int64_t
call(const std::function<std::int64_t(fabric::control_connection&)>& body) noexcept;

} // namespace uhca::api
