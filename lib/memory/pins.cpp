#include "memory/pins.h"

#include <pthread.h>

namespace uhca::memory {

pin_slot* pin_slots::acquire() {
    static const pthread_key_t at_thread_exit = [] {
        pthread_key_t key{};
        pthread_key_create(&key, [](void*) {
            if (pin_slot* slot = std::exchange(thread_slot, {}).slot) {
                slot->owner.publish(process_id::none);
            }
        });
        return key;
    }();

    for (std::uint32_t index = 0; index < max_pin_slots; ++index) {
        pin_slot& slot = _shared.pin_slots[index];
        if (slot.owner.get() != process_id::none) {
            continue;
        }
        // Counted first, so that the daemon finds the slot whenever its owner dies.
        std::uint32_t used = _shared.pin_slots_used.get();
        while (used <= index &&
               !_shared.pin_slots_used.atomic().compare_exchange_weak(used, index + 1)) {
        }
        process_id free = process_id::none;
        if (slot.owner.atomic().compare_exchange_strong(free, _self)) {
            thread_slot = {this, &slot};
            pthread_setspecific(at_thread_exit, &slot);
            return &slot;
        }
    }
    return nullptr;
}

namespace {

std::span<pin_slot> used_slots(tables& shared) {
    return std::span{shared.pin_slots}.first(
        std::min(shared.pin_slots_used.observe(), max_pin_slots));
}

} // namespace

bool pin_slots::is_pinned(const region& entry) const {
    const std::uint32_t id = entry.id.get();
    return std::ranges::any_of(used_slots(_shared), [id](const pin_slot& slot) {
        const auto listed = std::span{slot.regions}.first(
            std::min<std::size_t>(slot.count.observe(), slot.regions.size()));
        return std::ranges::any_of(listed, [id](const auto& pin) { return pin.observe() == id; });
    });
}

void pin_slots::release_all_of(process_id dead) {
    for (pin_slot& slot : used_slots(_shared)) {
        if (slot.owner.get() == dead) {
            slot.count.set(0);
            slot.owner.publish(process_id::none);
        }
    }
}

} // namespace uhca::memory
