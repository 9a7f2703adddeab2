// What it costs that a region is not mapped, by estimate. Its owner adopts it when that has added
// up; see late_adoption.cpp.
#pragma once

#include "memory/tables.h"

namespace uhca::memory {

inline constexpr std::uint64_t nanoseconds_each_kernel_copy = 1000;

// For a copy through the kernel, or the extra one that the ring makes. The sum may lose a step to
// another peer, which does no harm.
inline void charge(process_slot& owner, std::uint64_t address, std::size_t bytes,
                   std::uint64_t nanoseconds_besides = 0) {
    constexpr std::uint64_t bytes_each_nanosecond = 16;
    constexpr std::uint64_t between_reports = 500'000;
    const std::uint64_t before = owner.kernel_nanoseconds.get();
    const std::uint64_t after = before + nanoseconds_besides + (bytes / bytes_each_nanosecond);
    owner.kernel_nanoseconds.set(after);
    if (after / between_reports != before / between_reports && owner.ways.get().has(way::adopt)) {
        owner.costly_address.set(address);
        owner.chores.fetch_or(std::uint64_t{1} << process_slot::stale_views);
    }
}

} // namespace uhca::memory
