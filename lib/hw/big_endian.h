// The two building blocks of every device layout: a big-endian integer and a field of bits.
#pragma once

#include <atomic>
#include <bit>
#include <concepts>
#include <cstdint>

namespace uhca::hw {

// An integer as the device stores it. Nothing converts to or from it implicitly.
template <std::unsigned_integral T>
class big_endian {
public:
    big_endian() = default;
    constexpr explicit big_endian(T host_value) : _stored(swapped(host_value)) {}

    // For values that verbs already carries in network order, such as immediate data.
    [[nodiscard]] static constexpr big_endian from_stored(T stored) {
        return std::bit_cast<big_endian>(stored);
    }
    [[nodiscard]] constexpr T stored() const { return _stored; }
    [[nodiscard]] constexpr T value() const { return swapped(_stored); }

    // Exactly one access, for a word that the other side may use at the same time.
    [[nodiscard]] T load(std::memory_order order = std::memory_order_relaxed) const {
        return swapped(__atomic_load_n(&_stored, static_cast<int>(order)));
    }
    void store(T host_value, std::memory_order order = std::memory_order_relaxed) {
        __atomic_store_n(&_stored, swapped(host_value), static_cast<int>(order));
    }
    [[nodiscard]] bool replace(T expected, T desired) {
        T stored = swapped(expected);
        return std::atomic_ref{_stored}.compare_exchange_strong(stored, swapped(desired));
    }

    friend constexpr bool operator==(big_endian, big_endian) = default;

private:
    static constexpr T swapped(T value) {
        if constexpr (std::endian::native == std::endian::big) {
            return value;
        } else if constexpr (sizeof(T) == 2) {
            return __builtin_bswap16(value);
        } else if constexpr (sizeof(T) == 4) {
            return __builtin_bswap32(value);
        } else {
            return __builtin_bswap64(value);
        }
    }

    T _stored;
};

using be16 = big_endian<std::uint16_t>;
using be32 = big_endian<std::uint32_t>;
using be64 = big_endian<std::uint64_t>;

// Bits [High:Low] of a 32-bit word, holding a Value. `f(value)` encodes and `f.of(word)` decodes.
template <unsigned High, unsigned Low, typename Value = std::uint32_t>
    requires(Low <= High && High < 32)
struct field {
    static constexpr std::uint32_t mask = (~0U >> (31 - High)) & (~0U << Low);

    [[nodiscard]] constexpr std::uint32_t operator()(Value value) const {
        return (static_cast<std::uint32_t>(value) << Low) & mask;
    }
    [[nodiscard]] constexpr Value of(std::uint32_t word) const {
        return static_cast<Value>((word & mask) >> Low);
    }
    [[nodiscard]] constexpr std::uint32_t with(std::uint32_t word, Value value) const {
        return (word & ~mask) | (*this)(value);
    }
};

template <unsigned Bit>
using flag = field<Bit, Bit, bool>;

} // namespace uhca::hw
