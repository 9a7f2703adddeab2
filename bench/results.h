// What one size's run measured.
#pragma once

#include <cstdint>

namespace uhca::bench {

struct bandwidth_result {
    std::uint64_t size = 0;
    std::uint64_t messages = 0;
    std::uint64_t lost = 0;
    // Messages a second. An end that only receives knows no peak.
    double rate = 0;
    double peak_rate = 0;
};

// In microseconds: half the round trip for sends and writes, and all of it otherwise.
struct latency_result {
    std::uint64_t size;
    std::uint64_t iterations;
    double least;
    double most;
    double median;
    double mean;
    double deviation;
    double p99;
    double p99_9;
    double p99_99;
    double round_trips_per_second;
};

// Bytes a second in one of perftest's units. Its "MB/sec" is MiB/s.
[[nodiscard]] constexpr double bandwidth_unit(bool gigabits) {
    return gigabits ? 1e9 / 8 : 1 << 20;
}

} // namespace uhca::bench
