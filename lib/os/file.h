// File descriptors with an owner, and failed system calls as exceptions.
#pragma once

#include <cerrno>
#include <concepts>
#include <cstdint>
#include <string>
#include <system_error>
#include <utility>

namespace uhca::os {

// Throws std::system_error. Every C boundary turns that back into its errno value.
[[noreturn]] void fail(int error, const std::string& what = {});

// The `what` that was given to fail().
[[nodiscard]] std::string cause_of(const std::system_error& error);

template <std::signed_integral Result>
Result checked(Result result, const char* what) {
    if (result < 0) {
        fail(errno, what);
    }
    return result;
}

class unique_fd {
public:
    unique_fd() = default;
    explicit unique_fd(int fd) : _fd(fd) {}
    unique_fd(unique_fd&& other) noexcept : _fd(other.release()) {}
    unique_fd& operator=(unique_fd&& other) noexcept {
        std::swap(_fd, other._fd);
        return *this;
    }
    unique_fd(const unique_fd&) = delete;
    unique_fd& operator=(const unique_fd&) = delete;
    ~unique_fd() { reset(); }

    [[nodiscard]] int get() const { return _fd; }
    [[nodiscard]] int release() { return std::exchange(_fd, -1); }
    explicit operator bool() const { return _fd >= 0; }
    void reset() noexcept;

private:
    int _fd = -1;
};

// Always close-on-exec. Empty, with errno set, on failure.
[[nodiscard]] unique_fd open_file(const std::string& path, int flags);

[[nodiscard]] unique_fd duplicate(int fd);

// The name under /proc through which an open descriptor can be opened anew.
[[nodiscard]] std::string path_of(int fd);

// 0 if `fd` is not an open pipe.
[[nodiscard]] std::uint64_t pipe_inode(int fd) noexcept;

// Without waiting: whether `fd` has any of these poll events, an error or a hang-up.
[[nodiscard]] bool is_ready(int fd, short events) noexcept;

// A pidfd of the calling process. It stays meaningful in another PID namespace.
[[nodiscard]] unique_fd own_pidfd();

// Of the process that connected a Unix socket, which must be in this PID namespace or below it.
[[nodiscard]] unique_fd peer_pidfd(int socket);

struct pipe_ends {
    unique_fd read;
    unique_fd write;
};
[[nodiscard]] pipe_ends make_pipe();

} // namespace uhca::os
