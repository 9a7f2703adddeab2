#include "hca/packets/requester.h"

#include "hca/qp_errors.h"
#include "hca/waiting.h"

namespace uhca::hca {

next_turn packet_requester::take_turn() {
    next_turn next;
    if (_sq.runner.get() == queue_runner::direct) {
        return next;
    }
    if (!_here.is_reliable() && ticket.expired()) {
        _done = _next;
    }
    const bool has_bearings = _known.from.generation == _here.dev.state.generation.get() ||
                              take_bearings(_here.dev, _here.on, _here.pair, _known.from);
    if (has_bearings && visit_queue(next)) {
        _patience.reset();
    } else {
        next.no_later_than(_patience.next_look());
    }
    if (has_bearings && !_works.empty() && _here.pair.state() != hw::qp_state::error) {
        watch_time(next);
        transmit(next);
    }
    return next;
}

// All that needs the queue's claim, which its owner is waiting for meanwhile. False if that or a
// CQ is in other hands.
bool packet_requester::visit_queue(next_turn& next) {
    const held_claim held{_sq.holder};
    if (!held) {
        return false;
    }
    if (_works.empty()) {
        take_over();
    }
    if (!retire_finished()) {
        return false;
    }
    const hw::qp_state state = _here.pair.state();
    if (!_sq.has_head || state == hw::qp_state::error ||
        (_started == 0 && (_is_barred || state != hw::qp_state::rts))) {
        give_back(outcome::done);
        return true;
    }
    read_ahead();
    if (_works.front().failure != outcome::done) {
        give_back(_works.front().failure);
        return true;
    }
    // Otherwise another turn is coming anyway, and a post need not ask for one.
    const bool is_idle = _started == _works.size() && _next == _end && !next.at_once;
    _sq.runner.set(is_idle ? queue_runner::packets_asleep : queue_runner::packets);
    return true;
}

void packet_requester::take_over() {
    _done = _next = _sent = _end = _sq.psn;
    _known.way.generation = 0; // or it might not see why the direct path has let go
    _started = 0;
    _announced = 0;
    _fetches = 0;
    _is_barred = false;
    _retries = 0;
    _rnr_retries = 0;
    _has_gone_back = false;
    _waiting_since.reset();
    _paused_until.reset();
}

bool packet_requester::retire_finished() {
    while (_started != 0 && _sq.has_head && _works.front().end <= _done &&
           _works.front().failure == outcome::done) {
        if (!retire_head(_here.dev, _here.on, _here.pair, _known.from, _works.front().length)) {
            return false;
        }
        _sq.psn = _works.front().end & ib::psn_mask;
        _works.pop_front();
        --_started;
        _announced -= !_works.empty() && _works.front().wqe.is_counted ? 1 : 0;
    }
    return true;
}

void packet_requester::read_ahead() {
    if (_works.empty()) {
        _works.push_back({{_sq.head}});
    }
    while (_works.size() < _started + packets_per_turn) {
        const std::optional<queued_wqe> found =
            follower_of(_sq, _known.from, _works.back().wqe.descriptor,
                        {static_cast<std::uint32_t>(_works.size()), _announced});
        if (!found) {
            return;
        }
        _works.push_back({*found});
        _announced += found->is_counted ? 1 : 0;
    }
}

// The direct path's code reports the failure, flushes, and runs what is not for this path.
void packet_requester::give_back(outcome result) {
    _works.clear();
    _sq.progress = {};
    _sq.runner.set(queue_runner::direct);
    if (result == failure(hw::syndrome::flushed)) { // only an injected fault asks for that
        set_state(_here.pair, hw::qp_state::error);
    }
    if (result != outcome::done) {
        waiting_head{_here.dev, _here.on, _here.pair, _known.way}.take_note({result, 0});
    }
    if (_sq.has_head || _here.pair.state() != hw::qp_state::rts) {
        _here.dev.notify(_here.on, _here.pair);
    }
}

} // namespace uhca::hca
