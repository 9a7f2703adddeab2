#include "watch.h"

#include <csignal>
#include <fmt/core.h>
#include <unistd.h>

namespace uhca::bench {

watch::watch(const settings& chosen, const channel& peer, std::uint32_t size,
             std::uint64_t expected)
    : _chosen(chosen), _peer(peer), _size(size), _expected(expected) {
    due = false;
    struct sigaction action{}; // without SA_RESTART
    action.sa_handler = [](int) { due.store(true, std::memory_order_relaxed); };
    sigaction(SIGALRM, &action, nullptr);
    sigset_t alarm;
    sigemptyset(&alarm);
    sigaddset(&alarm, SIGALRM);
    pthread_sigmask(SIG_UNBLOCK, &alarm, nullptr);

    sigevent to_this_thread{.sigev_signo = SIGALRM, .sigev_notify = SIGEV_THREAD_ID};
    to_this_thread._sigev_un._tid = gettid();
    os::checked(timer_create(CLOCK_MONOTONIC, &to_this_thread, &_timer), "cannot create a timer");
    constexpr timespec period{.tv_nsec = 100'000'000};
    constexpr itimerspec schedule{period, period};
    timer_settime(_timer, 0, &schedule, nullptr);
}

watch::~watch() {
    timer_delete(_timer);
}

void watch::look(std::uint64_t done) {
    due.store(false, std::memory_order_relaxed);
    const clock::time_point now = clock::now();
    _time_is_up = _chosen.is_timed() && seconds_of(now - _start) >= _chosen.duration_seconds;
    if (done != std::exchange(_done, done)) {
        _last_progress = now;
        _quiet_looks = 0;
    } else {
        ++_quiet_looks;
    }

    // A perftest that has finished may hang up just before our last completion comes.
    if (_peer.is_closed() && ++_lonely_looks > 2) {
        throw peer_error(peer_vanished);
    }
    if (is_quiet() && now - _last_progress >= _chosen.patience()) {
        throw peer_error(fmt::format(
            "nothing has moved for {} s, after {} messages; {}", _chosen.patience_seconds, done,
            _chosen.is_reliable() ? "the peer is stuck, or has other options"
                                  : "a message was lost, or the peer is stuck"));
    }
    report_progress(now, done);
}

void watch::report_progress(clock::time_point now, std::uint64_t done) {
    const std::chrono::seconds interval{_chosen.progress_seconds};
    if (_chosen.progress_seconds == 0 || now - _last_report < interval || _time_is_up) {
        return;
    }
    _last_report += (now - _last_report) / interval * interval;
    const double elapsed = seconds_of(now - _start);
    const double share = _chosen.is_timed()
                             ? elapsed / _chosen.duration_seconds
                             : static_cast<double>(done) / static_cast<double>(_expected);
    std::fputs(fmt::format("{}: {:.0f}% done, {} messages of {} bytes in {:.0f} s\n", _chosen.tool,
                           100 * share, done, _size, elapsed)
                   .c_str(),
               stderr);
}

} // namespace uhca::bench
