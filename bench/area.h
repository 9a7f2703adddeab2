// Registered memory, from the source that the options name.
#pragma once

#include "settings.h"

#include <infiniband/verbs.h>
#include <memory>

namespace uhca::bench {

struct area {
    std::byte* bytes = nullptr;
    std::uint32_t lkey = 0;
    std::uint32_t rkey = 0;
    std::shared_ptr<void> keeper; // deregisters and frees

    [[nodiscard]] std::uint64_t address() const { return reinterpret_cast<std::uintptr_t>(bytes); }
};

// Filled with zeros, so that no page is first touched during a measurement.
[[nodiscard]] area make_area(memory_source source, ibv_pd* domain, std::uint64_t bytes, int access);

// What the module that holds all use of DPDK exports, under the name `pool_entry_name`.
using pool_entry = void(ibv_pd* domain, std::uint64_t bytes, int access, area& result);
inline constexpr const char* pool_entry_name = "uhca_bench_pool_area";

} // namespace uhca::bench
