// What a cable's TLS stream carries: frames of a kind, a 24-bit length and a body. All numbers are
// big-endian. Each side starts with `hello`.
#pragma once

#include "hw/big_endian.h"

#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <stdexcept>
#include <vector>

namespace uhca::fabric::cable {

using bytes = std::span<const std::byte>;

enum class frame_kind : std::uint8_t {
    hello = 1,
    pulse,     // empty: the sender is alive
    port,      // one byte: whether the sender's switch port would bring the link up
    packet,    // one InfiniBand packet, from its LRH to its ICRC
    addresses, // see address_exchange.h
};

inline constexpr std::size_t frame_header_bytes = 4;
inline constexpr std::size_t longest_frame_body = 1U << 20;

struct hello {
    static constexpr std::uint32_t this_protocol = 0x7568'6301; // "uhc" and a version

    hw::be32 protocol{this_protocol};
    hw::be32 cable{};  // tells apart those that one fabric has connected
    hw::be64 fabric{}; // random, for the life of its daemon
};
static_assert(sizeof(hello) == 16);

// Its text continues "the peer sent ...".
struct malformed_frame : std::runtime_error {
    using std::runtime_error::runtime_error;
};

struct frame {
    frame_kind kind;
    bytes body;
};

// Takes the first frame off `stream`, if all of it is there. Throws malformed_frame as soon as the
// header shows an unknown kind, or a length that the kind cannot have.
[[nodiscard]] std::optional<frame> take_frame(bytes& stream);

void append_frame(std::vector<std::byte>& stream, frame added);

template <typename Plain>
[[nodiscard]] bytes bytes_of(const Plain& value) {
    return std::as_bytes(std::span{&value, 1});
}

} // namespace uhca::fabric::cable
