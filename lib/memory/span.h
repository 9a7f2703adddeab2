// Stretches of memory that a request names, after their regions have been pinned and checked.
#pragma once

#include "memory/region.h"

#include <span>

namespace uhca::memory {

struct span {
    std::byte* direct;     // where this process can touch all of it, if it can
    const region* source;  // null for the device's own memory, such as inline data
    std::uint64_t address; // in its owner
    std::uint32_t length;

    [[nodiscard]] static span of(const void* bytes, std::uint32_t length) {
        return {os::pointer_to(os::address_of(bytes)), nullptr, 0, length};
    }
};

// The longest gather list, and a routing header before it.
inline constexpr std::size_t max_spans = 60;

// Each has pins of its own in a thread's slot, starting here.
enum class pin_use : std::uint8_t { window = 0, requester = 1, responder = 1 + max_spans };
static_assert(1 + (2 * max_spans) <= std::tuple_size_v<decltype(thread_slot::pins)>);

// The spans of one side of a request, which stay pinned as long as it lasts. Nearly all requests
// have exactly one, so the code that takes these is compiled for that case too, with no loops.
template <pin_use Use, bool IsSingle>
class span_list {
public:
    static constexpr bool is_single = IsSingle;

    span_list() {} // NOLINT: deliberately left uninitialised
    span_list(const span_list&) = delete;
    span_list& operator=(const span_list&) = delete;
    [[gnu::always_inline]] ~span_list() {
        for (std::size_t index = 0; index < (IsSingle ? 1 : _count); ++index) {
            pin_at(index).clear();
        }
    }

    [[nodiscard]] bool is_full() const { return !IsSingle && _count == max_spans; }
    [[nodiscard]] span& append() {
        ++_count;
        return _spans[IsSingle ? 0 : _count - 1];
    }
    // For the span that was appended last.
    [[nodiscard]] pin last_pin() const { return pin_at(IsSingle ? 0 : _count - 1); }

    [[nodiscard]] auto all() const {
        if constexpr (IsSingle) {
            return std::span<const span, 1>{_spans};
        } else {
            return std::span<const span>{_spans.data(), _count};
        }
    }

private:
    [[nodiscard]] static pin pin_at(std::size_t index) {
        return pin{static_cast<std::size_t>(Use) + index};
    }

    std::size_t _count = 0;
    std::array<span, IsSingle ? 1 : max_spans> _spans;
};

// For a call that is not inlined. A single span is copied, so that its list can stay in registers.
template <std::size_t Extent>
[[nodiscard, gnu::always_inline]] inline auto detached(std::span<const span, Extent> spans) {
    if constexpr (Extent == 1) {
        return std::array{spans[0]};
    } else {
        return spans;
    }
}

} // namespace uhca::memory
