#include "memory/adoption_rules.h"

#include "memory/arena.h"

#include <cstring>
#include <dlfcn.h>
#include <gnu/lib-names.h>

namespace uhca::memory {
namespace {

// A sixteenth of Linux's default vm.max_map_count. Giving back may leave a mapping split, so this
// counts all of the process's mappings.
constexpr std::size_t most_mappings = 4096;

bool any_path_has(const address_map& map, std::string_view text) {
    return std::ranges::any_of(map.all(), [text](const mapping& mapped) {
        return mapped.path.find(text) != std::string_view::npos;
    });
}

std::optional<reason> obstacle_in(const mapping& mapped, os::range pages) {
    if (mapped.shared) {
        return reason::file_unavailable;
    }
    // Only the first thread's stack is labelled, and a child that another thread forked has that
    // one's.
    if (mapped.path == "[stack]" ||
        mapped.pages.contains(os::address_of(__builtin_frame_address(0))) ||
        is_in_use_by_this_thread(pages)) {
        return reason::stack;
    }
    if (!mapped.is_private_anonymous()) {
        return mapped.inode != 0 ? reason::file_backed : reason::not_plain;
    }
    // Locked, wiped on fork, mergeable, growing down, sealed.
    constexpr std::array<std::string_view, 5> special{"lo", "wf", "mg", "gd", "sl"};
    if (mapped.protection != (PROT_READ | PROT_WRITE) ||
        std::ranges::any_of(special,
                            [&](std::string_view flag) { return mapped.has_flag(flag); })) {
        return reason::not_plain;
    }
    return std::nullopt;
}

// The first bytes of one of libc's functions, as its file has them.
struct entry_code {
    const void* function;
    std::array<std::byte, 16> original;
};

// Empty if they cannot be read.
std::vector<entry_code> read_entry_codes(const address_map& map) {
    void* libc = dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);
    std::vector<entry_code> codes;
    for (const char* name : {"mmap", "munmap", "mremap", "madvise", "brk"}) {
        entry_code code{libc != nullptr ? dlsym(libc, name) : nullptr, {}};
        const std::uint64_t at = os::address_of(code.function);
        const auto holders = map.overlapping({at, at + 1});
        if (holders.empty()) {
            return {};
        }
        const os::unique_fd file = os::open_file(std::string{holders[0].path}, O_RDONLY);
        if (pread(file.get(), code.original.data(), code.original.size(),
                  static_cast<off_t>(holders[0].offset_of(at))) <= 0) {
            return {};
        }
        codes.push_back(code);
    }
    return codes;
}

// Such programs go on to make the system calls themselves, past the wrappers that give pages back.
bool intercepts_memory_calls(const address_map& map) {
    static const auto* codes = new std::vector{read_entry_codes(map)}; // outlives exit handlers
    // UCX's hooks have a second mode, which patches relocations and leaves libc's code alone.
    return codes->empty() || any_path_has(map, "/libucm.so") ||
           std::ranges::any_of(*codes, [](const entry_code& code) {
               return std::memcmp(code.function, code.original.data(), code.original.size()) != 0;
           });
}

bool has_direct_io() {
    return std::ranges::any_of(open_descriptors(), [](int fd) {
        const int flags = fcntl(fd, F_GETFL);
        return flags >= 0 && (flags & O_DIRECT) != 0;
    });
}

} // namespace

adoptable_run find_adoptable(const address_map& map, os::range bytes) {
    const os::range inside = bytes.whole_pages();
    adoptable_run best{{}, reason::no_whole_page};
    if (inside.empty()) {
        return best;
    }
    os::range run{};
    for (const mapping& mapped : map.overlapping(inside)) {
        const os::range part = mapped.pages.within(inside);
        if (const std::optional<reason> obstacle = obstacle_in(mapped, part)) {
            best.why = *obstacle;
            continue;
        }
        run = {run.end == part.begin ? run.begin : part.begin, part.end};
        if (run.size() > best.pages.size()) {
            best.pages = run;
        }
    }
    return best;
}

std::optional<reason> process_obstacle(const address_map& map, const process_status& status) {
    if (map.all().size() > most_mappings) {
        return reason::too_many;
    }
    if (io_may_hold_pages(map, status)) {
        return reason::pinned_pages;
    }
    if (intercepts_memory_calls(map)) {
        return reason::patched_libc;
    }
    return std::nullopt;
}

bool io_may_hold_pages(const address_map& map, const process_status& status) {
    return status.has_pinned_pages || any_path_has(map, "/[aio]") ||
           any_path_has(map, "[io_uring]") || (!status.single_threaded && has_direct_io());
}

} // namespace uhca::memory
