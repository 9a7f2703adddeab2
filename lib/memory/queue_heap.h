#pragma once

#include "memory/registry.h"

namespace uhca::memory {

// Hands out queue memory. A mapping for each queue would run into vm.max_map_count long before the
// device's limit of QPs, so queues share large sparse chunks.
class queue_heap {
public:
    explicit queue_heap(registry& regions) : _regions(regions) {}

    // Zeroed and page-aligned. Throws std::system_error.
    [[nodiscard]] std::byte* allocate(std::uint64_t bytes);
    void release(std::byte* block, std::uint64_t bytes);

private:
    registry& _regions;
    std::mutex _changing;
    os::range _unused{};
    // Sizes are rounded up to powers of two, which costs addresses but no memory.
    std::map<std::uint64_t, std::vector<std::byte*>> _free_by_size;
};

} // namespace uhca::memory
