// Many deadlines behind one timer. Nearly all are dropped long before they are due, and neither
// setting nor dropping one makes a system call.
#pragma once

#include "os/event_loop.h"

#include <map>

namespace uhca::subnet {

class deadlines {
    using clock = std::chrono::steady_clock;

public:
    class alarm;

    // `catch_up` runs before any alarm does, and may drop those whose cause has gone.
    deadlines(os::event_loop& loop, os::event_loop::action catch_up)
        : _loop(loop), _catch_up(std::move(catch_up)) {}

private:
    using table = std::multimap<clock::time_point, alarm*>;

    void arm();
    void ring();

    os::event_loop& _loop;
    os::event_loop::action _catch_up;
    table _pending;
    os::event_loop::wait _timer;
    clock::time_point _timer_due;
};

class deadlines::alarm {
public:
    // `act` may set or destroy the alarm.
    alarm(deadlines& owner, os::event_loop::action act) : _owner(owner), _act(std::move(act)) {}
    alarm(const alarm&) = delete;
    alarm& operator=(const alarm&) = delete;
    ~alarm() { clear(); }

    // In place of any earlier setting.
    void set(std::chrono::nanoseconds delay);

private:
    friend deadlines;
    void clear();

    deadlines& _owner;
    os::event_loop::action _act;
    table::iterator _place = _owner._pending.end();
};

} // namespace uhca::subnet
