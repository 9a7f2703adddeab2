// What an IPoIB link carries (RFC 4391, section 6).
#pragma once

#include "ipoib/offload.h"

#include <utility>

namespace uhca::ipoib {

enum class frame_type : std::uint16_t { ipv4 = 0x0800, arp = 0x0806, ipv6 = 0x86dd };

namespace encapsulation {
inline constexpr std::uint32_t size = 4;
inline constexpr field<0, 2, frame_type> type{};
inline constexpr field<2, 2> reserved{};
} // namespace encapsulation

struct frame {
    frame_type type;
    const_bytes packet;
    offload_header offload{};
};

struct kept_frame {
    frame_type type;
    std::vector<std::uint8_t> packet;
    offload_header offload{};

    [[nodiscard]] frame view() const { return {type, packet, offload}; }
};

// Frames that wait for an address, a path or a join. Those past its limit are dropped.
class backlog {
public:
    void add(const frame& waiting) {
        constexpr std::size_t most_bytes = 128UL * 1024;
        if (_bytes < most_bytes) {
            _bytes += sizeof(kept_frame) + waiting.packet.size();
            _frames.push_back(
                {waiting.type, {waiting.packet.begin(), waiting.packet.end()}, waiting.offload});
        }
    }
    [[nodiscard]] std::vector<kept_frame> take() {
        _bytes = 0;
        return std::exchange(_frames, {});
    }

private:
    std::vector<kept_frame> _frames;
    std::size_t _bytes = 0;
};

} // namespace uhca::ipoib
