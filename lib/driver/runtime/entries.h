// What the preload calls in the runtime. Nothing here throws; a failure is reported through errno.
#pragma once

#include "memory/program.h"
#include "memory/scars.h"
#include "os/device_nodes.h"

#include <csignal>
#include <optional>
#include <sys/types.h>

namespace uhca::driver {

struct pending_change;

struct open_device {
    const names::device_node* node; // null: not a device
    std::uint64_t inode;
};

// From `write`: read one token from the descriptor, and call again.
inline constexpr ssize_t write_needs_token = -2;

struct runtime_entries {
    int (*open)(const char* fabric, const char* host, const names::device_node& node,
                int flags) noexcept;
    open_device (*device_at)(int fd) noexcept;

    // A device's descriptor is a pipe's read end, on which the kernel refuses all three. The
    // wrappers call these only then, so they need not track descriptors. Empty: not a device.
    std::optional<ssize_t> (*write)(int fd, const void* bytes, std::size_t size,
                                    bool has_token) noexcept;
    std::optional<int> (*ioctl)(int fd, unsigned long request, void* argument) noexcept;
    std::optional<void*> (*map)(int fd, std::size_t length, off_t offset) noexcept;
    // And this one only after a read that gave what may be tokens.
    std::optional<ssize_t> (*read)(int fd, void* buffer, std::size_t size,
                                   std::size_t tokens) noexcept;

    // After a device's descriptor has been closed.
    void (*closed)(open_device device) noexcept;

    // Around a call that changes mappings. Null if it touches no registered page.
    pending_change* (*begin_change)(os::range pages, memory::change kind) noexcept;
    void (*end_change)(pending_change* change, os::range unmapped) noexcept;
    // The pages of the System V segment that is attached there.
    os::range (*segment_at)(std::uint64_t address) noexcept;
    // See memory/scars.h.
    void* (*remap_in_pieces)(const memory::remap_request& request) noexcept;
    bool (*make_anonymous)(os::range pages, bool keep_contents) noexcept;
    void (*make_way_for_userfaultfd)() noexcept;

    // For the ways of forking that run no pthread_atfork handlers.
    void (*before_fork)() noexcept;
    void (*after_fork_in_parent)() noexcept;
    void (*after_fork_in_child)() noexcept;

    // See driver/trapped_uar.h.
    bool (*traps_doorbells)() noexcept;
    void (*exchange_fault_action)(const struct sigaction* wanted,
                                  struct sigaction* previous) noexcept;

    // Has the host's counters/ folders in sysfs brought up to date.
    void (*refresh_counters)(const char* fabric, const char* host) noexcept;
};

using runtime_start = const runtime_entries* (*)(const memory::program_habits* habits);
inline constexpr const char* runtime_start_symbol = "uhca_runtime_entries";

} // namespace uhca::driver
