// Captured packets on their way from the daemon to `uhca capture`, in memory that the two share.
// The daemon never waits: what finds no room is counted as lost.
#pragma once

#include "os/cell.h"
#include "os/file.h"

#include <chrono>
#include <optional>
#include <span>
#include <vector>

namespace uhca::fabric {

// What the capture service is asked, after the host's name, which is empty for the whole fabric.
struct capture_settings {
    std::optional<std::uint64_t> qpn;
    std::uint64_t buffer_bytes;
};

struct captured_packet {
    std::chrono::system_clock::time_point time;
    std::uint64_t lost_before; // since the capture began
    std::vector<std::byte> bytes;
};

class capture_ring {
public:
    [[nodiscard]] static os::unique_fd create(std::uint64_t buffer_bytes);

    explicit capture_ring(int file);
    capture_ring(const capture_ring&) = delete;
    capture_ring& operator=(const capture_ring&) = delete;
    ~capture_ring();

    // For the daemon.
    void append(std::span<const std::byte> packet);

    // For the reader. Positions count bytes from the start of the capture.
    [[nodiscard]] std::uint64_t end() const { return _shared->tail.observe(); }
    [[nodiscard]] std::uint64_t lost() const { return _shared->lost.get(); }
    // False if none is left before `limit`.
    [[nodiscard]] bool take(std::uint64_t limit, captured_packet& next);

private:
    struct header {
        os::cell<std::uint64_t> tail;
        os::cell<std::uint64_t> lost;
        alignas(128) os::cell<std::uint64_t> head;
    };

    [[nodiscard]] std::uint64_t put(std::uint64_t position, std::span<const std::byte> from);
    [[nodiscard]] std::uint64_t get(std::uint64_t position, std::span<std::byte> to) const;

    header* _shared = nullptr;
    std::span<std::byte> _bytes;
};

} // namespace uhca::fabric
