#pragma once

#include <atomic>

namespace uhca::os {

// A value in shared memory that is read without holding a claim. Each access is single and whole,
// and orders nothing unless it says so. Zeroed memory is a valid cell.
template <typename T>
    requires std::atomic<T>::is_always_lock_free
class cell {
public:
    [[nodiscard]] T get() const { return _value.load(std::memory_order_relaxed); }
    void set(T value) { _value.store(value, std::memory_order_relaxed); }

    // Whoever observes a published value also sees all that was stored before it.
    [[nodiscard]] T observe() const { return _value.load(std::memory_order_acquire); }
    void publish(T value) { _value.store(value, std::memory_order_release); }

    // For read-modify-write operations.
    [[nodiscard]] std::atomic<T>& atomic() { return _value; }

private:
    std::atomic<T> _value;
};

// Orders earlier stores before later loads.
inline void full_fence() {
#if defined(__x86_64__)
    // ThreadSanitizer refuses the standard fence.
    asm volatile("lock addl $0, -132(%%rsp)" ::: "memory", "cc");
#else
    __sync_synchronize();
#endif
}

// Keeps the compiler from moving stores across this point, so that a process killed here has made
// exactly those before it.
inline void program_order() {
    std::atomic_signal_fence(std::memory_order_seq_cst);
}

inline void prefetch_for_writing(const void* line) {
#if defined(__x86_64__)
    // Without a -m flag the builtin fetches for reading. Older processors take this as a no-op.
    asm("prefetchw %0" ::"m"(*static_cast<const char*>(line)));
#else
    __builtin_prefetch(line, 1);
#endif
}

inline void spin_hint() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
}

// Keeps the compiler from working an address out again at each use.
template <typename T>
[[nodiscard, gnu::always_inline]] inline T& kept_in_register(T& object) {
    T* address = &object;
    asm("" : "+r"(address));
    return *address;
}

} // namespace uhca::os
