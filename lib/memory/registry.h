// A process's registered memory. The registry chooses how others reach each region, adopts pages
// and gives them back, and keeps the daemon's picture true while the program changes its mappings.
//
// Pages change hands only while every region that touches them is suspended: a copy through the
// kernel holds on to a page, and its store would be lost with it.
#pragma once

#include "memory/index_lock.h"
#include "memory/program.h"
#include "memory/shares.h"

#include <chrono>
#include <functional>
#include <mutex>

namespace uhca::memory {

class standstill;

class registry {
public:
    registry(arena& own, registrar& daemon, views& mapped, way_set ways,
             const program_habits& habits);

    // Places `bytes` and has `announce` tell the daemon, which names the region. A name that is in
    // use already passes to the new bytes. Throws std::system_error.
    void add(os::range bytes, bool writable,
             const std::function<region_name(const placement&)>& announce);
    // After the daemon has let go of the region.
    void remove(region_name name);

    // Copies through the kernel have taken `total` so far, and a recent one was at this address.
    // May adopt the region there; never waits for another process.
    void note_kernel_copies(std::uint64_t address, std::chrono::nanoseconds total);

    // For queues, which the device must be able to map. Memory that is not shared yet is adopted
    // whatever the threads do, since nothing uses a queue before the command that creates it.
    void share_queue(region_name name);
    [[nodiscard]] location share_record_page(std::uint64_t address);
    // Lasts as long as the process.
    [[nodiscard]] std::byte* map_queue_memory(std::uint64_t bytes);

    // The regions that wait for a call of the program's to end.
    using suspension = std::vector<region_name>;
    [[nodiscard]] bool concerns(os::range pages);
    [[nodiscard]] suspension begin_change(os::range pages, change kind);
    void end_change(const suspension& held, os::range unmapped);

    void before_fork();
    void after_fork_in_parent();
    // Allocates nothing. The child then makes a registry of its own.
    void after_fork_in_child();

private:
    struct region_entry {
        os::range bytes;
        mapped_part part;
        reason why;
        unsigned holds = 0;
        bool protection_lowered = false;
        bool revoked = false;
        std::chrono::nanoseconds kernel_time{};
        unsigned late_attempts = 0;
    };

    [[nodiscard]] bool needs_flags(const process_status& status) const;
    [[nodiscard]] mapped_part in_queue_heap(os::range bytes);
    [[nodiscard]] reason make_mappable(const address_map& map, os::range bytes);
    [[nodiscard]] std::optional<reason> lasting_obstacle() const;
    [[nodiscard]] reason try_adoption(const address_map& map, os::range bytes, suspension& held);
    [[nodiscard]] share* adopt(share_kind kind, os::range pages, const address_map& map,
                               suspension& held, standstill* others = nullptr);
    void adopt_late(os::range bytes);
    [[nodiscard]] mapped_part adopt_queue(os::range bytes);
    enum class purpose : std::uint8_t { change, fork };
    // While I/O may be holding pages, whose stores would stay behind, only `needed` goes back.
    void give_back(const std::vector<share*>& adoptions, os::range needed, suspension& held,
                   purpose why = purpose::change);
    void give_back_whole(share& adoption, std::span<const mapping> mappings, const address_map& map,
                         bool single_threaded, suspension& held);
    void give_back_part(const mapping& mapped, os::range needed, bool single_threaded,
                        suspension& held);
    void retire_if_unused(share* source);

    void hold(region_name name, suspension& held);
    void hold_overlapping(os::range pages, suspension& held);
    void resume(const suspension& held) noexcept;
    static void use(region_name name, region_entry& entry, mapped_part part);
    [[nodiscard]] placement describe(const region_entry& entry, const address_map& map);

    arena& _arena;
    registrar& _daemon;
    views& _views;
    way_set _ways;
    const program_habits& _habits;

    // Held across requests to the daemon, which may wait for a stopped peer. The wrappers of calls
    // that touch no registered page take only the short lock; changing an index takes both.
    std::recursive_mutex _busy;
    index_lock _indexing;
    range_index<region_name> _by_address;
    range_index<const share*> _adopted_pages;

    std::map<region_name, region_entry> _regions;
    shares _shares;
    std::chrono::nanoseconds _kernel_time{};
    suspension _held_for_fork;
    // Adopted pages that I/O may be holding stay shared through a fork. The child copies them, and
    // the parent waits for it to close the pipe.
    std::vector<mapping> _child_must_copy;
    os::pipe_ends _until_copied;
};

} // namespace uhca::memory
