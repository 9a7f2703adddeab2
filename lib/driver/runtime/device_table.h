// The device files that a process has open, inherited ones too, by the inodes of their pipes.
#pragma once

#include "driver/runtime/device_file.h"
#include "os/device_nodes.h"

#include <map>
#include <memory>
#include <mutex>

namespace uhca::driver {

class device_table {
public:
    struct entry {
        std::uint64_t inode = 0;
        const names::device_node* node = nullptr;
        std::shared_ptr<device_file> file;
    };

    void add(int fd, const names::device_node& node, std::shared_ptr<device_file> file);

    // Without a file if `fd` is no device. Keeps errno.
    [[nodiscard]] entry find(int fd) noexcept;

    // A copy of that file's descriptor has been closed.
    void closed(std::uint64_t inode);

    void before_fork() { _changing.lock(); }
    void after_fork() { _changing.unlock(); }

private:
    template <typename Predicate>
    void forget_closed(Predicate is_suspect);

    std::mutex _changing; // held only briefly
    std::map<std::uint64_t, entry> _entries;
    std::size_t _next_sweep = 1; // at this many entries
};

} // namespace uhca::driver
