#pragma once

#include "os/event_pipes.h"

#include <cerrno>
#include <cstring>
#include <infiniband/verbs.h>

namespace uhca::preload {

// For a read that has met the end of a file with this status. The events of a device whose daemon
// has gone end as Linux's do after a removal: with one fatal event, and then EIO.
inline ssize_t at_end_of_file(int fd, const struct stat& status, void* buffer, size_t size) {
    if (!S_ISFIFO(status.st_mode) || (status.st_mode & names::event_pipe) != names::event_pipe) {
        return 0;
    }
    const ib_uverbs_async_event_desc fatal{.event_type = IBV_EVENT_DEVICE_FATAL};
    if ((status.st_mode & names::owes_fatal_event) == 0 || size < sizeof(fatal) ||
        fchmod(fd, names::event_pipe) != 0) {
        errno = EIO;
        return -1;
    }
    std::memcpy(buffer, &fatal, sizeof(fatal));
    return sizeof(fatal);
}

} // namespace uhca::preload
