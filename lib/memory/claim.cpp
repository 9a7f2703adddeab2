#include "memory/claim.h"

namespace uhca::memory {
namespace {

template <typename Condition>
bool becomes_true(Condition holds) {
    constexpr int spins = 256;
    for (int spin = 0; spin < spins; ++spin) {
        if (holds()) {
            return true;
        }
        os::spin_hint();
    }
    return false;
}

} // namespace

bool claim::lock() {
    const process_id self = worker::current()._process;
    const bool locked = becomes_true([&] {
        std::uint32_t free = 0;
        return _locker.get() == free && (self == process_id::daemon || !_demanded.get()) &&
               _locker.atomic().compare_exchange_strong(free, static_cast<std::uint32_t>(self),
                                                        std::memory_order_acquire);
    });
    if (!locked) {
        return false;
    }
    if (_reserved_for.get() != 0 && !cancel_reservation()) {
        _locker.publish(0);
        return false;
    }
    consider_reserving();
    return true;
}

bool claim::cancel_reservation() {
    const worker& self = worker::current();
    const thread_slot& reserver = *reserving_slot();
    if (&reserver != self._slot) {
        if (const std::uint16_t reservation = _reserved_for.get(); (reservation & fenced) == 0) {
            _reserved_for.set(reservation | cancelled);
            if (!self.force_fences()) {
                return false;
            }
            _reserved_for.set(reservation | cancelled | fenced);
        }
        if (!becomes_true([&] { return !is_marked_in(reserver); })) {
            return false;
        }
    }
    _reserved_for.set(0);
    // Each cancellation doubles the run that earns a new reservation, which bounds their cost.
    constexpr std::uint8_t most_doublings = 9;
    _cancellations = std::min<std::uint8_t>(_cancellations + 1, most_doublings);
    _streak = 0;
    return true;
}

void claim::consider_reserving() {
    constexpr unsigned shortest_run = 8;
    const worker& self = worker::current();
    _streak = std::exchange(_last_taker, self._tag) == self._tag ? _streak + 1 : 0;
    if (_streak >= shortest_run << _cancellations && self._tag != worker::no_tag) {
        if (_id.get() == 0) {
            _id.set(self._shared->claims_named.atomic().fetch_add(1) + 1);
        }
        _reserved_for.publish(self._tag);
    }
}

const thread_slot* claim::reserving_slot() const {
    const std::uint32_t tag = _reserved_for.observe() & (fenced - 1);
    return tag == 0 ? nullptr : &worker::current()._shared->threads[(tag - 1) % max_threads];
}

bool claim::is_marked_in(const thread_slot& slot) const {
    return std::ranges::find(slot.claims, _id.get(), &cell<std::uint32_t>::observe) !=
           slot.claims.end();
}

bool claim::was_entered_by(process_id dead) const {
    const bool locked = _locker.observe() == static_cast<std::uint32_t>(dead);
    const thread_slot* reserver = reserving_slot();
    if (reserver == nullptr) {
        return locked;
    }
    // While a living thread has the reservation, a dead locker had not got past cancelling it.
    return reserver->owner.get() == dead && (is_marked_in(*reserver) || locked);
}

bool claim::take_from(process_id dead) {
    const bool entered = was_entered_by(dead);
    auto locker = static_cast<std::uint32_t>(dead);
    return _locker.atomic().compare_exchange_strong(locker, 0) || entered;
}

} // namespace uhca::memory
