#include "subnet/filtered_link.h"

#include "ib/packet.h"

namespace uhca::subnet {
namespace {

using namespace std::chrono_literals;

// Senders pause at either of the first two. What cannot pause is discarded at the third.
constexpr auto longest_backlog = 2ms;
constexpr std::size_t pause_at_bytes = 16U << 20;
constexpr std::size_t overflow_at_bytes = 2 * pause_at_bytes;

// The VCRC was computed before the damage.
bool fails_check_after_flip(std::span<const std::byte> packet, std::size_t bit) {
    std::vector damaged(packet.begin(), packet.end());
    damaged[(bit / 8) % damaged.size()] ^= std::byte{1} << (bit % 8);
    return ib::variant_crc(damaged) != ib::variant_crc(packet);
}

} // namespace

filtered_link::passage filtered_link::pass(unsigned direction, std::span<const std::byte> packet,
                                           const continuation& resume) {
    link_verdict verdict;
    filters(direction, packet, verdict);
    if (verdict.drops) {
        return passage::dropped;
    }
    if (verdict.flipped_bit && fails_check_after_flip(packet, *verdict.flipped_bit)) {
        return passage::wrong_crc;
    }
    lane& way = _lanes.at(direction);
    if (way.held.empty() && !verdict.duplicates && verdict.delay + verdict.occupies == 0ns) {
        return passage::goes_on;
    }
    if (way.bytes >= overflow_at_bytes) {
        return passage::overflowed;
    }
    const bool was_idle = way.bytes == 0;
    for (int copies = verdict.duplicates ? 2 : 1; copies != 0; --copies) {
        way.busy_until = std::max(way.busy_until, clock::now()) + verdict.occupies;
        way.held.push_back(
            {way.busy_until + verdict.delay, {packet.begin(), packet.end()}, resume});
        way.bytes += packet.size();
    }
    if (was_idle) {
        await_next(way);
    }
    return passage::held;
}

bool filtered_link::has_room(unsigned direction) const {
    const lane& way = _lanes.at(direction);
    return way.held.empty() ||
           (way.bytes < pause_at_bytes && way.busy_until < clock::now() + longest_backlog);
}

// It also comes back when the link has room again, which under a long delay is sooner.
void filtered_link::await_next(lane& way) {
    const clock::time_point now = clock::now();
    clock::time_point next = way.held.front().due;
    if (way.busy_until > now) {
        next =
            std::min(next, std::max(way.busy_until - longest_backlog, now) + longest_backlog / 2);
    }
    way.timer = _loop.after(next - now, [this, &way] { release(way); });
}

void filtered_link::release(lane& way) {
    // The daemon has other work too.
    constexpr int longest_batch = 256;
    const clock::time_point now = clock::now();
    for (int left = longest_batch; left != 0 && !way.held.empty() && way.held.front().due <= now;
         --left) {
        const held_packet& next = way.held.front();
        next.resume(next.bytes);
        way.bytes -= next.bytes.size();
        way.held.pop_front();
    }
    if (!way.held.empty()) {
        await_next(way);
    }
    _on_release();
}

} // namespace uhca::subnet
