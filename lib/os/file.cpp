#include "os/file.h"

#include <array>
#include <fcntl.h>
#include <sys/syscall.h>
#include <system_error>
#include <unistd.h>

namespace uhca::os {

void fail(int error, const std::string& what) {
    throw std::system_error(error, std::generic_category(), what);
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
    return "/proc/self/fd/" + std::to_string(fd);
}

unique_fd own_pidfd() {
    return unique_fd{static_cast<int>(checked(syscall(SYS_pidfd_open, getpid(), 0), "pidfd_open"))};
}

pipe_ends make_pipe() {
    std::array<int, 2> ends{};
    checked(pipe2(ends.data(), O_CLOEXEC), "pipe");
    return {unique_fd{ends[0]}, unique_fd{ends[1]}};
}

} // namespace uhca::os
