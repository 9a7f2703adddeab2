// Bounded waits. A test waits for a condition, never for a fixed time.
#pragma once

#include <chrono>
#include <concepts>
#include <thread>

namespace uhca::test {

using clock = std::chrono::steady_clock;

// Far more than anything takes, even on a loaded machine: only a failing test waits this long.
inline constexpr std::chrono::seconds patience{30};

// How long a test watches for something that must not happen.
inline constexpr std::chrono::milliseconds glance{20};

// False if the limit passed first. The last look comes after the deadline, so a process that was
// descheduled for the whole time still sees what happened meanwhile.
template <std::predicate Condition>
[[nodiscard]] bool wait_until(Condition holds, clock::duration limit = patience) {
    constexpr int eager_looks = 50;
    const clock::time_point deadline = clock::now() + limit;
    for (int looks = 0; clock::now() < deadline; ++looks) {
        if (holds()) {
            return true;
        }
        if (looks >= eager_looks) {
            std::this_thread::sleep_for(std::chrono::microseconds{100});
        }
    }
    return holds();
}

// False if the limit passed first. End of file counts as readable.
[[nodiscard]] bool wait_readable(int fd, clock::duration limit = patience);

} // namespace uhca::test
