#include "support/process.h"

#include <algorithm>
#include <csignal>
#include <poll.h>
#include <stdexcept>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

namespace uhca::test {

bool wait_readable(int fd, clock::duration limit) {
    const clock::time_point deadline = clock::now() + limit;
    const auto milliseconds_left = [&] {
        const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - clock::now());
        return std::max(0, static_cast<int>(left.count()));
    };
    pollfd watched{.fd = fd, .events = POLLIN};
    return os::checked(TEMP_FAILURE_RETRY(poll(&watched, 1, milliseconds_left())), "poll") == 1;
}

child_process::child_process(pid_t pid)
    : _pid(pid),
      _pidfd(static_cast<int>(os::checked(syscall(SYS_pidfd_open, pid, 0), "pidfd_open"))) {}

int child_process::wait(clock::duration limit) {
    if (!wait_readable(_pidfd.get(), limit)) {
        throw std::runtime_error("process " + std::to_string(_pid) + " did not end in time");
    }
    reap();
    return _status.value_or(-1);
}

bool child_process::running() const {
    return !wait_readable(_pidfd.get(), {});
}

void child_process::signal(int number) const {
    // Until it is reaped, its pid cannot have passed to another process.
    if (!_status) {
        ::kill(_pid, number);
    }
}

void child_process::kill() noexcept {
    signal(SIGKILL);
    reap();
}

void child_process::stop() const {
    signal(SIGSTOP);
    const bool stopped = wait_until([&] {
        siginfo_t change{};
        os::checked(waitid(P_PID, _pid, &change, WSTOPPED | WNOHANG | WNOWAIT), "waitid");
        return change.si_pid == _pid;
    });
    if (!stopped) {
        throw std::runtime_error("process " + std::to_string(_pid) + " did not stop");
    }
}

void child_process::resume() const {
    signal(SIGCONT);
}

void child_process::reap() noexcept {
    int status = 0;
    if (!_status && TEMP_FAILURE_RETRY(waitpid(_pid, &status, 0)) == _pid) {
        _status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    }
}

} // namespace uhca::test
