#pragma once

#include "os/file.h"

#include <filesystem>
#include <functional>

namespace uhca::fabric {

// Runs a fabric until it is shut down, gets SIGTERM, SIGINT or SIGHUP, or has no connection, lease
// or member left and was not asked to persist. It waits a second for its first connection.
//
// The daemon fills <folder>/hosts. It calls `clean_up` to remove that and the socket when it has
// stopped serving, before it closes the last connections.
void serve(const std::filesystem::path& folder, os::unique_fd listener,
           const std::function<void()>& clean_up);

} // namespace uhca::fabric
