// The key, protection domain, range and rights checks, which turn a request's words into a span.
#pragma once

#include "hca/device.h"

namespace uhca::hca {

enum class access : std::uint8_t { granted, denied, busy };

struct keyed_range {
    hw::memory_key key;
    std::uint64_t iova;
    std::uint32_t length; // not 0
};

[[nodiscard]] constexpr std::uint32_t segment_bytes(std::uint32_t byte_count) {
    return hw::data_segment::length.of(byte_count - 1) + 1; // 0 means 2 GiB
}

[[nodiscard]] constexpr std::uint32_t region_id(host_id on, std::uint32_t index) {
    return (static_cast<std::uint32_t>(on) * hw::mpt_table.entries) + index;
}

[[nodiscard]] inline key_space keys_of(device& dev, const host& on, process_id owner,
                                       std::uint32_t pd) {
    return {on.regions.data(), &dev.state.memory.process(owner).unmapping, pd,
            hw::key_rotation(on.chip)};
}

[[nodiscard]] inline const memory::region& entry_for(const key_space& keys, hw::memory_key key) {
    return keys
        .regions[hw::mpt_table.index_of(static_cast<std::uint32_t>(key) >> keys.index_shift)];
}

// Pins and checks one table entry, of either kind, and leaves found.direct alone.
[[nodiscard, gnu::always_inline]] inline access check_entry(const key_space& keys,
                                                            keyed_range wanted, memory::right right,
                                                            memory::pin pin, memory::span& found) {
    using memory::region_identity;
    const memory::region& entry = entry_for(keys, wanted.key);
    pin.set(entry.id.get());
    // Read first: when the daemon clears it, it has already revoked what was unmapped.
    if (keys.unmapping->observe()) [[unlikely]] {
        return access::busy;
    }
    const region_identity identity = entry.identity.observe();
    if (identity != region_identity{wanted.key, memory::region_state::live}) [[unlikely]] {
        return identity == region_identity{wanted.key, memory::region_state::suspended}
                   ? access::busy
                   : access::denied;
    }
    const std::uint64_t offset = wanted.iova - entry.iova.get();
    std::uint64_t end = 0;
    if (entry.pd.get() != keys.pd || !memory::grants(entry.rights.get(), right) ||
        __builtin_add_overflow(offset, wanted.length, &end) || end > entry.length.get())
        [[unlikely]] {
        return access::denied;
    }
    found.source = &entry;
    found.address = entry.address.get() + offset;
    found.length = wanted.length;
    return access::granted;
}

// A window has no local rights and cannot be bound to, so with those this accepts only a region.
[[nodiscard, gnu::always_inline]] inline access check_region(device& dev, const key_space& keys,
                                                             keyed_range wanted,
                                                             memory::right right, memory::pin pin,
                                                             memory::span& found) {
    const access result = check_entry(keys, wanted, right, pin, found);
    if (result == access::granted) [[likely]] {
        found.direct = dev.reach.direct(*found.source, found.address, wanted.length);
    }
    return result;
}

// An rkey may also name a window.
[[nodiscard, gnu::always_inline]] inline access check_rkey(device& dev, const key_space& keys,
                                                           keyed_range wanted, memory::right right,
                                                           memory::pin window_pin, memory::pin pin,
                                                           memory::span& found) {
    access result = check_entry(keys, wanted, right, pin, found);
    if (result == access::granted && found.source->is_window.get()) [[unlikely]] {
        window_pin.set(found.source->id.get());
        result =
            check_entry(keys, {found.source->window_target.get(), found.address, wanted.length},
                        memory::right::bind, pin, found);
    }
    if (result == access::granted) [[likely]] {
        found.direct = dev.reach.direct(*found.source, found.address, wanted.length);
    }
    return result;
}

[[nodiscard]] constexpr outcome refusal(access result, hw::syndrome when_denied) {
    return result == access::busy ? outcome::busy : failure(when_denied);
}

} // namespace uhca::hca
