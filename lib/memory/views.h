// This process's handles on other processes' memory: mappings of their backings, and their
// /proc/self/mem files. Each is fetched from the daemon at first use.
//
// A handle may be used only under a pin or a claim that keeps its memory registered. The daemon
// retires nothing until those are gone, so dropping retired handles needs no other lock.
#pragma once

#include "memory/tables.h"
#include "os/file.h"
#include "os/sent_bool.h"

#include <memory>
#include <mutex>
#include <vector>

namespace uhca::memory {

struct backing_extent {
    std::uint64_t offset; // in the file
    std::uint64_t size;
    os::sent_bool writable;
};

struct opened_backing {
    os::unique_fd file; // empty if the backing must not be mapped by this process
    backing_extent extent;
};

// Both calls throw std::system_error.
class file_source {
public:
    file_source() = default;
    file_source(const file_source&) = delete;
    file_source& operator=(const file_source&) = delete;
    virtual ~file_source() = default;

    [[nodiscard]] virtual opened_backing open_backing(backing_handle backing) = 0;
    [[nodiscard]] virtual os::unique_fd open_memory(process_id process) = 0;
};

class views {
public:
    views(tables& shared, file_source& files);

    // Null if the backing cannot be mapped.
    [[nodiscard, gnu::always_inline]] std::byte* find(location place) {
        const view& entry = _views[slot_of(place.backing)];
        std::byte* base =
            entry.backing.observe() == place.backing ? entry.base.get() : map(place.backing);
        return base == nullptr ? nullptr : base + place.offset;
    }

    // Declares a mapping that this process has made, and keeps, itself.
    void lend(backing_handle backing, std::byte* base);

    // -1 if there is none.
    [[nodiscard]] int memory_file(process_id process);

    void drop_retired();

private:
    struct view {
        cell<backing_handle> backing;
        cell<std::byte*> base;
    };
    struct mapping {
        backing_handle backing;
        os::range pages;
    };
    struct memory_file_slot {
        cell<std::uint32_t> generation; // of the process slot; 0 while there is no file
        cell<int> fd;
    };
    struct open_memory_file {
        process_id process;
        std::uint32_t generation;
        os::unique_fd file;
    };

    [[gnu::cold]] std::byte* map(backing_handle backing) noexcept;
    void drop_retired_locked();

    std::array<view, max_backings> _views{};
    std::array<memory_file_slot, max_processes> _memory_slots{};
    tables& _shared;
    file_source& _files;
    std::mutex _changing;
    std::vector<mapping> _mappings;
    std::vector<open_memory_file> _memory_files;
};

} // namespace uhca::memory
