// A link on which something may happen to packets. Whatever does, they stay in order.
#pragma once

#include "os/event_loop.h"
#include "subnet/listeners.h"

#include <array>
#include <deque>
#include <optional>
#include <span>

namespace uhca::subnet {

// What becomes of one packet. Each of a link's filters may add to it.
struct link_verdict {
    bool drops = false;
    bool duplicates = false;
    std::optional<std::size_t> flipped_bit; // modulo the packet's length
    std::chrono::nanoseconds delay{};
    // How long the packet keeps this direction of the link busy. Senders wait for a busy link.
    std::chrono::nanoseconds occupies{};
};

class filtered_link {
public:
    using clock = std::chrono::steady_clock;
    using continuation = std::function<void(std::span<const std::byte>)>;

    enum class passage : std::uint8_t { goes_on, held, dropped, wrong_crc, overflowed };

    // `on_release` follows each batch of held packets that have gone on.
    filtered_link(os::event_loop& loop, std::function<void()> on_release)
        : _loop(loop), _on_release(std::move(on_release)) {}

    // A packet that is held goes on later, through `resume`.
    [[nodiscard]] passage pass(unsigned direction, std::span<const std::byte> packet,
                               const continuation& resume);
    [[nodiscard]] bool has_room(unsigned direction) const;
    [[nodiscard]] bool is_empty() const { return _lanes[0].bytes + _lanes[1].bytes == 0; }

    listeners<unsigned /*direction*/, std::span<const std::byte>, link_verdict&> filters;

private:
    struct held_packet {
        clock::time_point due;
        std::vector<std::byte> bytes;
        continuation resume;
    };
    struct lane {
        std::deque<held_packet> held;
        std::size_t bytes = 0;
        clock::time_point busy_until;
        os::event_loop::wait timer;
    };

    void await_next(lane& way);
    void release(lane& way);

    os::event_loop& _loop;
    std::function<void()> _on_release;
    std::array<lane, 2> _lanes;
};

} // namespace uhca::subnet
