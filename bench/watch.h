// Looks after a measuring loop: its deadline, its progress, and whether the peer is still there.
// A timer's signal raises a flag ten times a second, so the loop itself reads no clock and makes no
// system call. The signal also ends a sleep on a completion channel.
#pragma once

#include "channel.h"
#include "completion_queue.h"

#include <atomic>
#include <ctime>
#include <sched.h>

namespace uhca::bench {

using clock = std::chrono::steady_clock;

[[nodiscard]] inline double seconds_of(clock::duration time) {
    return std::chrono::duration<double>{time}.count();
}

class watch {
public:
    // `expected` is the count of messages at which a run that is not timed ends.
    watch(const settings& chosen, const channel& peer, std::uint32_t size, std::uint64_t expected);
    watch(const watch&) = delete;
    watch& operator=(const watch&) = delete;
    ~watch();

    [[nodiscard]] static bool is_due() { return due.load(std::memory_order_relaxed); }
    // To be called when due. Throws if the peer has gone or `done` has stood still for too long.
    void look(std::uint64_t done);

    // As of the last look.
    [[nodiscard]] bool time_is_up() const { return _time_is_up; }
    [[nodiscard]] bool is_quiet() const { return _quiet_looks >= 3; }
    [[nodiscard]] clock::time_point last_progress() const { return _last_progress; }

    void note_work() { _spins = 0; }
    // After a pass that found nothing to do, while waiting for `awaited`.
    void idle(const completion_queue& awaited) {
        if (awaited.has_events()) {
            awaited.sleep();
        } else if (++_spins == spins_before_yield) [[unlikely]] {
            _spins = 0;
            sched_yield();
        }
    }

private:
    // So long a wait suggests that the peer needs this CPU.
    static constexpr unsigned spins_before_yield = 1 << 14;
    static inline std::atomic<bool> due;

    void report_progress(clock::time_point now, std::uint64_t done);

    unsigned _spins = 0;
    bool _time_is_up = false;

    const settings& _chosen;
    const channel& _peer;
    std::uint32_t _size;
    std::uint64_t _expected;
    timer_t _timer{};
    clock::time_point _start = clock::now();
    clock::time_point _last_progress = _start;
    clock::time_point _last_report = _start;
    std::uint64_t _done = 0;
    unsigned _quiet_looks = 0;
    unsigned _lonely_looks = 0;
};

} // namespace uhca::bench
