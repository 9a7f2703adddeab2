// What every member of a fabric knows about the others' memory. These tables are shared; the daemon
// writes them, except where a field says otherwise.
//
// A *backing* is a stretch of a file that holds registered memory, and that others can map. A
// *region* is a registration; at most one part of it, its mapped part, lies in a backing, and the
// rest is reached by address through the kernel. A *pin* marks a region that is being copied.
#pragma once

#include "os/cell.h"
#include "os/pages.h"

#include <array>
#include <cstdint>

namespace uhca::memory {

using os::cell;

enum class process_id : std::uint16_t { none = 0, daemon = 1 };
inline constexpr std::size_t max_processes = 4096;

// A slot number with a count of its reuses above, so that a stale handle matches nothing.
enum class backing_handle : std::uint32_t { none = 0 };
inline constexpr std::uint32_t max_backings = 16384;

[[nodiscard]] constexpr std::size_t slot_of(backing_handle handle) {
    return static_cast<std::uint32_t>(handle) % max_backings;
}

// A byte of a backing.
struct location {
    backing_handle backing;
    std::uint64_t offset;
};

enum class way : std::uint8_t { map, adopt, process_vm, proc_mem, ring };

class way_set {
public:
    [[nodiscard]] bool has(way w) const { return (_bits & bit(w)) != 0; }
    void allow(way w, bool allowed = true) { _bits = allowed ? _bits | bit(w) : _bits & ~bit(w); }
    [[nodiscard]] bool through_kernel() const { return has(way::process_vm) || has(way::proc_mem); }

private:
    static constexpr std::uint32_t bit(way w) { return 1U << static_cast<unsigned>(w); }
    std::uint32_t _bits;
};

struct alignas(128) process_slot {
    cell<std::uint32_t> generation; // changes when the process has left
    cell<way_set> ways;
    cell<std::int32_t> pid;
    cell<std::uint64_t> pid_namespace;
    // A page at a random address. A copy by PID touches it first, and so fails in a process that
    // merely has the same PID, or the same process after exec.
    cell<std::uint64_t> canary;
    // Set while the daemon learns which pages the process has just unmapped.
    cell<bool> unmapping;

    // Work for the process's next poll: one bit for each stalled queue, set by the process itself,
    // and `stale_views`, set by the daemon, and by a peer that has set `costly_address`.
    alignas(64) std::atomic<std::uint64_t> chores;
    static constexpr unsigned stale_views = 63;

    // Peers add up what their copies through the kernel cost, by estimate. Now and then they leave
    // the address of one, so that the process learns which regions are worth adopting.
    cell<std::uint64_t> costly_address;
    alignas(64) cell<std::uint64_t> kernel_nanoseconds;
};

enum class claim_kind : std::uint8_t { sq, responder, srq, cq, ring, word };

// Written by the one thread that holds the slot; see worker.h.
struct alignas(128) thread_slot {
    cell<process_id> owner;
    std::array<cell<std::uint32_t>, static_cast<std::size_t>(claim_kind::word) + 1> claims;

    std::array<cell<std::uint32_t>, 121> pins; // region ids, or 0
};
inline constexpr std::uint32_t max_threads = 8192;

struct tables {
    std::array<process_slot, max_processes> processes;
    std::array<cell<backing_handle>, max_backings> backings;
    cell<bool> fences_can_be_forced;
    cell<std::uint32_t> claims_named;
    cell<std::uint32_t> threads_used;
    std::array<thread_slot, max_threads> threads;

    [[nodiscard]] process_slot& process(process_id id) {
        return processes[static_cast<std::size_t>(id) % max_processes];
    }
};

} // namespace uhca::memory
