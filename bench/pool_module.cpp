// --mempool. A module of its own, so that no other run loads DPDK or needs it installed.

#include "area.h"

#include <type_traits>
#include <uhca/pool.h>

// NOLINTNEXTLINE(misc-use-internal-linkage): found by dlsym
extern "C" [[gnu::visibility("default")]] void
uhca_bench_pool_area(ibv_pd* domain, std::uint64_t bytes, int access, uhca::bench::area& result) {
    if (bytes > UINT32_MAX) {
        throw std::runtime_error("--mempool cannot give 4 GiB in one buffer; lower -s or -q");
    }
    const uhca_pool_attr wanted{.buffer_size = static_cast<std::uint32_t>(bytes),
                                .buffer_count = 1,
                                .access = static_cast<std::uint32_t>(access)};
    uhca_pool* pool = uhca_pool_create(domain, &wanted);
    if (pool == nullptr) {
        throw std::runtime_error(std::string{"--mempool failed: "} + uhca_pool_error());
    }
    result = {static_cast<std::byte*>(uhca_pool_get(pool)), pool->mr->lkey, pool->mr->rkey,
              std::shared_ptr<uhca_pool>{pool, uhca_pool_destroy}};
}

static_assert(std::is_same_v<decltype(uhca_bench_pool_area), uhca::bench::pool_entry>);
