// The kernel's cost is per packet, so TCP crosses the TUN device in pieces of up to 64 KiB. They
// are cut to the MTU on the way out and joined on the way in, as a card's offloads would do it.
#pragma once

#include "ipoib/ip_packet.h"

#include <functional>
#include <sys/uio.h>
#include <vector>

namespace uhca::ipoib {

// Precedes each packet on the device. It is virtio_net_hdr, whose header is not valid C++.
struct offload_header {
    enum class stream : std::uint8_t { none = 0, tcp_v4 = 1, tcp_v6 = 4 };
    static constexpr std::uint8_t needs_checksum = 1; // its field holds the pseudo-header's sum

    std::uint8_t flags;
    stream kind;
    std::uint16_t headers_size;
    std::uint16_t segment_size;
    std::uint16_t checksum_start;
    std::uint16_t checksum_offset;
};
static_assert(sizeof(offload_header) == 10);

// Writes each finished packet into what `room_for` returns for its size, and stops at an empty one.
void cut_up(const offload_header& offload, const_bytes packet,
            const std::function<bytes(std::size_t)>& room_for);

// Joins consecutive segments of a TCP stream, if their checksums are right.
class coalescer {
public:
    // Gets an offload_header, and the pieces of one packet.
    using output = std::function<void(std::span<const iovec>)>;

    explicit coalescer(output deliver) : _deliver(std::move(deliver)) {}

    // The packet may be changed, and must stay where it is until flush().
    void add(bytes packet, const ip_header& header);
    void flush();

private:
    [[nodiscard]] bool continues(const_bytes packet) const;

    output _deliver;
    offload_header _offload{};
    std::vector<iovec> _pieces;
    bytes _first;
    ip_header _joined{};
};

} // namespace uhca::ipoib
