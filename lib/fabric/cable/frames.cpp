#include "fabric/cable/frames.h"

#include "ib/packet.h"

#include <cstring>
#include <fmt/core.h>

namespace uhca::fabric::cable {
namespace {

constexpr hw::field<31, 24, frame_kind> kind_field{};
constexpr hw::field<23, 0> length_field{};

bool is_possible(frame_kind kind, std::size_t length) {
    switch (kind) {
    case frame_kind::hello:
        return length == sizeof(hello);
    case frame_kind::pulse:
        return length == 0;
    case frame_kind::port:
        return length == 1;
    case frame_kind::packet:
        return length >= ib::shortest_packet && length <= ib::longest_packet;
    case frame_kind::addresses:
        return length <= longest_frame_body;
    }
    return false;
}

} // namespace

std::optional<frame> take_frame(bytes& stream) {
    if (stream.size() < frame_header_bytes) {
        return std::nullopt;
    }
    std::uint32_t stored = 0;
    std::memcpy(&stored, stream.data(), sizeof(stored));
    const std::uint32_t header = hw::be32::from_stored(stored).value();
    const frame_kind kind = kind_field.of(header);
    const std::size_t length = length_field.of(header);
    if (!is_possible(kind, length)) {
        throw malformed_frame(
            fmt::format("a frame of kind {} with {} bytes", static_cast<unsigned>(kind), length));
    }
    if (stream.size() - frame_header_bytes < length) {
        return std::nullopt;
    }
    const frame taken{kind, stream.subspan(frame_header_bytes, length)};
    stream = stream.subspan(frame_header_bytes + length);
    return taken;
}

void append_frame(std::vector<std::byte>& stream, frame added) {
    const hw::be32 header{kind_field(added.kind) |
                          length_field(static_cast<std::uint32_t>(added.body.size()))};
    for (const bytes part : {bytes_of(header), added.body}) {
        stream.insert(stream.end(), part.begin(), part.end());
    }
}

} // namespace uhca::fabric::cable
