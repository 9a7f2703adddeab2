#pragma once

#include <string>

namespace uhca::tool {

// The daemon's JSON status, for people.
[[nodiscard]] std::string describe_status(const std::string& status_json);

} // namespace uhca::tool
