#include "os/file.h"

#include <array>
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace uhca::os {

void fail(int error, const std::string& what) {
    throw std::system_error(error, std::generic_category(), what);
}

std::string cause_of(const std::system_error& error) {
    const std::string text = error.what();
    return text.substr(0, text.rfind(": "));
}

void unique_fd::reset() noexcept {
    if (_fd >= 0) {
        const int saved = errno;
        // The raw call passes no wrapper and is no cancellation point.
        syscall(SYS_close, release());
        errno = saved;
    }
}

unique_fd open_file(const std::string& path, int flags) {
    return unique_fd{open(path.c_str(), flags | O_CLOEXEC, 0600)};
}

std::string path_of(int fd) {
    // The process's own folder is empty once its main thread has exited.
    return "/proc/thread-self/fd/" + std::to_string(fd);
}

unique_fd duplicate(int fd) {
    return unique_fd{checked(fcntl(fd, F_DUPFD_CLOEXEC, 0), "dup")};
}

std::uint64_t pipe_inode(int fd) noexcept {
    struct stat identity{};
    return syscall(SYS_fstat, long{fd}, &identity) == 0 && S_ISFIFO(identity.st_mode)
               ? identity.st_ino
               : 0;
}

bool is_ready(int fd, short events) noexcept {
    pollfd wanted{fd, events, 0};
    timespec no_time{};
    return syscall(SYS_ppoll, &wanted, 1L, &no_time, nullptr, 0L) > 0;
}

unique_fd own_pidfd() {
    return unique_fd{static_cast<int>(checked(syscall(SYS_pidfd_open, getpid(), 0), "pidfd_open"))};
}

unique_fd peer_pidfd(int socket) {
    ucred peer{};
    socklen_t size = sizeof(peer);
    checked(getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size), "SO_PEERCRED");
    return unique_fd{static_cast<int>(checked(
        syscall(SYS_pidfd_open, peer.pid, 0),
        "the fabric's daemon cannot see this process; start it in the same PID namespace"))};
}

pipe_ends make_pipe() {
    std::array<int, 2> ends{};
    checked(pipe2(ends.data(), O_CLOEXEC), "pipe");
    return {unique_fd{ends[0]}, unique_fd{ends[1]}};
}

} // namespace uhca::os
