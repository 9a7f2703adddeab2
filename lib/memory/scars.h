// Adoption and watching can leave marks on a program's memory that the kernel does not remove: one
// mapping split into several, or a private mapping of a file in place of anonymous memory. The few
// calls that the kernel then refuses are carried out here, as they would have been without us.
#pragma once

#include "os/pages.h"

namespace uhca::memory {

struct remap_request {
    os::range from;
    std::uint64_t new_size;
    int flags;
    std::uint64_t to; // with MREMAP_FIXED
};

// After mremap has failed with EFAULT. Returns the new address; throws std::system_error.
[[nodiscard]] std::uint64_t remap_in_pieces(const remap_request& request);

// After madvise has failed with EINVAL: makes pages that were given back anonymous again. True if
// there were any, so that the call is worth repeating.
[[nodiscard]] bool make_anonymous(os::range pages, bool keep_contents);

} // namespace uhca::memory
