// What uhca is measured against, where no packaged program gives the figure.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>

namespace uhca::floors {

struct settings {
    std::size_t bytes = 65536;
    std::uint64_t iterations = 100000;
    std::array<unsigned, 2> cpus{0, 1};

    [[nodiscard]] std::uint64_t warm_up() const { return iterations / 10 + 1; }
    [[nodiscard]] double mib_per_second(double seconds) const {
        return static_cast<double>(bytes) * static_cast<double>(iterations) / seconds / (1 << 20);
    }
};

// The seconds that `run(iterations)` takes, after `run(warm_up)`.
template <typename Run>
[[nodiscard]] double seconds_of(const settings& given, Run run) {
    run(given.warm_up());
    const auto start = std::chrono::steady_clock::now();
    run(given.iterations);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// In MiB/s, between the same two page-aligned buffers on one core.
[[nodiscard]] double memcpy_bandwidth(const settings& given);

// In microseconds, from one process's store until the other's load sees it. With `one_line` both
// write the same cache line; otherwise each has its own, as any two message buffers do.
[[nodiscard]] double line_latency(const settings& given, bool one_line);

// In MiB/s: ucx_perftest's tag_bw, but the receiver reads every byte that it gets.
[[nodiscard]] double ucx_read_bandwidth(const settings& given);

// In MiB/s, from one process to another over loopback TCP, with the cipher of the fabrics' cable.
[[nodiscard]] double tls_bandwidth(const settings& given);

} // namespace uhca::floors
