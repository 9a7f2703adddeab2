#include "histogram.h"

#include <cmath>

namespace uhca::bench {

double histogram::value_of(std::size_t bucket) const {
    const std::size_t shift = std::max<std::size_t>(bucket >> precision, 1) - 1;
    const std::uint64_t lowest = (bucket - (shift << precision)) << shift;
    const std::uint64_t middle = lowest + (std::uint64_t{1} << shift) / 2;
    return static_cast<double>(std::clamp(middle, _least, _most));
}

double histogram::deviation() const {
    double squares = 0;
    for (std::size_t bucket = 0; bucket < _buckets.size(); ++bucket) {
        const double distance = value_of(bucket) - mean();
        squares += static_cast<double>(_buckets[bucket]) * distance * distance;
    }
    return std::sqrt(squares / static_cast<double>(_count));
}

double histogram::quantile(double share) const {
    const auto rank = static_cast<std::uint64_t>(std::ceil(share * static_cast<double>(_count)));
    std::size_t bucket = 0;
    for (std::uint64_t seen = _buckets[0]; seen < rank; seen += _buckets[bucket]) {
        ++bucket;
    }
    return value_of(bucket);
}

} // namespace uhca::bench
