#pragma once

#include <csignal>
#include <cstdint>
#include <sys/syscall.h>
#include <unistd.h>

namespace uhca::os {

// Keeps every signal handler off this thread for a scope. Raw, so that it covers glibc's own
// signals and passes no wrapper.
class signals_blocked {
public:
    signals_blocked() { change(~0ULL); }
    signals_blocked(const signals_blocked&) = delete;
    signals_blocked& operator=(const signals_blocked&) = delete;
    ~signals_blocked() { change(_earlier); }

private:
    void change(std::uint64_t mask) {
        syscall(SYS_rt_sigprocmask, long{SIG_SETMASK}, &mask, &_earlier, sizeof(mask));
    }
    std::uint64_t _earlier = 0;
};

} // namespace uhca::os
