// Everything that differs between a card and the model: where queue memory comes from, how a
// doorbell rings, the barriers around it, and the hooks in poll and post-receive.
//
// The ordering contract. Every word that hands something to the other side (a link's size, a
// record, an owner byte) is stored with release and loaded with acquire, which is all that the
// model needs. A card also needs the barriers below, which cost nothing when doorbells are calls.
#pragma once

#include "hw/model_chores.h"
#include "hw/model_link.h"

#include <cstddef>
#include <ctime>
#include <sys/syscall.h>
#include <unistd.h>

#if !defined(__x86_64__) && !defined(__aarch64__)
#error "Device barriers are written for x86-64 and AArch64 only"
#endif

namespace uhca::provider {

class device_link {
public:
    // Asks whether the open device is the model, then maps its UAR page if doorbells need it.
    explicit device_link(int command_fd);
    ~device_link();
    device_link(const device_link&) = delete;
    device_link& operator=(const device_link&) = delete;

    [[nodiscard]] bool is_model() const { return _model.context != nullptr; }
    // Null when doorbells are calls.
    [[nodiscard]] std::byte* uar() const { return _uar; }

    // Zeroed whole pages that the device can reach once they are registered.
    [[nodiscard]] std::byte* allocate(std::size_t bytes) const;
    void release(std::byte* memory, std::size_t bytes) const;

    // The device sees all earlier stores first, and the doorbell before any later unlock.
    void ring(hw::uar_register target, hw::doorbell words) const {
        if (_model.ring != nullptr) [[likely]] {
            _model.ring(_model.context, target, words);
        } else {
            store_to_uar(target, words);
        }
    }

    // Before a store that hands earlier stores to the device. x86-64 keeps stores in order anyway.
    void order_stores() const {
#ifdef __aarch64__
        if (_model.ring == nullptr) {
            asm volatile("dmb oshst" ::: "memory");
        }
#endif
    }

    // Between reading a CQE's owner and reading the rest of it.
    void order_loads() const {
        if (_model.ring == nullptr) [[unlikely]] {
#ifdef __x86_64__
            asm volatile("lfence" ::: "memory");
#else
            asm volatile("dmb oshld" ::: "memory");
#endif
        }
    }

    // The hooks, as model_link describes them. On a card nothing stalls and nothing is deferred.
    [[nodiscard]] bool stalled() const {
        return _model.stalled->load(std::memory_order_relaxed) != 0;
    }
    [[nodiscard]] bool is_gone() const {
        return (_model.life->load(std::memory_order_relaxed) & hw::device_gone) != 0;
    }
    void after_empty_poll() const {
        const std::uint64_t chores = _model.stalled->load(std::memory_order_relaxed);
        if ((chores & hw::packets_in_bulk) != 0) {
            constexpr timespec nap{.tv_nsec = 100'000};
            syscall(SYS_nanosleep, &nap, nullptr); // libc's would be a cancellation point
        } else if ((chores & hw::packets_flowing) != 0) {
            syscall(SYS_sched_yield);
        }
    }
    void retry() const { _model.retry(_model.context); }

    [[nodiscard]] bool payload_in_place(const hw::cqe& entry, std::uint8_t owner, std::uint32_t cqn,
                                        const void*& next_payload) const {
        if ((owner & hw::payload_deferred) == 0 || !is_model()) {
            return true;
        }
        next_payload = _model.place(_model.context, cqn, entry.ee_context.value());
        return next_payload != nullptr;
    }

    void receives_posted(std::uint32_t qpn) const {
        if (is_model()) {
            _model.receives_posted(_model.context, qpn);
        }
    }

private:
    void store_to_uar(hw::uar_register target, hw::doorbell words) const;

    hw::model_link _model{};
    std::byte* _uar = nullptr;
};

// Both words as the single 64-bit store that the device wants.
inline void store_pair(void* target, std::uint32_t word0, std::uint32_t word1) {
    static_cast<hw::be64*>(target)->store((std::uint64_t{word0} << 32) | word1,
                                          std::memory_order_release);
}

[[nodiscard]] std::size_t page_bytes();

} // namespace uhca::provider
