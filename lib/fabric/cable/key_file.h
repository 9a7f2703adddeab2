// A cable's key as a file: 64 hexadecimal digits, which only the file's owner can read.
#pragma once

#include "fabric/cable/settings.h"

#include <filesystem>

namespace uhca::fabric::cable {

// Both throw with a sentence for the user, which never quotes the file.

// Also from a pipe. White space and a byte order mark do not count.
[[nodiscard]] key read_key(const std::filesystem::path& file);
// Never replaces a file.
void write_new_key(const std::filesystem::path& file);

} // namespace uhca::fabric::cable
