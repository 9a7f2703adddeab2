#pragma once

#include "hca/fabric_memory.h"

#include <filesystem>

namespace uhca::test {

// The file that holds the state of the fabric which this process has joined.
inline os::unique_fd fabric_file() {
    for (const auto& entry : std::filesystem::directory_iterator{"/proc/self/fd"}) {
        std::error_code closed;
        if (read_symlink(entry.path(), closed).native().starts_with("/memfd:uhca-fabric")) {
            return os::open_file(entry.path(), O_RDWR);
        }
    }
    throw std::runtime_error("this process has not joined a fabric");
}

} // namespace uhca::test
