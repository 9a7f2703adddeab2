// The calls that can meet an open device, and the one socket that would find a kernel's devices.

#include "preload/device_status.h"
#include "preload/last_event.h"
#include "preload/wrapper.h"

#include <cerrno>
#include <cstdarg>
#include <linux/netlink.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

using namespace uhca::preload;

namespace {

template <typename Status>
int after_fstat(int result, int fd, Status* status) {
    if (result == 0 && S_ISFIFO(status->st_mode) && runtime() != nullptr) {
        if (const uhca::names::device_node* node = runtime()->device_at(fd).node) {
            show_as_device(*status, *node);
        }
    }
    return result;
}

// Makes libc's call, and offers it to the runtime if it fails as it would on a device's pipe. What
// the runtime then does successfully leaves errno as the program had it: libmthca cleans up after a
// refusal before it reports that refusal.
template <typename Call, typename Offer>
auto or_on_device(int refusal, Call call, Offer offer) {
    const int saved = errno;
    const auto result = call();
    if (result >= 0 || errno != refusal || runtime() == nullptr) {
        return result;
    }
    errno = saved;
    const auto handled = offer();
    if (!handled) {
        errno = refusal;
    }
    return handled.value_or(result);
}

// The waiting is done here, where a thread may be cancelled.
std::optional<ssize_t> write_to_device(int fd, const void* bytes, size_t size) {
    std::optional<ssize_t> result = runtime()->write(fd, bytes, size, false);
    while (result == uhca::driver::write_needs_token) {
        char token = 0;
        const ssize_t taken = parked(&token, 1, [&] { return UHCA_NEXT(read)(fd, &token, 1); });
        if (taken == 0) {
            errno = EIO; // the daemon has ended
        }
        result = taken > 0 ? runtime()->write(fd, bytes, size, true) : -1;
    }
    return result;
}

template <typename Call>
ssize_t read_by(int fd, void* buffer, size_t size, Call call) {
    const auto* bytes = static_cast<const unsigned char*>(buffer);
    const ssize_t result = parked(bytes, size, call);
    if (struct stat status{};
        result == 0 && size != 0 && runtime() != nullptr && UHCA_NEXT(fstat)(fd, &status) == 0) {
        return at_end_of_file(fd, status, buffer, size);
    }
    if (result > 0 && runtime() != nullptr && bytes[0] == uhca::names::device_token &&
        bytes[result - 1] == uhca::names::device_token) {
        return runtime()->read(fd, buffer, size, static_cast<size_t>(result)).value_or(result);
    }
    return result;
}

} // namespace

// NOLINTBEGIN: the names and signatures are libc's.

UHCA_WRAPPER ssize_t write(int fd, const void* bytes, size_t size) {
    return or_on_device(
        EBADF, [&] { return UHCA_NEXT(write)(fd, bytes, size); },
        [&] { return write_to_device(fd, bytes, size); });
}

UHCA_WRAPPER ssize_t read(int fd, void* buffer, size_t size) {
    return read_by(fd, buffer, size, [&] { return UHCA_NEXT(read)(fd, buffer, size); });
}

UHCA_WRAPPER ssize_t __read_chk(int fd, void* buffer, size_t size, size_t room) {
    return read_by(fd, buffer, size, [&] { return UHCA_NEXT(__read_chk)(fd, buffer, size, room); });
}

UHCA_WRAPPER int ioctl(int fd, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    void* argument = va_arg(rest, void*);
    va_end(rest);
    if (static_cast<unsigned>(request) == static_cast<unsigned>(UFFDIO_API) &&
        !habits.uses_userfaultfd.exchange(true) && runtime() != nullptr) {
        runtime()->make_way_for_userfaultfd();
    }
    // The program is about to handle these pages' faults itself, and expects anonymous memory.
    if (static_cast<unsigned>(request) == static_cast<unsigned>(UFFDIO_REGISTER) &&
        runtime() != nullptr && argument != nullptr) {
        const uffdio_range wanted = static_cast<const uffdio_register*>(argument)->range;
        if (auto* change = runtime()->begin_change({wanted.start, wanted.start + wanted.len},
                                                   uhca::memory::change::rework)) {
            runtime()->end_change(change, {});
        }
    }
    return or_on_device(
        ENOTTY, [&] { return UHCA_NEXT(ioctl)(fd, request, argument); },
        [&] { return runtime()->ioctl(fd, request, argument); });
}

UHCA_WRAPPER int close(int fd) {
    const auto device =
        runtime() != nullptr ? runtime()->device_at(fd) : uhca::driver::open_device{};
    const int result = UHCA_NEXT(close)(fd);
    if (device.node != nullptr) {
        runtime()->closed(device);
    }
    return result;
}

UHCA_WRAPPER int fstat(int fd, struct stat* status) {
    return after_fstat(UHCA_NEXT(fstat)(fd, status), fd, status);
}

UHCA_WRAPPER int fstat64(int fd, struct stat64* status) {
    return after_fstat(UHCA_NEXT(fstat64)(fd, status), fd, status);
}

UHCA_WRAPPER int __fxstat(int, int fd, struct stat* status) {
    return fstat(fd, status);
}

UHCA_WRAPPER int __fxstat64(int, int fd, struct stat64* status) {
    return fstat64(fd, status);
}

// libibverbs looks in sysfs only where this fails.
UHCA_WRAPPER int socket(int domain, int type, int protocol) {
    if (domain == AF_NETLINK && protocol == NETLINK_RDMA) {
        errno = EPROTONOSUPPORT;
        return -1;
    }
    return UHCA_NEXT(socket)(domain, type, protocol);
}

// NOLINTEND
