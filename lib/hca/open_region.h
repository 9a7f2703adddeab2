// A key that has passed its checks, kept so that the next message under it needs only a range
// check.
#pragma once

#include "hca/keys.h"

namespace uhca::hca {

// Pins the region again. If it may have changed since it was opened, it then contains nothing.
[[gnu::always_inline]] inline void pin_again(open_region& known, const key_space& keys,
                                             memory::pin pin) {
    if (known.length == 0) {
        return;
    }
    pin.set(known.entry->id.get());
    if (keys.unmapping->observe() || known.entry->changes.observe() != known.changes) [[unlikely]] {
        known.length = 0;
    }
}

// Checks a key, leaves its region pinned, and finds how far around the wanted bytes one way
// reaches it. False unless access is granted.
[[gnu::noinline]] inline bool open(device& dev, const key_space& keys, keyed_range wanted,
                                   memory::right right, memory::pin pin, open_region& known) {
    const memory::region& entry = entry_for(keys, wanted.key);
    const std::uint32_t changes = entry.changes.observe();
    known.length = 0;
    memory::span found{};
    if (check_region(dev, keys, wanted, right, pin, found) != access::granted) {
        return false;
    }
    const os::range alike = dev.reach.reached_alike(found);
    const std::uint64_t before = found.address - alike.begin;
    known = {.key = wanted.key,
             .changes = changes,
             .iova = wanted.iova - before,
             .length = alike.size(),
             .direct = found.direct != nullptr ? found.direct - before : nullptr,
             .address = alike.begin,
             .entry = &entry};
    return true;
}

// False unless access is granted. `known` is pinned by `pin`, and always asked for the same right.
[[nodiscard, gnu::always_inline]] inline bool check_again(device& dev, const key_space& keys,
                                                          keyed_range wanted, memory::right right,
                                                          memory::pin pin, open_region& known,
                                                          memory::span& found) {
    std::uint64_t offset = wanted.iova - known.iova;
    std::uint64_t end = 0;
    if (wanted.key != known.key || __builtin_add_overflow(offset, wanted.length, &end) ||
        end > known.length) [[unlikely]] {
        if (!open(dev, keys, wanted, right, pin, known)) {
            return false;
        }
        offset = wanted.iova - known.iova;
    }
    found = {known.direct != nullptr ? known.direct + offset : nullptr, known.entry,
             known.address + offset, wanted.length};
    return true;
}

} // namespace uhca::hca
