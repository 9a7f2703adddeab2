#include "memory/arena.h"

#include "os/signals_blocked.h"

#include <array>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/rseq.h>
#include <sys/stat.h>

namespace uhca::memory {
namespace {

// Moving in steps bounds the memory that exists twice.
constexpr std::uint64_t step_bytes = 32U << 20;

// Between a copy and its mapping nothing may be stored outside the stack, so these take no memory,
// and their callers keep signal handlers away.
template <typename Step>
bool in_steps(os::range pages, std::uint64_t offset, Step step) {
    for (std::uint64_t at = pages.begin; at < pages.end; at += step_bytes) {
        if (!step(os::range{at, std::min(at + step_bytes, pages.end)},
                  offset + (at - pages.begin))) {
            return false;
        }
    }
    return true;
}

// Growing a file beyond it, or writing there, raises SIGXFSZ.
std::uint64_t file_size_limit() {
    rlimit limit{};
    getrlimit(RLIMIT_FSIZE, &limit);
    return limit.rlim_cur;
}

bool transfer(long call, int file, os::range pages, std::uint64_t offset) {
    return syscall(call, long{file}, pages.begin, pages.size(), offset) ==
           static_cast<long>(pages.size());
}

// A write fault on each page, which changes no byte whatever other threads are storing.
__attribute__((no_sanitize("address", "thread"))) void make_own_copies(os::range pages) {
    const std::uint64_t page = os::page_size();
    for (std::uint64_t at = pages.begin; at < pages.end; at += page) {
        auto* word = reinterpret_cast<std::uint64_t*>(os::pointer_to(at));
        std::uint64_t seen = 0;
        while (!__atomic_compare_exchange_n(word, &seen, seen, false, __ATOMIC_RELAXED,
                                            __ATOMIC_RELAXED)) {
        }
    }
}

} // namespace

arena::arena() : _file(os::checked(memfd_create(arena_name, MFD_CLOEXEC), "memfd_create")) {
    constexpr std::uint64_t full_size = std::uint64_t{1} << 62;
    constexpr std::uint64_t full_gap = std::uint64_t{1} << 40;
    _size = std::min(full_size, file_size_limit());
    _gap = _size == full_size ? full_gap : 0;
    os::checked(ftruncate(file(), static_cast<off_t>(_size)), "cannot size shared memory");
    struct stat identity{};
    os::checked(fstat(file(), &identity), "fstat");
    _inode = identity.st_ino;
}

std::optional<std::uint64_t> arena::reserve(std::uint64_t bytes) {
    if (bytes + _gap > _size - _next) {
        return std::nullopt;
    }
    return std::exchange(_next, _next + bytes + _gap);
}

bool arena::adopt(os::range pages, std::uint64_t offset, const address_map& before) {
    if (offset + pages.size() > file_size_limit()) {
        return false;
    }
    const int fd = file();
    const os::signals_blocked quiet;
    const bool whole = in_steps(pages, offset, [fd](os::range part, std::uint64_t at) {
        return transfer(SYS_pwrite64, fd, part, at) &&
               os::map_pages(part.begin, part.size(), read_write,
                             MAP_SHARED | MAP_FIXED | MAP_POPULATE, fd, at) != nullptr;
    });
    for (const mapping& old : before.overlapping(pages)) {
        copy_advice(old, old.pages.within(pages));
    }
    // glibc's realloc passes no wrapper, and would move a block that is a single mapping. This
    // harmless advice splits the mapping, so that it copies instead.
    os::advise_pages({pages.begin, pages.begin + os::page_size()}, MADV_RANDOM);
    return whole;
}

bool arena::make_private(const mapping& adopted, bool single_threaded, bool frees) {
    const int fd = file();
    const mapping old = adopted;
    const bool alone = single_threaded && !is_in_use_by_this_thread(old.pages);
    const os::signals_blocked quiet;
    const bool whole =
        in_steps(old.pages, old.offset, [fd, alone, frees](os::range part, std::uint64_t at) {
            const auto replace = [&](int flags, int from) {
                return os::map_pages(part.begin, part.size(), read_write, flags | MAP_FIXED, from,
                                     from < 0 ? 0 : at) != nullptr;
            };
            // Anonymous memory is what the program had. With other threads about, only a private
            // mapping of the same file can take over in one step.
            if (!alone || !replace(MAP_PRIVATE | MAP_ANONYMOUS, -1) ||
                !transfer(SYS_pread64, fd, part, at)) {
                if (!replace(MAP_PRIVATE, fd)) {
                    replace(MAP_SHARED, fd); // a failed MAP_FIXED may leave a hole
                    return false;
                }
                make_own_copies(part);
            }
            if (frees) {
                os::punch_hole(fd, at, part.size());
            }
            return true;
        });
    if (old.protection != read_write) {
        os::protect_pages(old.pages, old.protection);
    }
    copy_advice(old, old.pages);
    return whole;
}

void arena::discard(std::uint64_t offset, std::uint64_t bytes) {
    os::punch_hole(file(), offset, bytes);
}

void arena::detach(os::range pages, std::uint64_t offset) {
    os::map_pages(pages.begin, pages.size(), read_write, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE,
                  file(), offset);
}

bool is_in_use_by_this_thread(os::range pages) {
    // The kernel and libc store to the thread's control block, its rseq area and errno unasked.
    // These get no margin, since the program's next mapping often lies right beside them.
    const std::uint64_t page = os::page_size();
    const std::uint64_t frame = os::address_of(__builtin_frame_address(0));
    const std::array<std::uint64_t, 3> stored_to{
        pthread_self(), os::address_of(__builtin_thread_pointer()) + __rseq_offset,
        os::address_of(&errno)};
    return pages.overlaps({frame - page, frame + page}) ||
           std::ranges::any_of(stored_to, [pages](std::uint64_t at) { return pages.contains(at); });
}

void copy_advice(const mapping& model, os::range pages) {
    constexpr std::array<std::pair<std::string_view, int>, 4> kept{{{"dc", MADV_DONTFORK},
                                                                    {"dd", MADV_DONTDUMP},
                                                                    {"hg", MADV_HUGEPAGE},
                                                                    {"nh", MADV_NOHUGEPAGE}}};
    for (const auto& [flag, advice] : kept) {
        if (model.has_flag(flag)) {
            os::advise_pages(pages, advice);
        }
    }
    if (model.has_flag("lo")) {
        syscall(SYS_mlock, pages.begin, pages.size());
    }
}

} // namespace uhca::memory
