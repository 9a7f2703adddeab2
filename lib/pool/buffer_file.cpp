#include "pool/buffer_file.h"

#include <fmt/format.h>
#include <sys/vfs.h>

namespace uhca::pool {

buffer_file::buffer_file(std::uint64_t bytes, uhca_pool_pages wanted) {
    // The kernel would grant a larger memfd, and kill some process once it was used.
    if (bytes / os::page_size() > static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES))) {
        os::fail(ENOMEM, fmt::format("{} bytes is more memory than this machine has", bytes));
    }
    if (wanted != UHCA_POOL_PAGES_SMALL && try_map(bytes, true)) {
        return;
    }
    if (wanted == UHCA_POOL_PAGES_HUGE) {
        os::fail(
            ENOMEM,
            fmt::format("too few hugepages are free for {} bytes; raise vm.nr_hugepages", bytes));
    }
    if (!try_map(bytes, false)) {
        const int error = errno;
        os::fail(error, fmt::format("cannot map {} bytes of shared memory", bytes));
    }
}

bool buffer_file::try_map(std::uint64_t bytes, bool huge) {
    os::unique_fd file{memfd_create("uhca-pool", MFD_CLOEXEC | (huge ? MFD_HUGETLB : 0))};
    struct statfs system{};
    if (!file || fstatfs(file.get(), &system) != 0) {
        return false;
    }
    const auto page = static_cast<std::uint64_t>(system.f_bsize);
    const std::uint64_t size = (bytes + page - 1) / page * page;
    // Taking the pages now turns a shortage into an error, where a later fault would be a SIGBUS.
    while (fallocate(file.get(), 0, 0, static_cast<off_t>(size)) != 0) {
        if (errno != EINTR) {
            return false;
        }
    }
    const std::byte* base =
        os::map_pages(0, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file.get());
    if (base == nullptr) {
        return false;
    }
    _file = std::move(file);
    _pages = {os::address_of(base), os::address_of(base) + size};
    _page_size = page;
    return true;
}

} // namespace uhca::pool
