// Sends one message again and again, until it is stopped or its retries are used up.
#pragma once

#include "cm/adapter.h"

namespace uhca::cm {

// What our own requests state. Times are codes of ib::ack_timeout(): about 1 s, and 69 s.
inline constexpr std::uint8_t response_time = 18;
inline constexpr std::uint8_t slow_service_time = 24;
inline constexpr std::uint8_t cm_retries = 15;

struct schedule {
    std::chrono::nanoseconds interval;
    std::uint8_t retries;
};

class repeater {
public:
    explicit repeater(adapter& hca) : _hca(hca) {}
    repeater(const repeater&) = delete;
    repeater& operator=(const repeater&) = delete;
    ~repeater() = default;

    // Each attempt goes by all the hops. `give_up` may destroy the repeater.
    void start(std::vector<hop> hops, const ib::mad& packet, schedule times,
               os::event_loop::action give_up) {
        _hops = std::move(hops);
        _packet = packet;
        _times = times;
        _give_up = std::move(give_up);
        send();
        wait(_times.interval);
    }
    void stop() { _timer.reset(); }

    // Once more, outside the schedule.
    void send() {
        for (const hop& to : _hops) {
            _hca.send(to, _packet);
        }
    }

    // The next attempt comes after this long.
    void wait(std::chrono::nanoseconds delay) {
        _timer = _hca.after(delay, [this] {
            if (_times.retries == 0) {
                std::exchange(_give_up, {})();
                return;
            }
            --_times.retries;
            send();
            wait(_times.interval);
        });
    }

private:
    adapter& _hca;
    std::vector<hop> _hops;
    ib::mad _packet{};
    schedule _times{};
    os::event_loop::action _give_up;
    os::event_loop::wait _timer;
};

} // namespace uhca::cm
