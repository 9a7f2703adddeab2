#include "hca/waiting.h"

#include "hca/paths.h"
#include "hca/receive_queue.h"
#include "hca/refusals.h"
#include "hw/model_chores.h"

namespace uhca::hca {
namespace {

using namespace std::chrono_literals;
using hw::qp_context;
using hw::qp_state;
using hw::syndrome;

// A wait this short is spent spinning: leaving it to a later poll or timer costs more.
constexpr auto grace = 5us;
constexpr auto pause = 1500ns;
constexpr auto longest_period = 16 * tick;

} // namespace

void waiting_head::take_up() {
    if (_progress.finished) {
        return;
    }
    const qp_state state = _qp.state();
    if (state == qp_state::error || state == qp_state::sqe) {
        say_why(_dev, fate::flushed, only(_host, _qp),
                "{} completes with {}, because the QP is in {}", _sq.head.opcode, syndrome::flushed,
                state);
        finish({failure(syndrome::flushed), 0});
        return;
    }
    const bool may_run =
        state == qp_state::rts || (state == qp_state::draining && _progress.started);
    if (!may_run) {
        say_why(_dev, fate::waiting, only(_host, _qp), "{} waits for RTS: its own QP is in {}",
                _sq.head.opcode, state);
        _progress.wait = send_wait::none; // until a command changes the state
        return;
    }
    if (_progress.wait == send_wait::timed || _progress.wait == send_wait::forever) {
        return;
    }
    _progress.wait = send_wait::none;
    if (_progress.retries <= qp_context::retries.of(_qp.context.requester.load())) {
        _wants_attempt = true;
    } else if (is_armed(_qp.context)) {
        _qp.has_lost_its_path.set(true);
        _dev.notify(_host, _qp);
        wait_for_others();
    } else {
        say_why(_dev, fate::failed, only(_host, _qp),
                "{} got no answer in time, and retry_cnt allows no attempt after number {}",
                _sq.head.opcode, _progress.retries);
        finish({failure(syndrome::retries_exhausted), 0});
    }
}

void waiting_head::take_note(attempt made) {
    _wants_attempt = false;
    _progress.started = true;
    if (made.result == outcome::busy) {
        wait_for_others();
    } else if (made.result == outcome::no_receive) {
        miss_receive();
    } else if (made.result == outcome::needs_packets) {
        _progress = {.started = true};
        _sq.runner.set(queue_runner::packets_asleep);
    } else if (made.result == outcome::silence) {
        miss_answer();
    } else {
        finish(made);
    }
}

std::optional<attempt> waiting_head::result() const {
    return _progress.finished
               ? std::optional{attempt{failure(_progress.result), _progress.byte_count}}
               : std::nullopt;
}

void waiting_head::end() {
    if (_progress.uses_head_start) {
        _sq.head_start = std::max(_sq.head_start_ends - clock::now(), 0ns);
    }
    const syndrome result = std::exchange(_progress, {}).result;
    if (result != syndrome::none && result != syndrome::flushed) {
        _dev.notify(_host, _qp);
    }
    // The daemon comes back to it if this fails.
    if (result != syndrome::none && !_sq.has_head) {
        static_cast<void>(flush_receives(_dev, _host, _qp));
    }
}

void waiting_head::finish(attempt made) {
    _progress.finished = true;
    _progress.result = static_cast<syndrome>(made.result);
    _progress.byte_count = made.length;
    if (_progress.result != syndrome::none && _progress.result != syndrome::flushed) {
        set_state(_qp, _qp.service() == hw::transport::rc ? qp_state::error : qp_state::sqe);
        say_why(_dev, fate::reported, only(_host, _qp),
                "{} completes with {}, and the QP enters {}", _sq.head.opcode, _progress.result,
                _qp.state());
    }
}

void waiting_head::miss_receive() {
    // A receiver that is just behind is slowed by each look at its queue. Left alone for a moment,
    // it posts a batch.
    if (!std::exchange(_progress.has_paused, true)) {
        const clock::time_point now = clock::now();
        _sq.deadline = now + long_wait_for_receive;
        while (clock::now() < now + pause) {
            os::spin_hint();
        }
        _wants_attempt = true;
        return;
    }

    const bool is_reliable = _qp.service() == hw::transport::rc;
    const std::uint32_t limit = hw::qp_path::rnr_retries.of(_qp.context.primary.destination.load());
    const auto delay =
        ib::rnr_delay(qp_context::rnr_timer.of(_way.to.pair->context.next_receive.load()));
    _progress.retries = 0;
    if (is_reliable && limit == ib::endless_rnr_retries) {
        explain_long_wait(_dev, between(_way), _sq.head.opcode, _sq.deadline);
        wait_eagerly(std::clamp(delay, tick, longest_period));
    } else if (is_within_head_start()) {
        return;
    } else if (!is_reliable) {
        say_why(_dev, fate::dropped, between(_way), "no receive is posted for {}", _sq.head.opcode);
        // The next attempt drops it, or passes on to the next member of its group.
        const bool is_multicast = ib::is_multicast(_way.headers.dlid);
        _progress.multicast_position += is_multicast ? 1 : 0;
        _progress.gives_up = !is_multicast;
        _wants_attempt = true;
    } else if (_progress.rnr_retries++ < limit) {
        wait_for(delay);
    } else {
        say_why(_dev, fate::refused, between(_way),
                "no receive is posted for {}, and rnr_retry allows no attempt after number {}",
                _sq.head.opcode, limit + 1);
        finish({failure(syndrome::rnr_retries_exhausted), 0});
    }
}

// A receive does not count as missing before a card would have come to this message.
bool waiting_head::is_within_head_start() {
    const clock::time_point now = clock::now();
    if (!std::exchange(_progress.uses_head_start, true)) {
        _sq.head_start_ends =
            now + grace + std::min<std::chrono::nanoseconds>(_sq.head_start, longest_head_start);
    }
    if (_sq.head_start_ends - now > grace) {
        wait_for_others();
    } else {
        _wants_attempt = now < _sq.head_start_ends;
    }
    return now < _sq.head_start_ends;
}

void waiting_head::miss_answer() {
    if (const std::uint32_t code = hw::qp_path::ack_timeout.of(_qp.context.primary.route.load());
        code != 0) {
        ++_progress.retries;
        wait_for(ib::ack_timeout(code));
    } else {
        say_why(_dev, fate::waiting, only(_host, _qp),
                "{} got no answer, and with a timeout of 0 waits for one for ever",
                _sq.head.opcode);
        _progress.wait = send_wait::forever;
    }
}

void waiting_head::wait_for(std::chrono::nanoseconds delay) {
    _progress.wait = send_wait::timed;
    _sq.deadline = clock::now() + delay;
    _sq.watched = true;
    if (_dev.self != process_id::daemon) {
        _dev.notify(_host, _qp);
    }
}

// The daemon is told once, and keeps watching for as long as such waits keep coming.
void waiting_head::wait_eagerly(std::chrono::microseconds period) {
    _progress.wait = send_wait::eager;
    _sq.period = period;
    if (_dev.self != process_id::daemon) {
        _sq.eager_stalls.set(_sq.eager_stalls.get() + 1);
        _sq.listed = _sq.listed || list_for_next_poll();
    }
    if (!std::exchange(_sq.watched, true)) {
        _dev.notify(_host, _qp);
    }
}

bool waiting_head::list_for_next_poll() {
    const device::stalled_qp entry{_host.id,
                                   static_cast<std::uint16_t>(device::index_in(_host.qps, _qp))};
    for (std::size_t bit = 0; bit < hw::first_packet_bit; ++bit) {
        device::stalled_qp free{};
        if (_dev.stalled[bit].get().index == 0 &&
            _dev.stalled[bit].atomic().compare_exchange_strong(free, entry)) {
            _dev.chores.fetch_or(std::uint64_t{1} << bit);
            return true;
        }
    }
    return false;
}

} // namespace uhca::hca
