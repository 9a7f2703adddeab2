// The calls that change mappings. Registered pages are given back before those that would show
// their adoption, and the keys of unmapped pages are revoked.

#include "preload/wrapper.h"

#include <cerrno>
#include <cstdarg>
#include <sys/shm.h>

using namespace uhca;
using namespace uhca::preload;
using memory::change;

namespace {

// The kernel refuses an unaligned address, so then nothing changes.
os::range pages_at(const void* address, size_t length) {
    const std::uint64_t begin = os::address_of(address);
    return begin == os::page_floor(begin) ? os::range{begin, os::page_ceiling(begin + length)}
                                          : os::range{};
}

driver::pending_change* begin(os::range pages, change kind) {
    return runtime() != nullptr && !pages.empty() ? runtime()->begin_change(pages, kind) : nullptr;
}

void end(driver::pending_change* pending, os::range unmapped = {}) {
    if (pending != nullptr) {
        runtime()->end_change(pending, unmapped);
    }
}

template <typename Call>
void* map(void* address, size_t length, int flags, int fd, off_t offset, Call call) {
    const os::range replaced = (flags & MAP_FIXED) != 0 ? pages_at(address, length) : os::range{};
    driver::pending_change* pending = begin(replaced, change::unmap);
    void* result = call();
    end(pending, result != MAP_FAILED ? replaced : os::range{});
    if (result == MAP_FAILED && (flags & MAP_ANONYMOUS) == 0 && runtime() != nullptr) {
        return runtime()->map(fd, length, offset).value_or(result);
    }
    return result;
}

template <typename Call>
int protect(void* address, size_t length, int protection, bool has_key, Call call) {
    constexpr int read_write = PROT_READ | PROT_WRITE;
    const bool lowers = has_key || (protection & read_write) != read_write;
    driver::pending_change* pending =
        lowers || protection != read_write
            ? begin(pages_at(address, length), lowers ? change::lower_protection : change::adjust)
            : nullptr;
    const int result = call();
    end(pending);
    return result;
}

enum class advice_kind : std::uint8_t { passing, lasting, adjusting, reworking };

// Only advice that is known to treat shared and private pages alike leaves them adopted.
advice_kind kind_of(int advice) {
    switch (advice) {
    case MADV_WILLNEED:
    case MADV_COLD:
    case MADV_PAGEOUT:
    case MADV_POPULATE_READ:
    case MADV_POPULATE_WRITE:
        return advice_kind::passing;
    case MADV_DONTFORK:
    case MADV_DOFORK:
    case MADV_DONTDUMP:
    case MADV_DODUMP:
    case MADV_HUGEPAGE:
    case MADV_NOHUGEPAGE:
        return advice_kind::lasting;
    case MADV_NORMAL: // these would undo the split that keeps realloc away
    case MADV_RANDOM:
    case MADV_SEQUENTIAL:
        return advice_kind::adjusting;
    default:
        return advice_kind::reworking;
    }
}

} // namespace

// NOLINTBEGIN: the names and signatures are libc's.

UHCA_WRAPPER void* mmap(void* address, size_t length, int protection, int flags, int fd,
                        off_t offset) {
    return map(address, length, flags, fd, offset,
               [&] { return UHCA_NEXT(mmap)(address, length, protection, flags, fd, offset); });
}

UHCA_WRAPPER void* mmap64(void* address, size_t length, int protection, int flags, int fd,
                          off64_t offset) {
    return map(address, length, flags, fd, offset,
               [&] { return UHCA_NEXT(mmap64)(address, length, protection, flags, fd, offset); });
}

UHCA_WRAPPER int munmap(void* address, size_t length) {
    const os::range pages = pages_at(address, length);
    driver::pending_change* pending = begin(pages, change::unmap);
    const int result = UHCA_NEXT(munmap)(address, length);
    end(pending, result == 0 ? pages : os::range{});
    return result;
}

UHCA_WRAPPER int shmdt(const void* address) {
    const os::range pages =
        runtime() != nullptr ? runtime()->segment_at(os::address_of(address)) : os::range{};
    driver::pending_change* pending = begin(pages, change::unmap);
    const int result = UHCA_NEXT(shmdt)(address);
    end(pending, result == 0 ? pages : os::range{});
    return result;
}

UHCA_WRAPPER void* mremap(void* address, size_t length, size_t new_length, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    void* to = (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) != 0 ? va_arg(rest, void*) : nullptr;
    va_end(rest);
    const os::range from = pages_at(address, length);
    const os::range replaced = (flags & MREMAP_FIXED) != 0 ? pages_at(to, new_length) : os::range{};
    const bool only_shrinks = new_length <= length && (flags & ~MREMAP_MAYMOVE) == 0;
    driver::pending_change* moving = begin(from, only_shrinks ? change::adjust : change::rework);
    driver::pending_change* replacing = begin(replaced, change::unmap);

    const int saved = errno;
    void* result = UHCA_NEXT(mremap)(address, length, new_length, flags, to);
    if (result == MAP_FAILED && errno == EFAULT && runtime() != nullptr) {
        errno = saved;
        result = runtime()->remap_in_pieces(
            {from, os::page_ceiling(new_length), flags, os::address_of(to)});
    }

    const bool done = result != MAP_FAILED;
    const std::uint64_t stayed = result == address ? os::page_ceiling(new_length) : 0;
    end(replacing, done ? replaced : os::range{});
    end(moving, done ? os::range{from.begin + stayed, from.end} : os::range{});
    return result;
}

UHCA_WRAPPER int mprotect(void* address, size_t length, int protection) {
    return protect(address, length, protection, false,
                   [&] { return UHCA_NEXT(mprotect)(address, length, protection); });
}

UHCA_WRAPPER int pkey_mprotect(void* address, size_t length, int protection, int key) {
    return protect(address, length, protection, key > 0,
                   [&] { return UHCA_NEXT(pkey_mprotect)(address, length, protection, key); });
}

UHCA_WRAPPER int madvise(void* address, size_t length, int advice) {
    const advice_kind kind = kind_of(advice);
    const bool wipes = advice == MADV_WIPEONFORK;
    if (kind == advice_kind::lasting || wipes || advice == MADV_MERGEABLE) {
        habits.gives_lasting_advice = true;
    }
    const os::range pages = pages_at(address, length);
    driver::pending_change* pending =
        kind >= advice_kind::adjusting
            ? begin(pages, kind == advice_kind::reworking ? change::rework : change::adjust)
            : nullptr;
    const int saved = errno;
    int result = UHCA_NEXT(madvise)(address, length, advice);
    // The two that only anonymous memory takes.
    if (result < 0 && errno == EINVAL && (wipes || advice == MADV_FREE) && runtime() != nullptr &&
        runtime()->make_anonymous(pages, wipes)) {
        errno = saved;
        result = UHCA_NEXT(madvise)(address, length, advice);
    }
    end(pending);
    return result;
}

// NOLINTEND
