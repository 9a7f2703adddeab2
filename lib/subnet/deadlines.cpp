#include "subnet/deadlines.h"

namespace uhca::subnet {

void deadlines::arm() {
    if (!_pending.empty() && (!_timer || _pending.begin()->first < _timer_due)) {
        _timer_due = _pending.begin()->first;
        _timer = _loop.after(_timer_due - clock::now(), [this] { ring(); });
    }
}

void deadlines::ring() {
    const clock::time_point now = clock::now();
    _catch_up();
    while (!_pending.empty() && _pending.begin()->first <= now) {
        alarm& due = *_pending.begin()->second;
        due.clear();
        const os::event_loop::action act = due._act;
        act();
    }
    _timer.reset();
    arm();
}

void deadlines::alarm::set(std::chrono::nanoseconds delay) {
    clear();
    _place = _owner._pending.emplace_hint(_owner._pending.end(), clock::now() + delay, this);
    _owner.arm();
}

void deadlines::alarm::clear() {
    if (_place != _owner._pending.end()) {
        _owner._pending.erase(_place);
        _place = _owner._pending.end();
    }
}

} // namespace uhca::subnet
