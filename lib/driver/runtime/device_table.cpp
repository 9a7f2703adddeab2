#include "driver/runtime/device_table.h"

#include <vector>

namespace uhca::driver {

template <typename Predicate>
void device_table::forget_closed(Predicate is_suspect) {
    std::vector<entry> suspects;
    {
        const std::scoped_lock lock{_changing};
        for (const auto& [inode, known] : _entries) {
            if (is_suspect(known)) {
                suspects.push_back(known);
            }
        }
    }
    for (const entry& suspect : suspects) {
        if (suspect.file->close()) {
            const std::scoped_lock lock{_changing};
            _entries.erase(suspect.inode);
        }
    }
}

void device_table::add(int fd, const names::device_node& node, std::shared_ptr<device_file> file) {
    const std::uint64_t inode = os::pipe_inode(fd);
    std::unique_lock lock{_changing};
    // Finds the files that were closed past the wrapper, at a constant cost for each opening.
    if (_entries.size() >= _next_sweep) {
        lock.unlock();
        forget_closed([](const entry&) { return true; });
        lock.lock();
        _next_sweep = (2 * _entries.size()) + 1;
    }
    _entries[inode] = {inode, &node, std::move(file)};
}

device_table::entry device_table::find(int fd) noexcept {
    const int saved = errno;
    const std::uint64_t inode = os::pipe_inode(fd);
    errno = saved;
    if (inode == 0) {
        return {};
    }
    const std::scoped_lock lock{_changing};
    const auto found = _entries.find(inode);
    return found == _entries.end() ? entry{} : found->second;
}

// A verbs context that was closed past the wrapper still has memory adopted, so it cannot wait.
void device_table::closed(std::uint64_t inode) {
    forget_closed([inode](const entry& known) {
        return known.inode == inode || known.node->kind == names::device_kind::verbs;
    });
}

} // namespace uhca::driver
