// Protection domains, and the thread and parent domains that qualify them.
#pragma once

#include "queue_lock.h"
#include "use_count.h"
#include "verbs_abi.h"

#include <memory>

namespace uhca::provider {

struct device_context;
class vector_pool;

struct thread_domain : ibv_td, use_count {};

// A PD of the device, or a parent domain, which stands for one.
struct protection_domain : ibv_pd, use_count {
    explicit protection_domain(device_context& opened);
    protection_domain(protection_domain& wrapped, const ibv_parent_domain_init_attr& attributes);
    ~protection_domain();
    protection_domain(const protection_domain&) = delete;
    protection_domain& operator=(const protection_domain&) = delete;

    [[nodiscard]] static protection_domain& of(ibv_pd* pd) {
        return *static_cast<protection_domain*>(pd);
    }
    // For a PD that arrives in an attribute structure, and so may be missing or foreign.
    [[nodiscard]] static protection_domain& checked(ibv_pd* pd, const ibv_context* owner);

    [[nodiscard]] bool is_parent() const { return base != nullptr; }
    [[nodiscard]] callers queue_callers() const {
        return thread != nullptr ? callers::serialised : callers::concurrent;
    }
    [[nodiscard]] vector_pool& vectors() const { return *(is_parent() ? *base : *this)._vectors; }

    device_context& device;
    std::uint32_t number = 0;

    // Parent domains only.
    const use_of<protection_domain> base;
    const use_of<thread_domain> thread;
    decltype(ibv_parent_domain_init_attr::alloc) allocate = nullptr;
    decltype(ibv_parent_domain_init_attr::free) release = nullptr;
    void* allocator_context = nullptr;

private:
    std::unique_ptr<vector_pool> _vectors;
};

} // namespace uhca::provider
