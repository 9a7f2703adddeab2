// The backings that this process offers: queue memory, adopted pages and shared files.
#pragma once

#include "memory/arena.h"
#include "memory/range_index.h"
#include "memory/registrar.h"

#include <list>
#include <set>

namespace uhca::memory {

enum class share_kind : std::uint8_t {
    queue_heap,
    adopted_queue, // another provider's queue or record page: shared for as long as it is in use
    adoption,
    file,
};

struct share {
    share_kind kind;
    backing_handle backing;
    backing_extent extent;
    os::range pages; // where it was mapped when it was made
    std::uint64_t device;
    std::uint64_t inode;
    std::set<region_name> users;
    bool holds_records = false;
};

// The longest part of some bytes that lies in one share.
struct mapped_part {
    share* source;
    os::range bytes;
    std::uint64_t offset; // in the share

    [[nodiscard]] location start() const {
        return {source != nullptr ? source->backing : backing_handle::none, offset};
    }
};

class shares {
public:
    shares(arena& own, registrar& daemon) : _arena(own), _daemon(daemon) {}

    // These give null when the daemon or the system has no room.
    [[nodiscard]] share* add_to_arena(share_kind kind, os::range pages);
    [[nodiscard]] share* add_queue_heap(std::uint64_t bytes);
    [[nodiscard]] share* add_file(const mapping& mapped);

    void remove(share& unused);

    [[nodiscard]] share* find(backing_handle backing);
    [[nodiscard]] share* behind(const mapping& mapped);
    [[nodiscard]] mapped_part longest_part(const address_map& map, os::range bytes);

    // The adoptions and queue memory that were made over any of these pages.
    [[nodiscard]] std::vector<share*> made_over(os::range pages) const {
        return _by_address.overlapping(pages);
    }
    [[nodiscard]] std::map<std::uint64_t, share>& in_arena() { return _in_arena; }
    [[nodiscard]] bool is_full() const { return _in_arena.size() + _in_files.size() >= most; }

private:
    static constexpr std::size_t most = 1024;

    arena& _arena;
    registrar& _daemon;
    std::map<std::uint64_t, share> _in_arena; // by offset
    std::list<share> _in_files;
    range_index<share*> _by_address;
};

} // namespace uhca::memory
