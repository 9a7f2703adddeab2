// Where a region's bytes lie, as its owner finds and the daemon publishes.
#pragma once

#include "memory/tables.h"
#include "os/sent_bool.h"

#include <string_view>

namespace uhca::memory {

// Why a region is, or is not, mapped by others.
enum class reason : std::uint8_t {
    adopted,
    shared_file,
    queue_memory,
    no_whole_page,
    stack,
    file_backed,
    not_plain,
    threads,
    patched_libc,
    pinned_pages,
    own_userfaultfd,
    too_many,
    turned_off,
    no_kernel_way,
    file_unavailable,
    given_back,
    no_memory,
};

[[nodiscard]] constexpr std::string_view explain(reason why) {
    switch (why) {
    case reason::adopted:
        return "its whole pages were private, and could be moved with no store lost";
    case reason::shared_file:
        return "it is a shared mapping of a file that can be reopened";
    case reason::queue_memory:
        return "it is queue memory, which is shared from the start";
    case reason::no_whole_page:
        return "it contains no whole page";
    case reason::stack:
        return "it is on a stack, or in thread-local storage";
    case reason::file_backed:
        return "it is a private mapping of a file";
    case reason::not_plain:
        return "its pages are read-only, executable, locked or specially advised";
    case reason::threads:
        return "the process had several threads, and it has not been busy while the others slept";
    case reason::patched_libc:
        return "the program intercepts libc's memory calls, and it has not been busy enough since";
    case reason::pinned_pages:
        return "asynchronous I/O or a device may hold the process's pages";
    case reason::own_userfaultfd:
        return "the program uses userfaultfd";
    case reason::too_many:
        return "the process or the fabric has reached its limit of mappings";
    case reason::turned_off:
        return "UHCA_WAYS rules out mapping it";
    case reason::no_kernel_way:
        return "adopted pages would be out of reach after a fork";
    case reason::file_unavailable:
        return "it is a shared mapping whose file cannot be reopened";
    case reason::given_back:
        return "its pages were given back for fork, madvise, mprotect, mremap or munmap";
    case reason::no_memory:
        return "shared memory could not be had for it";
    }
    return "of an unknown cause";
}

struct placement {
    location start; // of the mapped part
    os::range mapped;
    reason why;
    os::sent_bool protection_lowered;
    os::sent_bool in_shared_mapping;
    // Whole mappings that the region touches, for the daemon to watch. Watching part of one would
    // split it, which the program could notice.
    std::array<os::range, 3> watch;
};

// A region's host in the high half, and its first key in the low half.
enum class region_name : std::uint64_t {};

} // namespace uhca::memory
