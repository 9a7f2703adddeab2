// Any number of times in fixed memory: exact up to 2048 ns, and to a thousandth beyond.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>
#include <vector>

namespace uhca::bench {

class histogram {
public:
    void add(std::uint64_t nanoseconds) {
        const unsigned shift = shift_of(nanoseconds);
        ++_buckets[(shift << precision) + (nanoseconds >> shift)];
        ++_count;
        _sum += nanoseconds;
        _least = std::min(_least, nanoseconds);
        _most = std::max(_most, nanoseconds);
    }

    [[nodiscard]] std::uint64_t count() const { return _count; }

    // These need at least one time.
    [[nodiscard]] double least() const { return static_cast<double>(_least); }
    [[nodiscard]] double most() const { return static_cast<double>(_most); }
    [[nodiscard]] double mean() const {
        return static_cast<double>(_sum) / static_cast<double>(_count);
    }
    [[nodiscard]] double deviation() const;
    // The least time that this share of all does not exceed.
    [[nodiscard]] double quantile(double share) const;

private:
    static constexpr unsigned precision = 10; // bits below the leading one

    [[nodiscard]] static unsigned shift_of(std::uint64_t value) {
        return static_cast<unsigned>(std::bit_width(value >> (precision + 1)));
    }
    [[nodiscard]] double value_of(std::size_t bucket) const;

    std::vector<std::uint64_t> _buckets = std::vector<std::uint64_t>((65 - precision) << precision);
    std::uint64_t _count = 0;
    std::uint64_t _sum = 0;
    std::uint64_t _least = std::numeric_limits<std::uint64_t>::max();
    std::uint64_t _most = 0;
};

} // namespace uhca::bench
