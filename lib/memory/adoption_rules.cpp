#include "memory/adoption_rules.h"

#include "memory/arena.h"
#include "os/names.h"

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

// The first bytes of a function, as its file has them.
struct entry_code {
    const void* function;
    std::array<std::byte, 16> original;

    [[nodiscard]] bool is_patched() const {
        return std::memcmp(function, original.data(), original.size()) != 0;
    }
};

const mapping* holder_of(const void* function, const address_map& map) {
    const auto holders = map.overlapping({os::address_of(function), os::address_of(function) + 1});
    return holders.empty() ? nullptr : holders.data();
}

std::optional<entry_code> read_entry_code(const void* function, const address_map& map) {
    const mapping* holder = holder_of(function, map);
    if (holder == nullptr) {
        return std::nullopt;
    }
    entry_code code{function, {}};
    const os::unique_fd file = os::open_file(std::string{holder->path}, O_RDONLY);
    const auto offset = static_cast<off_t>(holder->offset_of(os::address_of(function)));
    return pread(file.get(), code.original.data(), code.original.size(), offset) > 0
               ? std::optional{code}
               : std::nullopt;
}

// Empty if they cannot be read.
std::vector<entry_code> read_libc_entries(const address_map& map) {
    void* libc = dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);
    std::vector<entry_code> codes;
    for (const char* name : {"mmap", "munmap", "mremap", "madvise", "brk"}) {
        const auto code = read_entry_code(libc != nullptr ? dlsym(libc, name) : nullptr, map);
        if (!code) {
            return {};
        }
        codes.push_back(*code);
    }
    return codes;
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
    return std::nullopt;
}

bool intercepts_memory_calls(const address_map& map) {
    static const auto* codes = new std::vector{read_libc_entries(map)}; // outlives exit handlers
    // UCX's hooks have a second mode, which patches relocations and leaves libc's code alone.
    return codes->empty() || any_path_has(map, "/libucm.so") ||
           std::ranges::any_of(*codes, &entry_code::is_patched);
}

// Whoever patches relocations patches ours too, so these addresses are what the program calls.
bool bypasses_wrappers(const address_map& map) {
    const std::array called{reinterpret_cast<const void*>(&munmap),
                            reinterpret_cast<const void*>(&mremap),
                            reinterpret_cast<const void*>(&madvise)};
    return std::ranges::any_of(called, [&map](const void* function) {
        const auto code = read_entry_code(function, map);
        return !code || code->is_patched() ||
               !holder_of(function, map)->path.ends_with(names::preload_library);
    });
}

bool io_may_hold_pages(const address_map& map, const process_status& status) {
    return status.has_pinned_pages || any_path_has(map, "/[aio]") ||
           any_path_has(map, "[io_uring]") || (!status.single_threaded && has_direct_io());
}

} // namespace uhca::memory
