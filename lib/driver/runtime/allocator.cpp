// The runtime allocates straight from glibc. A program's own allocator calls munmap and madvise
// with its locks held, the wrappers of those calls lead here, and going back to it would deadlock.

#include <cstddef>
#include <new>

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
extern "C" void* __libc_malloc(std::size_t bytes);
extern "C" void __libc_free(void* block);
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)

void* operator new(std::size_t bytes) {
    void* block = __libc_malloc(bytes);
    if (block == nullptr) {
        throw std::bad_alloc{};
    }
    return block;
}

void operator delete(void* block) noexcept {
    __libc_free(block);
}

void operator delete(void* block, std::size_t /*bytes*/) noexcept {
    __libc_free(block);
}
