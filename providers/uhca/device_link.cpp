#include "device_link.h"

#include "refusal.h"
#include "verbs_abi.h"

#include <sys/mman.h>
#include <unistd.h>

namespace uhca::provider {

namespace {

constinit const std::atomic<std::uint64_t> never_stalled{0};
constinit const std::atomic<std::uint32_t> never_gone{0};

// Completes earlier stores, to memory and to the UAR page alike.
void flush_stores() {
#ifdef __x86_64__
    asm volatile("sfence" ::: "memory");
#else
    asm volatile("dsb st" ::: "memory");
#endif
}

std::byte* map(std::size_t bytes, int protection, int flags, int fd) {
    void* const memory = mmap(nullptr, bytes, protection, flags, fd, 0);
    require(memory != MAP_FAILED, errno);
    return static_cast<std::byte*>(memory);
}

} // namespace

std::size_t page_bytes() {
    return static_cast<std::size_t>(getpagesize());
}

device_link::device_link(int command_fd) {
    if (ioctl(command_fd, hw::model_link_ioctl, &_model) != 0) {
        _model = {.stalled = &never_stalled, .life = &never_gone};
    }
    if (_model.ring == nullptr) {
        _uar = map(page_bytes(), PROT_WRITE, MAP_SHARED, command_fd);
    }
}

device_link::~device_link() {
    if (_uar != nullptr) {
        munmap(_uar, page_bytes());
    }
}

std::byte* device_link::allocate(std::size_t bytes) const {
    if (is_model()) {
        void* const memory = _model.allocate(_model.context, bytes);
        require(memory != nullptr, errno);
        return static_cast<std::byte*>(memory);
    }
    std::byte* const memory = map(bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    // A copy made on write after fork would not be the page that the card has.
    if (abi::ibv_dontfork_range(memory, bytes) != 0) {
        munmap(memory, bytes);
        throw refusal{ENOMEM};
    }
    return memory;
}

void device_link::release(std::byte* memory, std::size_t bytes) const {
    if (is_model()) {
        _model.release(_model.context, memory, bytes);
    } else {
        abi::ibv_dofork_range(memory, bytes);
        munmap(memory, bytes);
    }
}

void device_link::store_to_uar(hw::uar_register target, hw::doorbell words) const {
    flush_stores();
    store_pair(_uar + static_cast<std::uint32_t>(target), words.word0, words.word1);
    flush_stores();
}

} // namespace uhca::provider
