// Address ranges, and the memory system calls made directly. libc's versions lead back into our own
// wrappers, and into the hooks of programs that would take our mappings for changes to theirs.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace uhca::os {

[[nodiscard]] inline std::uint64_t page_size() {
    return static_cast<std::uint64_t>(getpagesize());
}
[[nodiscard]] inline std::uint64_t page_floor(std::uint64_t at) {
    return at & ~(page_size() - 1);
}
[[nodiscard]] inline std::uint64_t page_ceiling(std::uint64_t at) {
    return page_floor(at + page_size() - 1);
}

[[nodiscard]] inline std::uint64_t address_of(const volatile void* pointer) {
    return reinterpret_cast<std::uintptr_t>(pointer);
}
[[nodiscard]] inline std::byte* pointer_to(std::uint64_t address) {
    return reinterpret_cast<std::byte*>(address); // NOLINT(performance-no-int-to-ptr)
}

struct range {
    std::uint64_t begin;
    std::uint64_t end;

    [[nodiscard]] bool empty() const { return begin >= end; }
    [[nodiscard]] std::uint64_t size() const { return empty() ? 0 : end - begin; }
    [[nodiscard]] bool contains(std::uint64_t at) const { return begin <= at && at < end; }
    [[nodiscard]] bool covers(range other) const {
        return begin <= other.begin && other.end <= end;
    }
    [[nodiscard]] range within(range other) const {
        return {std::max(begin, other.begin), std::min(end, other.end)};
    }
    [[nodiscard]] bool overlaps(range other) const { return !within(other).empty(); }
    [[nodiscard]] range touched_pages() const { return {page_floor(begin), page_ceiling(end)}; }
    [[nodiscard]] range whole_pages() const { return {page_ceiling(begin), page_floor(end)}; }

    friend bool operator==(range, range) = default;
};

// Null, with errno set, on failure.
inline std::byte* map_pages(std::uint64_t at, std::uint64_t bytes, int protection, int flags,
                            int fd = -1, std::uint64_t offset = 0) {
    const long result =
        syscall(SYS_mmap, at, bytes, long{protection}, long{flags}, long{fd}, offset);
    return result == -1 ? nullptr : pointer_to(result);
}
inline bool unmap_pages(range pages) {
    return syscall(SYS_munmap, pages.begin, pages.size()) == 0;
}
inline bool advise_pages(range pages, int advice) {
    return syscall(SYS_madvise, pages.begin, pages.size(), long{advice}) == 0;
}
inline bool protect_pages(range pages, int protection) {
    return syscall(SYS_mprotect, pages.begin, pages.size(), long{protection}) == 0;
}
inline bool move_pages(range pages, std::uint64_t to) {
    return syscall(SYS_mremap, pages.begin, pages.size(), pages.size(),
                   long{MREMAP_MAYMOVE | MREMAP_FIXED}, to) != -1;
}

// Frees part of a file, which then reads as zeros.
inline void punch_hole(int fd, std::uint64_t offset, std::uint64_t bytes) {
    syscall(SYS_fallocate, long{fd}, long{FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE}, offset,
            bytes);
}

// Maps part of a file that other processes share. It is sparse and no part of the program, so it
// stays out of core dumps, and a program's mlockall(MCL_FUTURE) must not fill it.
inline std::byte* map_shared(int fd, std::uint64_t offset, std::uint64_t bytes, int protection) {
    std::byte* base = map_pages(0, bytes, PROT_NONE, MAP_SHARED | MAP_NORESERVE, fd, offset);
    if (base == nullptr) {
        return nullptr;
    }
    const range pages{address_of(base), address_of(base) + bytes};
    syscall(SYS_munlock, pages.begin, bytes);
    advise_pages(pages, MADV_DONTDUMP);
    if (!protect_pages(pages, protection)) {
        unmap_pages(pages);
        return nullptr;
    }
    return base;
}

} // namespace uhca::os
