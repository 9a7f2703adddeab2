#pragma once

#include "os/pages.h"

#include <cstdint>
#include <cstring>

namespace uhca::memory {

namespace detail {

template <typename Word>
[[gnu::always_inline]] inline void copy_ending_with(std::byte* to, const std::byte* from,
                                                    std::size_t bytes) {
    const std::size_t body = bytes - sizeof(Word);
    Word last;
    std::memcpy(&last, from + body, sizeof(Word));
    if (body != 0) {
        std::memmove(to, from, body);
    }
    __atomic_store_n(reinterpret_cast<Word*>(to + body), last, __ATOMIC_RELEASE);
}

} // namespace detail

// Copies at least one byte, such that the last becomes visible after all the others and after all
// earlier stores. memcpy may store in any order, and some bytes twice. An aligned final word is
// stored whole, as a card does, because programs also poll on words.
[[gnu::always_inline]] inline void ordered_copy(std::byte* to, const std::byte* from,
                                                std::size_t bytes) {
    const std::uint64_t end = os::address_of(to) + bytes;
    if (bytes >= 8 && end % 8 == 0) {
        detail::copy_ending_with<std::uint64_t>(to, from, bytes);
    } else if (bytes >= 4 && end % 4 == 0) {
        detail::copy_ending_with<std::uint32_t>(to, from, bytes);
    } else if (bytes >= 2 && end % 2 == 0) {
        detail::copy_ending_with<std::uint16_t>(to, from, bytes);
    } else {
        detail::copy_ending_with<std::uint8_t>(to, from, bytes);
    }
}

} // namespace uhca::memory
