#include "memory/worker.h"

#include <linux/membarrier.h>
#include <pthread.h>
#include <span>
#include <utility>

namespace uhca::memory {
namespace {

bool membarrier(membarrier_cmd command) {
    const int saved = errno;
    const bool done = syscall(SYS_membarrier, long{command}, 0L, 0L) == 0;
    errno = saved;
    return done;
}

std::span<thread_slot> used_slots(tables& shared) {
    return std::span{shared.threads}.first(std::min(shared.threads_used.observe(), max_threads));
}

} // namespace

bool worker::take_slot(tables& shared, process_id process) {
    static const pthread_key_t at_thread_exit = [] {
        pthread_key_t key{};
        pthread_key_create(&key, [](void*) {
            if (thread_slot* slot = std::exchange(current(), {})._slot) {
                slot->owner.publish(process_id::none);
            }
        });
        return key;
    }();

    for (std::uint32_t index = 0; index < max_threads; ++index) {
        thread_slot& slot = shared.threads[index];
        if (slot.owner.get() != process_id::none) {
            continue;
        }
        // Counted first, so that the daemon finds the slot whenever its owner dies.
        std::uint32_t used = shared.threads_used.get();
        while (used <= index &&
               !shared.threads_used.atomic().compare_exchange_weak(used, index + 1)) {
        }
        process_id free = process_id::none;
        if (slot.owner.atomic().compare_exchange_strong(free, process)) {
            // ThreadSanitizer cannot see a forced fence.
#ifdef __SANITIZE_THREAD__
            const bool can_be_fenced = false;
#else
            const bool can_be_fenced = shared.fences_can_be_forced.get() &&
                                       process != process_id::daemon &&
                                       membarrier(MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED);
#endif
            _slot = &slot;
            _shared = &shared;
            _process = process;
            _tag = can_be_fenced ? static_cast<std::uint16_t>(index + 1) : no_tag;
            pthread_setspecific(at_thread_exit, &slot);
            return true;
        }
    }
    return false;
}

bool worker::force_fences() const {
    return !_shared->fences_can_be_forced.get() || membarrier(MEMBARRIER_CMD_GLOBAL_EXPEDITED);
}

bool worker::finds_pinned(std::uint32_t region_id) const {
    return !force_fences() ||
           std::ranges::any_of(used_slots(*_shared), [&](const thread_slot& slot) {
               // From the back: a window's pin moves to the front while its region's takes its
               // place.
               return std::ranges::find(slot.pins.rbegin(), slot.pins.rend(), region_id,
                                        &cell<std::uint32_t>::observe) != slot.pins.rend();
           });
}

void worker::probe_remote_fences(tables& shared) {
    shared.fences_can_be_forced.set(membarrier(MEMBARRIER_CMD_GLOBAL_EXPEDITED));
}

void worker::release_slots(tables& shared, process_id dead) {
    for (thread_slot& slot : used_slots(shared)) {
        if (slot.owner.get() == dead) {
            for (cell<std::uint32_t>& pinned : slot.pins) {
                pinned.set(0);
            }
            for (cell<std::uint32_t>& held : slot.claims) {
                held.publish(0);
            }
            slot.owner.publish(process_id::none);
        }
    }
}

} // namespace uhca::memory
