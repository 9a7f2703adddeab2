// Pins tell deregistration which regions are being copied, at the cost of one fence to the copier.
// Each thread lists them in a slot of its own, which the daemon clears when the process dies.
#pragma once

#include "memory/span.h"

namespace uhca::memory {

class pin_slots {
public:
    pin_slots(tables& shared, process_id self) : _shared(shared), _self(self) {}

    // Null if every slot of the fabric is taken.
    [[nodiscard]] pin_slot* of_this_thread() {
        return thread_slot.giver == this ? thread_slot.slot : acquire();
    }

    // Meaningful once the region has left the `live` state.
    [[nodiscard]] bool is_pinned(const region& entry) const;

    void release_all_of(process_id dead);

    // In a forked child, whose slots are still its parent's.
    static void forget_after_fork() { thread_slot = {}; }

private:
    struct tenancy {
        const pin_slots* giver;
        pin_slot* slot;
    };
    [[gnu::tls_model("initial-exec")]] static inline thread_local constinit tenancy thread_slot{};

    pin_slot* acquire();

    tables& _shared;
    process_id _self;
};

class [[nodiscard]] pinned {
public:
    // `window` is the memory window, if any, through which the spans were named.
    pinned(pin_slot* slot, std::span<const span> first, std::span<const span> second,
           const span* window = nullptr)
        : _slot(slot) {
        if (slot == nullptr) {
            return;
        }
        const auto each_keyed = [&](auto action) {
            for (const span& part : first) {
                if (part.source != nullptr) {
                    action(part);
                }
            }
            for (const span& part : second) {
                if (part.source != nullptr) {
                    action(part);
                }
            }
            if (window != nullptr) {
                action(*window);
            }
        };
        std::uint32_t count = 0;
        each_keyed([&](const span& part) { slot->regions[count++].set(part.source->id.get()); });
        slot->count.publish(count);
        os::full_fence();
        bool unchanged = true;
        each_keyed(
            [&](const span& part) { unchanged &= part.source->version.get() == part.version; });
        _held = unchanged;
    }
    pinned(const pinned&) = delete;
    pinned& operator=(const pinned&) = delete;
    ~pinned() {
        if (_slot != nullptr) {
            _slot->count.publish(0);
        }
    }

    // False if a region has changed since it was checked: start the request again.
    explicit operator bool() const { return _held; }

private:
    pin_slot* _slot;
    bool _held = false;
};
static_assert((2 * max_spans) + 1 <= std::tuple_size_v<decltype(pin_slot::regions)>);

} // namespace uhca::memory
