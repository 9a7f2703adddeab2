#pragma once

#include "os/device_nodes.h"

#include <sys/stat.h>
#include <sys/sysmacros.h>

namespace uhca::preload {

inline constexpr mode_t device_mode = S_IFCHR | 0666;

// For struct stat and struct stat64.
template <typename Status>
void show_as_device(Status& status, const names::device_node& node) {
    status.st_mode = device_mode;
    status.st_rdev = makedev(node.major, node.minor);
    status.st_size = 0;
}

inline void show_as_device(struct statx& status, const names::device_node& node) {
    status.stx_mode = device_mode;
    status.stx_rdev_major = node.major;
    status.stx_rdev_minor = node.minor;
    status.stx_size = 0;
}

} // namespace uhca::preload
