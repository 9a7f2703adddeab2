#pragma once

#include "os/file.h"

namespace uhca::driver {

inline void require(bool condition, int error = EINVAL) {
    if (!condition) {
        os::fail(error);
    }
}

} // namespace uhca::driver
