#pragma once

#include "driver/kernel/objects.h"

#include <filesystem>

namespace uhca::driver {

// Writes the host's sys/ and dev/ under `root`. They are real folders, so that the preload has only
// to redirect paths, and whatever a program does with them afterwards works unaided.
void write_sysfs(const std::filesystem::path& root, const host_driver& host,
                 const std::string& name);

} // namespace uhca::driver
