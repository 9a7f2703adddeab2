// The one sparse file that holds a process's queues and adopted pages, and the two moves between it
// and private memory.
#pragma once

#include "memory/address_map.h"
#include "os/file.h"

#include <optional>

namespace uhca::memory {

inline constexpr int read_write = PROT_READ | PROT_WRITE;

class arena {
public:
    arena();

    [[nodiscard]] int file() const { return _file.get(); }
    [[nodiscard]] bool holds(const mapping& mapped) const {
        return mapped.shared && mapped.inode == _inode &&
               mapped.path.find(arena_name) != std::string_view::npos;
    }

    // No offset is given out twice, and a wide gap follows each stretch. So a mapping that outlives
    // its stretch, even one that mremap has grown, reads zeros and never another's data.
    [[nodiscard]] std::optional<std::uint64_t> reserve(std::uint64_t bytes);
    // False under a file size limit, which leaves no room for gaps.
    [[nodiscard]] bool has_gaps() const { return _gap != 0; }

    // Replaces private pages with the stretch at `offset`, keeping their contents and advice.
    // Nothing else may store to them meanwhile. On failure some may have been replaced.
    [[nodiscard]] bool adopt(os::range pages, std::uint64_t offset, const address_map& before);

    // Makes one mapping of the arena private again, and frees its part of the file. Other threads
    // may go on storing to it.
    [[nodiscard]] bool give_back(const mapping& adopted, bool single_threaded) {
        return make_private(adopted, single_threaded, true);
    }
    // In a forked child, for pages that stay adopted in the parent.
    void take_copy(const mapping& adopted) { make_private(adopted, true, false); }

    void discard(std::uint64_t offset, std::uint64_t bytes);

    // In a forked child, for what the parent still shares with the device.
    void detach(os::range pages, std::uint64_t offset);
    void close() { _file.reset(); }

private:
    bool make_private(const mapping& adopted, bool single_threaded, bool frees);

    os::unique_fd _file;
    std::uint64_t _inode = 0;
    std::uint64_t _size = 0;
    std::uint64_t _gap = 0;
    std::uint64_t _next = 0;
};

// Whether replacing these pages would pull them from under the calling thread.
[[nodiscard]] bool is_in_use_by_this_thread(os::range pages);

// Gives `pages` the advice and locks that `model` has.
void copy_advice(const mapping& model, os::range pages);

} // namespace uhca::memory
