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
    const std::uint32_t length = hw::data_segment::length.of(byte_count);
    return length == 0 ? hw::max_message_bytes : length;
}

[[nodiscard]] constexpr std::uint32_t region_id(host_id on, std::uint32_t index) {
    return (static_cast<std::uint32_t>(on) * hw::mpt_table.entries) + index;
}

// Checks one table entry, of either kind, and leaves found.direct alone.
[[nodiscard, gnu::always_inline]] inline access check_entry(const memory::region& entry,
                                                            std::uint32_t pd, keyed_range wanted,
                                                            memory::right right,
                                                            memory::span& found) {
    const memory::region_version version = entry.version.observe();
    if (version.key != wanted.key) {
        return access::denied;
    }
    if (version.state != memory::region_state::live) [[unlikely]] {
        return version.state == memory::region_state::suspended ? access::busy : access::denied;
    }
    const std::uint64_t offset = wanted.iova - entry.iova.get();
    const std::uint64_t length = entry.length.get();
    if (entry.pd.get() != pd || !memory::grants(entry.rights.get(), right) || offset > length ||
        wanted.length > length - offset) {
        return access::denied;
    }
    found.source = &entry;
    found.version = version;
    found.address = entry.address.get() + offset;
    found.length = wanted.length;
    return access::granted;
}

[[nodiscard, gnu::always_inline]] inline access check_region(device& dev, host& on,
                                                             std::uint32_t pd, keyed_range wanted,
                                                             memory::right right,
                                                             memory::span& found) {
    const memory::region& entry = on.region_at(wanted.key);
    // Read first: when the daemon clears it, it has already revoked what was unmapped.
    if (dev.state.memory.process(entry.owner.get()).unmapping.observe()) [[unlikely]] {
        return access::busy;
    }
    if (entry.is_window.get()) {
        return access::denied;
    }
    const access result = check_entry(entry, pd, wanted, right, found);
    if (result == access::granted) {
        found.direct = dev.reach.direct(entry, found.address, wanted.length);
    }
    return result;
}

// What an rkey leads to.
struct remote_target {
    memory::span bytes;
    memory::span window; // its source is null when the key named a region

    [[nodiscard]] const memory::span* through_window() const {
        return window.source != nullptr ? &window : nullptr;
    }
};

[[nodiscard, gnu::always_inline]] inline access check_rkey(device& dev, host& on, std::uint32_t pd,
                                                           keyed_range wanted, memory::right right,
                                                           remote_target& found) {
    found.window.source = nullptr;
    if (const memory::region& entry = on.region_at(wanted.key); entry.is_window.get())
        [[unlikely]] {
        if (const access result = check_entry(entry, pd, wanted, right, found.window);
            result != access::granted) {
            return result;
        }
        wanted = {entry.window_target.get(), found.window.address, wanted.length};
        right = memory::right::bind;
    }
    return check_region(dev, on, pd, wanted, right, found.bytes);
}

[[nodiscard]] constexpr outcome refusal(access result, hw::syndrome when_denied) {
    return result == access::busy ? outcome::busy : failure(when_denied);
}

} // namespace uhca::hca
