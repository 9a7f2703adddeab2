// The contents of messages under --verify, and the reading of them under --touch.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace uhca::bench {

// One of a QP's messages, counted from 0.
struct message_id {
    std::uint32_t lane;
    std::uint64_t sequence;
};

// Payloads are cut from one endless pseudo-random row of 8-byte words. This is a place in it.
enum class pattern : std::uint64_t {};

// Differs from message to message, so that stale or misdelivered data does not pass.
[[nodiscard]] pattern pattern_of(message_id message, std::uint64_t size);

// What memory that is there to be read holds at this offset, a multiple of 8.
[[nodiscard]] constexpr pattern pattern_at(std::uint64_t offset) {
    return pattern{offset / 8 + 1};
}

void fill(std::span<std::byte> payload, pattern start);
[[nodiscard]] bool matches(std::span<const std::byte> payload, pattern start);
// Throws, naming the first wrong byte.
void check(std::span<const std::byte> payload, pattern start, message_id message);
// Throws unless the two are equal.
void check_value(const char* what, std::uint64_t found, std::uint64_t expected, message_id message);

void touch(std::span<const std::byte> payload);

} // namespace uhca::bench
