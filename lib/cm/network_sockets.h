// What a process hands the daemon so that it can see the process's network namespace: a socket
// stays in the namespace where it was made, whoever uses it.
#pragma once

#include "os/file.h"

#include <linux/netlink.h>
#include <sys/socket.h>

namespace uhca::cm {

struct network_sockets {
    os::unique_fd for_queries;
    os::unique_fd for_changes;

    // Of the calling thread's namespace. Empty where netlink is refused.
    [[nodiscard]] static network_sockets here() {
        const auto open = [] {
            return os::unique_fd{socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE)};
        };
        return {open(), open()};
    }

    explicit operator bool() const { return for_queries && for_changes; }
};

} // namespace uhca::cm
