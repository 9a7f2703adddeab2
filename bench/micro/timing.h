#pragma once

#include <benchmark/benchmark.h>
#include <chrono>

namespace uhca::micro {

// For a benchmark with UseManualTime: of the present iteration, only `work` counts.
template <typename Work>
void time_only(benchmark::State& state, Work work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    state.SetIterationTime(taken.count());
}

} // namespace uhca::micro
