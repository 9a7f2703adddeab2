#include "measure.h"
#include "receiver.h"
#include "sender.h"
#include "watch.h"

#include <fmt/core.h>
#include <thread>

namespace uhca::bench {
namespace {

using namespace std::chrono_literals;

// One direction's traffic, as one end saw it.
struct flow {
    std::uint64_t messages = 0;
    clock::duration time{};

    [[nodiscard]] double rate() const {
        return static_cast<double>(messages) / seconds_of(std::max<clock::duration>(time, 1ns));
    }
};

class bandwidth_run {
public:
    bandwidth_run(endpoint& end, const shape& sized, handshake& peer)
        : _end(end), _chosen(end.chosen), _shape(sized), _peer(peer),
          _sender(end.part.posts ? std::make_unique<sender>(end, sized) : nullptr),
          _receiver(end.part.receives ? std::make_unique<receiver>(end, sized) : nullptr) {}

    bandwidth_result run() {
        const bool sends = _chosen.operation == verb::send;
        if (sends || _chosen.duplex) {
            _peer.barrier();
        }
        {
            const unsigned directions = _sender && _receiver ? 2 : 1;
            watch guard{_chosen, _peer.socket(), _shape.size,
                        _chosen.iterations * _chosen.qps * directions};
            // Nothing keeps a write or an unreliable send from overtaking the checks.
            if (_chosen.verify && (_chosen.operation == verb::write || !_chosen.is_reliable())) {
                run_in_rounds(guard);
            } else {
                stream(guard, _chosen.message_limit(), _chosen.is_timed());
            }
        }
        if (sends) {
            account_for_losses();
        }
        return result();
    }

private:
    [[nodiscard]] std::uint64_t sent() const { return _sender ? _sender->completed() : 0; }
    [[nodiscard]] std::uint64_t received() const { return _receiver ? _receiver->received() : 0; }

    // One call of stream(). A side is null once it is done.
    struct stretch {
        sender* out;
        receiver* in;
        bool timed;
        std::uint64_t total;
        std::uint64_t received_before;
        clock::time_point start = clock::now();
        clock::time_point first_arrival = clock::time_point::max(); // until there is one
    };

    // Runs until each QP has moved `goal` messages since the beginning, or with `timed` until the
    // time is up. A sender's time ends with its last completion; a receiver's spans its arrivals.
    void stream(watch& guard, std::uint64_t goal, bool timed) {
        stretch now{_sender.get(), _receiver.get(), timed,
                    timed ? ~std::uint64_t{0} : goal * _chosen.qps, received()};
        if (now.out != nullptr) {
            now.out->set_goal(goal);
            _mark = {now.start, now.out->posted()};
        }
        while (now.out != nullptr || now.in != nullptr) {
            bool worked = now.out != nullptr && send_turn(now);
            worked |= now.in != nullptr && receive_turn(now);
            if (watch::is_due()) [[unlikely]] {
                look_up(guard, now);
            } else if (worked) {
                guard.note_work();
            } else {
                guard.idle(now.out != nullptr ? _end.requests : _end.arrivals);
            }
        }
    }

    bool send_turn(stretch& now) {
        bool worked = now.out->post_turn();
        worked |= now.out->reap();
        if (now.out->completed() == now.total) {
            stop_sending(now);
        }
        return worked;
    }

    bool receive_turn(stretch& now) {
        if (!now.in->reap()) {
            return false;
        }
        if (now.first_arrival == clock::time_point::max()) [[unlikely]] {
            now.first_arrival = clock::now();
        }
        if (now.in->received() == now.total) {
            stop_receiving(now, clock::now());
        }
        return true;
    }

    void look_up(watch& guard, stretch& now) {
        guard.look(sent() + received());
        note_peak();
        if (now.out != nullptr && now.timed && guard.time_is_up()) {
            stop_sending(now);
        }
        if (now.in != nullptr && now.out == nullptr && no_more_will_come(guard, now.timed)) {
            _saw_last_arrival = false;
            stop_receiving(now, received() == now.received_before
                                    ? now.start
                                    : std::max(guard.last_progress(), now.first_arrival));
        }
    }

    void stop_sending(stretch& now) {
        _sent = {sent(), _sent.time + (clock::now() - now.start)};
        now.out = nullptr;
    }

    void stop_receiving(stretch& now, clock::time_point end) {
        _received = {received(), _received.time + (end - std::min(now.first_arrival, end))};
        now.in = nullptr;
    }

    // A peer that has finished sending goes on to its next exchange.
    [[nodiscard]] bool no_more_will_come(const watch& guard, bool timed) const {
        if (timed && _chosen.duplex) {
            return guard.time_is_up();
        }
        return (timed || !_chosen.is_reliable()) && guard.is_quiet() &&
               (_peer.socket().has_news() || (_chosen.duplex && !_peer.peer_is_ours()));
    }

    // Counts only what was both posted and completed since the mark, so it never overstates.
    void note_peak() {
        if (!_sender) {
            return;
        }
        const clock::time_point now = clock::now();
        if (sent() > _mark.posted) {
            _peak_rate = std::max(_peak_rate, flow{sent() - _mark.posted, now - _mark.at}.rate());
            _mark = {now, _sender->posted()};
        }
    }

    // A round is as many messages as have slots and receives of their own.
    void run_in_rounds(watch& guard) {
        const std::uint64_t round = std::min(_shape.window, _shape.exposed_slots);
        bool goes_on = true;
        for (std::uint64_t done = 0; goes_on;) {
            const std::uint64_t goal = std::min(done + round, _chosen.message_limit());
            stream(guard, goal, false);
            _peer.exchange_number(goal);
            if (_receiver) {
                _receiver->flush();
                check_value("count of arrivals", received(), goal * _chosen.qps, {0, done});
            } else if (_end.part.is_target) {
                check_writes(done, goal);
            }
            done = goal;
            const bool has_more = done < _chosen.message_limit() && !guard.time_is_up();
            goes_on = _peer.exchange_number(has_more ? 1 : 0) != 0 && has_more;
        }
    }

    void check_writes(std::uint64_t first, std::uint64_t end) const {
        // A UC write completes when it has left, which may be before it has landed.
        const clock::time_point landed = clock::now() + (_chosen.is_reliable() ? 0s : 2s);
        for (std::uint32_t lane = 0; lane < _chosen.qps; ++lane) {
            for (message_id message{lane, first}; message.sequence < end; ++message.sequence) {
                const std::span payload{_end.exposed.bytes + lane * _end.layout.exposed_lane +
                                            message.sequence % _shape.exposed_slots * _shape.stride,
                                        _shape.size};
                const pattern expected = pattern_of(message, _shape.size);
                while (clock::now() < landed && !matches(payload, expected)) {
                    std::this_thread::sleep_for(1ms);
                }
                check(payload, expected, message);
            }
        }
    }

    flow exchange(flow ours) {
        const std::uint64_t messages = _peer.exchange_number(ours.messages);
        return {messages, clock::duration{_peer.exchange_number(ours.time.count())}};
    }

    // A message counts when it has arrived and, under --touch, has been read. So a flow takes its
    // count from the receiver and its time from the slower end.
    void account_for_losses() {
        if (!_peer.peer_is_ours()) {
            if (_receiver && !_chosen.is_timed()) {
                _lost = _chosen.iterations * _chosen.qps - received();
            }
            return;
        }
        const flow own_arrivals{_received.messages, _saw_last_arrival ? _received.time : 0s};
        const flow their_arrivals = exchange(own_arrivals);
        const flow their_requests = exchange(_sent);
        const auto delivered = [&](flow requests, flow arrivals) {
            const std::uint64_t messages = std::min(requests.messages, arrivals.messages);
            // Two timed senders stop listening at slightly different moments.
            if (!_chosen.is_reliable() && !(_chosen.duplex && _chosen.is_timed())) {
                _lost += requests.messages - messages;
            }
            return flow{messages, std::max(requests.time, arrivals.time)};
        };
        _sent = delivered(_sent, their_arrivals);
        _received = delivered(their_requests, own_arrivals);
    }

    bandwidth_result result() {
        const flow& own = _sender ? _sent : _received;
        bandwidth_result total{_shape.size, own.messages, _lost, own.rate()};
        if (_sender) {
            total.peak_rate = _lost == 0 ? std::max(_peak_rate, total.rate) : total.rate;
        }
        if (!_chosen.duplex) {
            return total;
        }
        bandwidth_result theirs{.rate = _received.rate(), .peak_rate = _received.rate()};
        if (_chosen.operation != verb::send && _chosen.all_sizes) {
            _peer.await_peer();
        }
        if (_chosen.operation != verb::send || !_chosen.is_timed()) {
            theirs = _peer.exchange_results(total);
        }
        total.rate += theirs.rate;
        total.peak_rate += theirs.peak_rate;
        return total;
    }

    struct mark {
        clock::time_point at;
        std::uint64_t posted = 0;
    };

    endpoint& _end;
    const settings& _chosen;
    const shape& _shape;
    handshake& _peer;
    std::unique_ptr<sender> _sender;
    std::unique_ptr<receiver> _receiver;

    flow _sent;
    flow _received;
    bool _saw_last_arrival = true;
    std::uint64_t _lost = 0;
    mark _mark;
    double _peak_rate = 0;
};

} // namespace

bandwidth_result measure_bandwidth(endpoint& end, const shape& sized, handshake& peer) {
    return bandwidth_run{end, sized, peer}.run();
}

} // namespace uhca::bench
