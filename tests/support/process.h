// A child process that cannot outlive its test.
#pragma once

#include "os/file.h"
#include "support/wait.h"

#include <optional>
#include <sys/types.h>

namespace uhca::test {

class child_process {
public:
    explicit child_process(pid_t pid);
    child_process(const child_process&) = delete;
    child_process& operator=(const child_process&) = delete;
    child_process(child_process&&) = delete;
    child_process& operator=(child_process&&) = delete;
    ~child_process() { kill(); }

    [[nodiscard]] pid_t pid() const { return _pid; }

    // Reaps it, and returns its status as a shell would: the exit code, or 128 plus the signal.
    // Throws if it still runs after the limit.
    int wait(clock::duration limit = patience);
    [[nodiscard]] bool running() const;

    void signal(int number) const;
    // Returns once it is dead and reaped.
    void kill() noexcept;
    // Returns once it has stopped.
    void stop() const;
    void resume() const;

private:
    void reap() noexcept;

    pid_t _pid;
    os::unique_fd _pidfd;
    std::optional<int> _status;
};

} // namespace uhca::test
