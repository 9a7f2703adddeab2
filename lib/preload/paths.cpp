// The calls that take a path. InfiniBand's parts of /sys, /dev and /var lead into the host's
// folder. Many of them call each other inside libc, past any wrapper, so each needs its own.

#include "preload/device_status.h"
#include "preload/wrapper.h"

#include <algorithm>
#include <array>
#include <climits>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <dirent.h>
#include <sys/xattr.h>

namespace uhca::preload {
namespace {

// Whether `path` begins with the components of `prefix`, whose last one may go on.
const char* after(const char* path, const char* prefix) {
    for (; *prefix != '\0'; ++prefix) {
        if (*path++ != *prefix) {
            return nullptr;
        }
        while (*prefix == '/' && *path == '/') {
            ++path;
        }
    }
    return path;
}

// OpenSM's are among them, since only root may write the real ones, which belong to a real subnet.
constexpr std::array our_prefixes{"/sys/class/infiniband", "/sys/class/misc/rdma_cm",
                                  "/dev/infiniband", "/var/cache/opensm", "/var/log/opensm"};

bool is_ours(const char* path) {
    return path != nullptr && std::ranges::any_of(our_prefixes, [path](const char* prefix) {
               return after(path, prefix) != nullptr;
           });
}

const names::device_node* device_named(const char* path) {
    if (const char* name = path != nullptr ? after(path, "/dev/infiniband/") : nullptr) {
        for (const names::device_node& node : names::device_nodes) {
            if (std::strcmp(name, node.name) == 0) {
                return &node;
            }
        }
    }
    return nullptr;
}

struct whereabouts {
    const char* fabric = std::getenv(names::fabric_variable); // NOLINT(concurrency-mt-unsafe)
    const char* host = std::getenv(names::host_variable);     // NOLINT(concurrency-mt-unsafe)

    explicit operator bool() const { return fabric != nullptr && host != nullptr; }
};

// Apart, so that other paths do not pay for the buffer: they may be on a small signal stack.
template <typename Call>
[[gnu::noinline]] auto call_in_host(const char* path, Call call) {
    const whereabouts here;
    std::array<char, PATH_MAX + 1> moved; // NOLINT(cppcoreguidelines-pro-type-member-init)
    if (!here) {
        return call(path);
    }
    if (std::strstr(path, "/counters") != nullptr) {
        if (const driver::runtime_entries* entries = load_runtime()) {
            entries->refresh_counters(here.fabric, here.host);
        }
    }
    // Cut short, it is still too long for the kernel.
    static_cast<void>(std::snprintf(moved.data(), moved.size(), "%s/%s/%s%s", here.fabric,
                                    names::hosts, here.host, path));
    return call(moved.data());
}

template <typename Call>
auto redirected(const char* path, Call call) {
    return is_ours(path) ? call_in_host(path, call) : call(path);
}

// A file that admits one holder gives EAGAIN, and a blocking open then waits for its turn.
int open_device(const whereabouts& here, const names::device_node& node, int flags) {
    const driver::runtime_entries* entries = load_runtime();
    constexpr timespec pause{0, 10'000'000};
    int fd = -1;
    while (entries != nullptr && (fd = entries->open(here.fabric, here.host, node, flags)) < 0 &&
           errno == EAGAIN && (flags & O_NONBLOCK) == 0 && nanosleep(&pause, nullptr) == 0) {
    }
    return fd;
}

template <typename Call>
int open_path(const char* path, int flags, Call call) {
    if (const names::device_node* node = device_named(path);
        node != nullptr && (flags & O_PATH) == 0) {
        if (const whereabouts here; here) {
            return open_device(here, *node, flags);
        }
    }
    return redirected(path, call);
}

template <typename Status, typename Call>
int stat_path(const char* path, Status* status, Call call) {
    const int result = redirected(path, call);
    if (const names::device_node* node = result == 0 ? device_named(path) : nullptr) {
        show_as_device(*status, *node);
    }
    return result;
}

mode_t mode_in(int flags, va_list rest) {
    return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
}

} // namespace
} // namespace uhca::preload

using namespace uhca::preload;

// NOLINTBEGIN: the names and signatures are libc's.

// `arguments` passes the parameters on, with `moved` in place of `path`.
#define REDIRECT(result, name, parameters, arguments)                                              \
    UHCA_WRAPPER result name parameters {                                                          \
        return redirected(path, [&](const char* moved) { return UHCA_NEXT(name) arguments; });     \
    }

#define OPEN(name, parameters, arguments)                                                          \
    UHCA_WRAPPER int name parameters {                                                             \
        va_list rest;                                                                              \
        va_start(rest, flags);                                                                     \
        const mode_t mode = mode_in(flags, rest);                                                  \
        va_end(rest);                                                                              \
        return open_path(path, flags,                                                              \
                         [&](const char* moved) { return UHCA_NEXT(name) arguments; });            \
    }

#define FORTIFIED_OPEN(name, parameters, arguments)                                                \
    UHCA_WRAPPER int name parameters {                                                             \
        return open_path(path, flags,                                                              \
                         [&](const char* moved) { return UHCA_NEXT(name) arguments; });            \
    }

#define STAT(name, parameters, arguments)                                                          \
    UHCA_WRAPPER int name parameters {                                                             \
        return stat_path(path, status,                                                             \
                         [&](const char* moved) { return UHCA_NEXT(name) arguments; });            \
    }

OPEN(open, (const char* path, int flags, ...), (moved, flags, mode))
OPEN(open64, (const char* path, int flags, ...), (moved, flags, mode))
OPEN(openat, (int at, const char* path, int flags, ...), (at, moved, flags, mode))
OPEN(openat64, (int at, const char* path, int flags, ...), (at, moved, flags, mode))
FORTIFIED_OPEN(__open_2, (const char* path, int flags), (moved, flags))
FORTIFIED_OPEN(__open64_2, (const char* path, int flags), (moved, flags))
FORTIFIED_OPEN(__openat_2, (int at, const char* path, int flags), (at, moved, flags))
FORTIFIED_OPEN(__openat64_2, (int at, const char* path, int flags), (at, moved, flags))

STAT(stat, (const char* path, struct stat* status), (moved, status))
STAT(stat64, (const char* path, struct stat64* status), (moved, status))
STAT(lstat, (const char* path, struct stat* status), (moved, status))
STAT(lstat64, (const char* path, struct stat64* status), (moved, status))
STAT(fstatat, (int at, const char* path, struct stat* status, int flags),
     (at, moved, status, flags))
STAT(fstatat64, (int at, const char* path, struct stat64* status, int flags),
     (at, moved, status, flags))
STAT(statx, (int at, const char* path, int flags, unsigned mask, struct statx* status),
     (at, moved, flags, mask, status))

// Programs built against glibc before 2.33 call these. The version makes no difference on 64 bits.
UHCA_WRAPPER int __xstat(int, const char* path, struct stat* status) {
    return stat(path, status);
}
UHCA_WRAPPER int __xstat64(int, const char* path, struct stat64* status) {
    return stat64(path, status);
}
UHCA_WRAPPER int __lxstat(int, const char* path, struct stat* status) {
    return lstat(path, status);
}
UHCA_WRAPPER int __lxstat64(int, const char* path, struct stat64* status) {
    return lstat64(path, status);
}

REDIRECT(FILE*, fopen, (const char* path, const char* mode), (moved, mode))
REDIRECT(FILE*, fopen64, (const char* path, const char* mode), (moved, mode))
REDIRECT(DIR*, opendir, (const char* path), (moved))
REDIRECT(int, scandir,
         (const char* path, dirent*** list, int (*keep)(const dirent*),
          int (*order)(const dirent**, const dirent**)),
         (moved, list, keep, order))
REDIRECT(int, scandir64,
         (const char* path, dirent64*** list, int (*keep)(const dirent64*),
          int (*order)(const dirent64**, const dirent64**)),
         (moved, list, keep, order))
REDIRECT(int, access, (const char* path, int mode), (moved, mode))
REDIRECT(int, euidaccess, (const char* path, int mode), (moved, mode))
REDIRECT(int, eaccess, (const char* path, int mode), (moved, mode))
REDIRECT(int, faccessat, (int at, const char* path, int mode, int flags), (at, moved, mode, flags))
REDIRECT(int, chmod, (const char* path, mode_t mode), (moved, mode))
REDIRECT(int, mkdir, (const char* path, mode_t mode), (moved, mode))
REDIRECT(int, unlink, (const char* path), (moved))
REDIRECT(int, unlinkat, (int at, const char* path, int flags), (at, moved, flags))
REDIRECT(int, chdir, (const char* path), (moved))
REDIRECT(ssize_t, readlink, (const char* path, char* target, size_t size), (moved, target, size))
REDIRECT(ssize_t, readlinkat, (int at, const char* path, char* target, size_t size),
         (at, moved, target, size))
REDIRECT(ssize_t, __readlink_chk, (const char* path, char* target, size_t size, size_t room),
         (moved, target, size, room))
REDIRECT(char*, realpath, (const char* path, char* resolved), (moved, resolved))
REDIRECT(char*, __realpath_chk, (const char* path, char* resolved, size_t room),
         (moved, resolved, room))
REDIRECT(char*, canonicalize_file_name, (const char* path), (moved))
REDIRECT(ssize_t, getxattr, (const char* path, const char* name, void* value, size_t size),
         (moved, name, value, size))
REDIRECT(ssize_t, lgetxattr, (const char* path, const char* name, void* value, size_t size),
         (moved, name, value, size))

UHCA_WRAPPER int rename(const char* from, const char* to) {
    return redirected(from, [to](const char* source) {
        return redirected(
            to, [source](const char* target) { return UHCA_NEXT(rename)(source, target); });
    });
}

// NOLINTEND
