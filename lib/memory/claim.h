// A lock in shared memory that names its owner. Only the daemon takes one away, from a dead owner.
// Nobody waits long for another process, since that one may be stopped: work is put off instead.
#pragma once

#include "memory/tables.h"

#include <utility>

namespace uhca::memory {

class claim {
public:
    // Spins for a few microseconds at most.
    [[nodiscard]] bool take(process_id taker) { return take_once(taker) || take_soon(taker); }

    // For the daemon. After a failure others stand back, so it must call again until it succeeds.
    [[nodiscard]] bool demand() {
        _demanded.set(true);
        const bool taken = take(process_id::daemon);
        _demanded.set(!taken);
        return taken;
    }

    void release() { _owner.publish(process_id::none); }
    [[nodiscard]] bool held_by(process_id process) const { return _owner.observe() == process; }

private:
    bool take_once(process_id taker) {
        if (_demanded.get() && taker != process_id::daemon) {
            return false;
        }
        process_id free = process_id::none;
        return _owner.atomic().compare_exchange_strong(free, taker, std::memory_order_acquire);
    }

    [[gnu::noinline]] bool take_soon(process_id taker) {
        constexpr int spins = 256;
        for (int spin = 0; spin < spins; ++spin) {
            os::spin_hint();
            if (_owner.get() == process_id::none && take_once(taker)) {
                return true;
            }
        }
        return false;
    }

    cell<process_id> _owner;
    cell<bool> _demanded;
};

// Holds a claim for a scope, if it could be had.
class [[nodiscard]] held_claim {
public:
    held_claim() = default;
    held_claim(claim& wanted, process_id taker) : _claim(wanted.take(taker) ? &wanted : nullptr) {}
    [[nodiscard]] static held_claim demanded(claim& wanted) {
        held_claim held;
        held._claim = wanted.demand() ? &wanted : nullptr;
        return held;
    }
    held_claim(held_claim&& other) noexcept : _claim(std::exchange(other._claim, nullptr)) {}
    held_claim& operator=(held_claim&& other) noexcept {
        std::swap(_claim, other._claim);
        return *this;
    }
    held_claim(const held_claim&) = delete;
    held_claim& operator=(const held_claim&) = delete;
    ~held_claim() {
        if (_claim != nullptr) {
            _claim->release();
        }
    }

    explicit operator bool() const { return _claim != nullptr; }

private:
    claim* _claim = nullptr;
};

} // namespace uhca::memory
