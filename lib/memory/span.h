// Stretches of memory that a request names, after their keys have been checked.
#pragma once

#include "memory/region.h"

#include <span>

namespace uhca::memory {

struct span {
    std::byte* direct;    // where this process can touch all of it, if it can
    const region* source; // null for the device's own memory, such as inline data
    region_version version;
    std::uint64_t address; // in its owner
    std::uint32_t length;

    [[nodiscard]] static span of(const void* bytes, std::uint32_t length) {
        return {os::pointer_to(os::address_of(bytes)), nullptr, {}, 0, length};
    }
};

// The longest gather list, and a routing header before it.
inline constexpr std::size_t max_spans = 60;

// Deliberately left uninitialised: one is made for each request.
class span_list { // NOLINT(cppcoreguidelines-pro-type-member-init)
public:
    [[nodiscard]] span& append() { return _spans[_count++]; }
    [[nodiscard]] std::span<const span> all() const { return {_spans.data(), _count}; }

private:
    std::size_t _count = 0;
    std::array<span, max_spans> _spans;
};

} // namespace uhca::memory
