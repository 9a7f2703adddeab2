// The lock of one queue.
#pragma once

#include <atomic>
#include <sched.h>
#include <sys/single_threaded.h>

namespace uhca::provider {

// Who may call verbs on a queue: any thread at any time, or one at a time by the program's promise.
enum class callers : bool { concurrent, serialised };

class queue_lock {
public:
    explicit queue_lock(callers kind) : _serialised(kind == callers::serialised) {}

    // No other thread can be using the queue.
    [[nodiscard]] bool needless() const { return (__libc_single_threaded != 0) || _serialised; }

    void lock() {
        if (needless()) {
            // Still marked, for a program that starts its first thread inside ibv_wr_start's
            // region.
            _held.store(true, std::memory_order_relaxed);
        } else if (_held.exchange(true, std::memory_order_acquire)) [[unlikely]] {
            wait();
        }
    }

    void unlock() { _held.store(false, std::memory_order_release); }

private:
    // The holder may need this very core to finish, so spinning soon gives way to yielding.
    [[gnu::noinline]] void wait() {
        constexpr unsigned patience = 64;
        unsigned spins = 0;
        do {
            if (spins < patience) {
                ++spins;
                relax();
            } else {
                sched_yield();
            }
        } while (_held.load(std::memory_order_relaxed) ||
                 _held.exchange(true, std::memory_order_acquire));
    }

    static void relax() {
#ifdef __x86_64__
        __builtin_ia32_pause();
#else
        asm volatile("yield");
#endif
    }

    std::atomic<bool> _held{false};
    const bool _serialised;
};

} // namespace uhca::provider
