// The calls in which helper threads usually sleep; see memory/parking.h. `read` is among them, and
// is in descriptors.cpp.

#include "preload/wrapper.h"

#include <poll.h>
#include <sys/epoll.h>

using namespace uhca::preload;

// NOLINTBEGIN: the names and signatures are libc's.

UHCA_WRAPPER int poll(pollfd* files, nfds_t count, int timeout) {
    return parked(files, count, [&] { return UHCA_NEXT(poll)(files, count, timeout); });
}

UHCA_WRAPPER int __poll_chk(pollfd* files, nfds_t count, int timeout, size_t room) {
    return parked(files, count, [&] { return UHCA_NEXT(__poll_chk)(files, count, timeout, room); });
}

UHCA_WRAPPER int ppoll(pollfd* files, nfds_t count, const timespec* timeout, const sigset_t* mask) {
    return parked(files, count, [&] { return UHCA_NEXT(ppoll)(files, count, timeout, mask); });
}

UHCA_WRAPPER int epoll_wait(int set, epoll_event* events, int count, int timeout) {
    return parked(events, count,
                  [&] { return UHCA_NEXT(epoll_wait)(set, events, count, timeout); });
}

UHCA_WRAPPER int epoll_pwait(int set, epoll_event* events, int count, int timeout,
                             const sigset_t* mask) {
    return parked(events, count,
                  [&] { return UHCA_NEXT(epoll_pwait)(set, events, count, timeout, mask); });
}

UHCA_WRAPPER int nanosleep(const timespec* wanted, timespec* left) {
    return parked(left != nullptr ? left : wanted, 1,
                  [&] { return UHCA_NEXT(nanosleep)(wanted, left); });
}

// NOLINTEND
