#include "floors.h"

#include "two_processes.h"

#include <atomic>
#include <cstring>

namespace uhca::floors {

double memcpy_bandwidth(const settings& given) {
    pin_to(given.cpus[0]);
    std::byte* from = shared_pages(given.bytes);
    std::byte* to = shared_pages(given.bytes);
    std::memset(from, 1, given.bytes);
    return given.mib_per_second(seconds_of(given, [&](std::uint64_t copies) {
        for (std::uint64_t i = 0; i < copies; ++i) {
            std::memcpy(to, from, given.bytes);
            asm volatile("" : : "r"(to) : "memory"); // or all but one copy could be left out
        }
    }));
}

double line_latency(const settings& given, bool one_line) {
    using word = std::atomic<std::uint64_t>;
    // A page apart, out of reach of the prefetchers.
    const std::array words{new (shared_pages(sizeof(word))) word,
                           new (shared_pages(sizeof(word))) word};
    const double seconds = run_both(given, [&](int side) {
        word& out = *words.at(one_line ? 0 : side);
        const word& in = *words.at(one_line ? 0 : 1 - side);
        std::uint64_t turn = side;
        return seconds_of(given, [&](std::uint64_t round_trips) {
            for (std::uint64_t i = 0; i < round_trips; ++i, turn += 2) {
                while (in.load(std::memory_order_acquire) != turn) {
                }
                out.store(turn + 1, std::memory_order_release);
            }
        });
    });
    return seconds * 1e6 / 2 / static_cast<double>(given.iterations);
}

} // namespace uhca::floors
