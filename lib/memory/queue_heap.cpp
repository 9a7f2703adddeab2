#include "memory/queue_heap.h"

namespace uhca::memory {
namespace {

constexpr std::uint64_t chunk_bytes = 32U << 20;

std::uint64_t block_size(std::uint64_t bytes) {
    return std::bit_ceil(std::max(bytes, os::page_size()));
}

} // namespace

std::byte* queue_heap::allocate(std::uint64_t bytes) {
    const std::uint64_t size = block_size(bytes);
    const std::scoped_lock lock{_changing};
    if (std::vector<std::byte*>& free = _free_by_size[size]; !free.empty()) {
        std::byte* block = free.back();
        free.pop_back();
        return block;
    }
    if (_unused.size() < size) {
        const std::uint64_t more = std::max(chunk_bytes, size);
        const std::uint64_t base = os::address_of(_regions.map_queue_memory(more));
        _unused = {base, base + more};
    }
    return os::pointer_to(std::exchange(_unused.begin, _unused.begin + size));
}

void queue_heap::release(std::byte* block, std::uint64_t bytes) {
    const std::uint64_t size = block_size(bytes);
    const os::range pages{os::address_of(block), os::address_of(block) + size};
    if (!os::advise_pages(pages, MADV_REMOVE)) {
        std::fill_n(block, size, std::byte{}); // the program has locked all its memory
    }
    const std::scoped_lock lock{_changing};
    _free_by_size[size].push_back(block);
}

} // namespace uhca::memory
