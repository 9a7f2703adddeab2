// Lets one thread keep all others still, if they are asleep anyway. The preload's wrappers of the
// calls in which threads wait make a record of the call, and pass a gate on their way out. No
// signal is sent and no call is interrupted, so the program cannot tell. standstill.h is the other
// side. This one runs in every process, and so takes no lock and needs no constructor.
#pragma once

#include "os/cell.h"
#include "os/pages.h"
#include "os/signals_blocked.h"

#include <array>
#include <cerrno>
#include <ctime>
#include <linux/futex.h>

namespace uhca::memory {

// On the stack of a thread that is in a waiting call.
struct parked_call {
    os::range buffer; // all that the call stores to outside the stack, and one of its arguments
    std::uint64_t thread_pointer;
    std::uint64_t error_number; // errno's address
};

enum class gate_state : std::uint32_t {
    open,
    // The holder is looking around, and may need a lock that a waking thread has. So that thread
    // waits only for a while, and then opens the gate.
    armed,
    closed,
};

struct parking_lot {
    std::atomic<gate_state> gate;
    std::atomic<bool> disturbed; // a thread has run while the gate was not open
    os::cell<std::uint64_t> holder;
    // By a hash of the thread. A lost or stale entry only makes its thread seem busy.
    std::array<os::cell<const parked_call*>, 256> calls;

    // Makes a call that may wait.
    template <typename Call>
    auto park(os::range buffer, Call call) {
        if (keeps_caller()) [[unlikely]] {
            disturbed = true;
        }
        return park_quietly(buffer, call);
    }

    // For code that has stored nothing since its thread was last parked.
    template <typename Call>
    auto park_quietly(os::range buffer, Call call) {
        parked_call record{buffer, own_thread(), os::address_of(&errno)};
        constexpr std::uint64_t golden_ratio = 0x9e37'79b9'7f4a'7c15;
        auto& entry = calls[(record.thread_pointer * golden_ratio) >> 56];
        const parked_call* outer = entry.get();
        entry.publish(&record);
        const auto result = call();
        if (keeps_caller()) [[unlikely]] {
            pass_gate();
        }
        entry.set(outer);
        std::atomic_ref{record.thread_pointer}.store(0, std::memory_order_relaxed);
        return result;
    }

    [[nodiscard]] static std::uint64_t own_thread() {
        return os::address_of(__builtin_thread_pointer());
    }

private:
    [[nodiscard]] bool keeps_caller() const {
        return gate != gate_state::open && holder.get() != own_thread();
    }

    [[gnu::noinline]] void pass_gate() {
        const int saved = errno;
        const os::signals_blocked asleep;
        const timespec patience{.tv_nsec = 20'000'000};
        for (gate_state seen = gate; seen != gate_state::open; seen = gate) {
            if (syscall(SYS_futex, &gate, long{FUTEX_WAIT_PRIVATE}, static_cast<long>(seen),
                        &patience) != 0 &&
                errno == ETIMEDOUT && seen == gate_state::armed) {
                gate.compare_exchange_strong(seen, gate_state::open);
            }
        }
        errno = saved;
    }
};

} // namespace uhca::memory
