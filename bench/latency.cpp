#include "histogram.h"
#include "measure.h"
#include "receiver.h"
#include "sender.h"
#include "watch.h"

namespace uhca::bench {
namespace {

// A round trip is the time from one post to the next. The clock is read, and queues are tended,
// after the post, while the message is under way.
class latency_run {
public:
    latency_run(endpoint& end, const shape& sized, const channel& peer)
        : _end(end), _size(sized.size), _limit(end.chosen.message_limit()), _sender(end, sized),
          _guard(end.chosen, peer, sized.size, _limit) {
        _sender.set_goal(_limit);
    }

    void send(receiver& arrivals) {
        const auto await_message = [&](std::uint64_t count) {
            return wait_until(_end.arrivals, [&] {
                arrivals.reap<false>();
                return arrivals.received() >= count;
            });
        };
        // The peer's next message needs a receive, so the last one cannot wait until after our
        // post.
        const bool can_defer = _end.layout.receives > 1;
        ping_pong(_end.part.is_client, await_message, [&] {
            if (!can_defer) {
                arrivals.catch_up();
            }
            post();
            arrivals.catch_up();
        });
    }

    // A write's last byte holds its number, counted from 1, and the peer spins on that byte.
    void write() {
        const std::atomic_ref<std::byte> incoming{_end.exposed.bytes[_size - 1]};
        std::byte& outgoing = _end.local.bytes[_size - 1];
        const auto await_message = [&](std::uint64_t count) {
            const bool arrived = wait_until(_end.arrivals, [&] {
                return incoming.load(std::memory_order_acquire) == static_cast<std::byte>(count);
            });
            if (arrived && _end.chosen.inspects()) [[unlikely]] {
                inspect_write({0, count - 1});
            }
            return arrived;
        };
        ping_pong(!_end.part.is_client, await_message, [&] {
            outgoing = static_cast<std::byte>(_sender.posted() + 1);
            post();
        });
    }

    void fetch() {
        while (_sender.posted() < _limit) {
            post();
            if (!await_completions()) {
                return;
            }
        }
    }

    [[nodiscard]] latency_result result() const {
        if (_times.count() == 0) {
            throw peer_error("the time was up before a round trip could be measured");
        }
        const double scale = _end.chosen.is_ping_pong() ? 0.5e-3 : 1e-3;
        return {.size = _size,
                .iterations = _sender.posted(),
                .least = _times.least() * scale,
                .most = _times.most() * scale,
                .median = _times.quantile(0.5) * scale,
                .mean = _times.mean() * scale,
                .deviation = _times.deviation() * scale,
                .p99 = _times.quantile(0.99) * scale,
                .p99_9 = _times.quantile(0.999) * scale,
                .p99_99 = _times.quantile(0.9999) * scale,
                .round_trips_per_second = 1e9 / _times.mean()};
    }

private:
    void ping_pong(bool begins, auto await_message, auto post_message) {
        for (std::uint64_t count = 1; count <= _limit; ++count) {
            if (!(begins || await_message(count)) || !await_room()) {
                return;
            }
            post_message();
            _sender.reap();
            if (begins && !await_message(count)) {
                return;
            }
        }
        await_completions();
    }

    void post() {
        _sender.post_one();
        const clock::time_point now = clock::now();
        // The first round trip waits for the peer to start.
        if (_sender.posted() > 2) {
            _times.add(std::chrono::nanoseconds{now - _last_post}.count());
        }
        _last_post = now;
    }

    bool await_room() {
        return _sender.has_room() || wait_until(_end.requests, [&] {
                   _sender.reap();
                   return _sender.has_room();
               });
    }

    bool await_completions() {
        return wait_until(_end.requests, [&] {
            _sender.reap();
            return _sender.completed() == _sender.posted();
        });
    }

    // False if the time is up first.
    bool wait_until(const completion_queue& awaited, auto holds) {
        _guard.note_work();
        while (true) {
            if (watch::is_due()) [[unlikely]] {
                _sender.reap(); // a failed request explains a silence best
                _guard.look(_sender.posted());
                if (_guard.time_is_up()) {
                    return false;
                }
            }
            if (holds()) {
                return true;
            }
            _guard.idle(awaited);
        }
    }

    void inspect_write(message_id message) const {
        const std::span payload{_end.exposed.bytes, _size - 1};
        if (_end.chosen.verify) {
            check(payload, pattern_of(message, _size), message);
        } else {
            touch(payload);
        }
    }

    endpoint& _end;
    std::uint32_t _size;
    std::uint64_t _limit;
    sender _sender;
    histogram _times;
    clock::time_point _last_post;
    watch _guard;
};

} // namespace

latency_result measure_latency(endpoint& end, const shape& sized, handshake& peer) {
    std::optional<receiver> arrivals;
    if (end.part.receives) {
        arrivals.emplace(end, sized);
        peer.barrier();
    }
    latency_run run{end, sized, peer.socket()};
    if (arrivals) {
        run.send(*arrivals);
    } else if (end.chosen.fetches()) {
        run.fetch();
    } else {
        run.write();
    }
    return run.result();
}

} // namespace uhca::bench
