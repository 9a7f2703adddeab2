// What becomes of a send WQE that does not go through at once: its retries, their times, and its
// failure.
#pragma once

#include "hca/delivery.h"

#include <optional>

namespace uhca::hca {

// How often the daemon comes back to work that has no time of its own.
inline constexpr std::chrono::microseconds tick{1000};

// A card needs at least this long for a message. A receiver that would keep up with a card must not
// lose messages just because the model is faster.
[[nodiscard]] constexpr std::chrono::nanoseconds card_time_for(std::uint32_t bytes) {
    return std::chrono::microseconds{3} + std::chrono::nanoseconds{bytes};
}

inline constexpr std::chrono::milliseconds longest_head_start{50};

// The WQE at the head of an SQ, which the caller holds.
class waiting_head {
public:
    waiting_head(device& dev, host& on, qp& pair, const route& way)
        : _dev(dev), _host(on), _qp(pair), _way(way), _sq(pair.sq), _progress(pair.sq.progress) {}

    // Each decides whether to make an attempt now, to wait, or to finish.
    void take_up();
    void take_note(attempt made);
    [[nodiscard]] bool wants_attempt() const { return _wants_attempt; }

    // Empty while it waits.
    [[nodiscard]] std::optional<attempt> result() const;

    // For something that is in other hands just now.
    void wait_for_others() { wait_eagerly(tick); }
    // After it has been retired.
    void end();

private:
    void finish(attempt made);
    void miss_receive();
    [[nodiscard]] bool is_within_head_start();
    void miss_answer();
    void wait_for(std::chrono::nanoseconds delay);
    void wait_eagerly(std::chrono::microseconds period);
    [[nodiscard]] bool list_for_next_poll();

    device& _dev;
    host& _host;
    qp& _qp;
    const route& _way;
    send_queue& _sq;
    send_progress& _progress;
    bool _wants_attempt = false;
};

} // namespace uhca::hca
