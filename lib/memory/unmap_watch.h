// Learns of the unmappings that pass no wrapper, such as those in glibc's free(). The process makes
// a userfaultfd and hands it to the daemon. No page is ever protected, so no fault is ever
// reported; but a thread that unmaps watched pages waits until the daemon has read of it.
#pragma once

#include "os/file.h"
#include "os/pages.h"

#include <optional>

namespace uhca::memory {

class unmap_watch {
public:
    // In the process to be watched. Empty where the system forbids it.
    [[nodiscard]] static os::unique_fd open_own();

    explicit unmap_watch(os::unique_fd file) : _file(std::move(file)) {}

    [[nodiscard]] int file() const { return _file.get(); }

    // Has no effect on mappings that the kernel cannot watch, such as those of files on disk.
    void add(os::range pages);

    // Reading lets the unmapping thread go on.
    [[nodiscard]] std::optional<os::range> next_unmapped();

    // Whether pages have been unmapped that next_unmapped() may not have reported yet.
    [[nodiscard]] bool is_behind();

private:
    os::unique_fd _file;
};

} // namespace uhca::memory
