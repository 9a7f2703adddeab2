#pragma once

#include "os/names.h"

#include <sys/stat.h>
#include <sys/sysmacros.h>

namespace uhca::preload {

inline constexpr mode_t device_mode = S_IFCHR | 0666;

// For struct stat and struct stat64.
template <typename Status>
void show_as_device(Status& status) {
    status.st_mode = device_mode;
    status.st_rdev = makedev(names::verbs_major, names::verbs_minor);
    status.st_size = 0;
}

inline void show_as_device(struct statx& status) {
    status.stx_mode = device_mode;
    status.stx_rdev_major = names::verbs_major;
    status.stx_rdev_minor = names::verbs_minor;
    status.stx_size = 0;
}

} // namespace uhca::preload
