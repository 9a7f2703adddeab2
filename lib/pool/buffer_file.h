// The memory behind a pool. It is a memfd that stays open and is mapped shared, which is what lets
// other processes map it without its pages ever being moved. The EAL's own memory would not do: a
// program may have started the EAL with too little of it, or with files that are already closed.
#pragma once

#include "os/file.h"
#include "os/pages.h"
#include "uhca/pool.h"

namespace uhca::pool {

class buffer_file {
public:
    // At least that many bytes. Throws std::system_error.
    buffer_file(std::uint64_t bytes, uhca_pool_pages wanted);
    buffer_file(const buffer_file&) = delete;
    buffer_file& operator=(const buffer_file&) = delete;
    ~buffer_file() { os::unmap_pages(_pages); }

    [[nodiscard]] std::byte* data() const { return os::pointer_to(_pages.begin); }
    [[nodiscard]] std::size_t size() const { return _pages.size(); }
    [[nodiscard]] std::size_t page_size() const { return _page_size; }

private:
    [[nodiscard]] bool try_map(std::uint64_t bytes, bool huge);

    os::unique_fd _file;
    os::range _pages{};
    std::size_t _page_size = 0;
};

} // namespace uhca::pool
