#include "uhca/pool.h"

#include "pool/buffer_file.h"
#include "pool/eal.h"

#include <array>
#include <atomic>
#include <fmt/format.h>
#include <memory>
#include <rte_errno.h>
#include <rte_mempool.h>

namespace uhca::pool {
namespace {

constexpr std::uint32_t max_buffer_size = 1U << 31;
constexpr std::uint32_t max_buffer_count = 1U << 30;
// Devices reach the buffers by key and virtual address, so physical addresses do not matter.
constexpr unsigned mempool_flags = RTE_MEMPOOL_F_NO_IOVA_CONTIG;

thread_local std::array<char, 256> last_error{};

void check_range(const char* member, std::uint64_t value, std::uint64_t least, std::uint64_t most) {
    if (value < least || value > most) {
        os::fail(EINVAL,
                 fmt::format("{} is {}, but must be from {} to {}", member, value, least, most));
    }
}

void check(const uhca_pool_attr& attr) {
    check_range("comp_mask", attr.comp_mask, 0, 0);
    check_range("buffer_size", attr.buffer_size, 1, max_buffer_size);
    check_range("buffer_count", attr.buffer_count, 1, max_buffer_count);
    check_range("pages", attr.pages, UHCA_POOL_PAGES_BEST, UHCA_POOL_PAGES_SMALL);
    // A cache grows to one and a half times its size before it is flushed.
    check_range("cache_size", attr.cache_size, 0,
                std::min<std::uint32_t>(RTE_MEMPOOL_CACHE_MAX_SIZE, attr.buffer_count * 2 / 3));
}

std::uint64_t bytes_for(const uhca_pool_attr& attr) {
    return std::uint64_t{attr.buffer_count} *
           rte_mempool_calc_obj_size(attr.buffer_size, mempool_flags, nullptr);
}

using owned_mempool = std::unique_ptr<rte_mempool, decltype(&rte_mempool_free)>;

owned_mempool make_mempool(const uhca_pool_attr& attr, const buffer_file& memory) {
    // Names are shared with any other process of the same DPDK application.
    static std::atomic<std::uint32_t> serial;
    const std::string name = fmt::format("uhca_{}_{}", getpid(), serial++);
    owned_mempool made{rte_mempool_create_empty(name.c_str(), attr.buffer_count, attr.buffer_size,
                                                attr.cache_size, 0, SOCKET_ID_ANY, mempool_flags),
                       rte_mempool_free};
    if (!made) {
        os::fail(ENOMEM, "DPDK's heap has no room for another mempool");
    }
    if (rte_mempool_set_ops_byname(made.get(), "ring_mp_mc", nullptr) != 0) {
        os::fail(ENOTSUP, "DPDK has not loaded its driver librte_mempool_ring");
    }
    const int added = rte_mempool_populate_iova(made.get(), reinterpret_cast<char*>(memory.data()),
                                                RTE_BAD_IOVA, memory.size(), nullptr, nullptr);
    if (added != static_cast<int>(attr.buffer_count)) {
        os::fail(ENOMEM, fmt::format("DPDK's heap has no room for a ring of {} buffers",
                                     attr.buffer_count));
    }
    return made;
}

class registered_pool : public uhca_pool {
public:
    registered_pool(ibv_pd* pd, const uhca_pool_attr& attr)
        : uhca_pool{}, _memory(bytes_for(attr), static_cast<uhca_pool_pages>(attr.pages)),
          _mempool(make_mempool(attr, _memory)) {
        mempool = _mempool.get();
        page_size = _memory.page_size();
        mr = ibv_reg_mr(pd, _memory.data(), _memory.size(), attr.access | IBV_ACCESS_LOCAL_WRITE);
        if (mr == nullptr) {
            const int error = errno;
            os::fail(error, fmt::format("the device refused to register {} bytes with access {:#x}",
                                        _memory.size(), attr.access));
        }
    }

private:
    buffer_file _memory;
    owned_mempool _mempool;
};

int report(int error, const std::string_view cause) noexcept {
    last_error.fill('\0');
    cause.copy(last_error.data(), last_error.size() - 1);
    return errno = error;
}

// Returns 0, or an errno value that it also leaves in errno.
template <typename Body>
int at_boundary(Body body) noexcept {
    try {
        body();
        return 0;
    } catch (const std::system_error& failure) {
        return report(failure.code().value(), failure.what());
    } catch (const std::exception& failure) {
        return report(ENOMEM, failure.what());
    }
}

} // namespace
} // namespace uhca::pool

using namespace uhca;

uhca_pool* uhca_pool_create(ibv_pd* pd, const uhca_pool_attr* attr) {
    uhca_pool* created = nullptr;
    pool::at_boundary([&] {
        if (pd == nullptr || attr == nullptr) {
            os::fail(EINVAL, "a pool needs a protection domain and attributes");
        }
        pool::check(*attr);
        pool::require_eal();
        created = new pool::registered_pool(pd, *attr);
    });
    return created;
}

int uhca_pool_destroy(uhca_pool* pool) {
    return pool::at_boundary([pool] {
        if (pool == nullptr) {
            os::fail(EINVAL, "there is no pool to destroy");
        }
        pool::require_eal();
        if (const int error = ibv_dereg_mr(pool->mr); error != 0) {
            os::fail(error, "the device refused to deregister the pool");
        }
        delete static_cast<pool::registered_pool*>(pool);
    });
}

void* uhca_pool_get(uhca_pool* pool) {
    void* buffer = nullptr;
    return rte_mempool_get(pool->mempool, &buffer) == 0 ? buffer : nullptr;
}

void uhca_pool_put(uhca_pool* pool, void* buffer) {
    rte_mempool_put(pool->mempool, buffer);
}

const char* uhca_pool_error() {
    return pool::last_error.data();
}
