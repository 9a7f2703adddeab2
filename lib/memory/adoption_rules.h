// When pages may change hands with no store lost and no difference that the program could see.
#pragma once

#include "memory/address_map.h"
#include "memory/placement.h"

#include <optional>

namespace uhca::memory {

// The longest run of adoptable pages inside `bytes`. If there is none, `why` says what is there.
struct adoptable_run {
    os::range pages;
    reason why;
};
[[nodiscard]] adoptable_run find_adoptable(const address_map& map, os::range bytes);

// What, in a process with one thread, still rules adoption out. `map` must be complete.
[[nodiscard]] std::optional<reason> process_obstacle(const address_map& map,
                                                     const process_status& status);

// Whether the kernel may be holding some of the process's pages for I/O. Its stores would stay
// with the old page if that were replaced.
[[nodiscard]] bool io_may_hold_pages(const address_map& map, const process_status& status);

// Whether the program hooks libc's memory calls, as those with a registration cache do.
[[nodiscard]] bool intercepts_memory_calls(const address_map& map);
// Whether its calls no longer pass the wrappers that give pages back.
[[nodiscard]] bool bypasses_wrappers(const address_map& map);

} // namespace uhca::memory
