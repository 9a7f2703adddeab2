#include "payload.h"

#include <algorithm>
#include <cstring>
#include <fmt/core.h>
#include <stdexcept>

namespace uhca::bench {
namespace {

constexpr std::size_t word_bytes = sizeof(std::uint64_t);

std::uint64_t scramble(std::uint64_t value) {
    value *= 0x9e3779b97f4a7c15;
    return value ^ value >> 29 ^ value >> 47;
}

std::uint64_t word_at(pattern start, std::size_t offset) {
    return scramble(static_cast<std::uint64_t>(start) + offset / word_bytes);
}

std::byte byte_at(pattern start, std::size_t offset) {
    const std::uint64_t word = word_at(start, offset);
    return std::as_bytes(std::span{&word, 1})[offset % word_bytes];
}

std::uint64_t load_word(const std::byte* at) {
    std::uint64_t word = 0;
    std::memcpy(&word, at, word_bytes);
    return word;
}

// The payload's size if there is none.
std::size_t first_difference(std::span<const std::byte> payload, pattern start) {
    std::size_t at = 0;
    while (at + word_bytes <= payload.size() && load_word(&payload[at]) == word_at(start, at)) {
        at += word_bytes;
    }
    while (at < payload.size() && payload[at] == byte_at(start, at)) {
        ++at;
    }
    return at;
}

} // namespace

pattern pattern_of(message_id message, std::uint64_t size) {
    return pattern{scramble(scramble(size << 16 | message.lane) + message.sequence)};
}

void fill(std::span<std::byte> payload, pattern start) {
    std::size_t at = 0;
    for (; at + word_bytes <= payload.size(); at += word_bytes) {
        const std::uint64_t word = word_at(start, at);
        std::memcpy(&payload[at], &word, word_bytes);
    }
    for (; at < payload.size(); ++at) {
        payload[at] = byte_at(start, at);
    }
}

bool matches(std::span<const std::byte> payload, pattern start) {
    return first_difference(payload, start) == payload.size();
}

void check(std::span<const std::byte> payload, pattern start, message_id message) {
    if (const std::size_t at = first_difference(payload, start); at != payload.size()) {
        throw std::runtime_error(fmt::format(
            "verification failed: byte {} of message {} on QP {} is {:#04x}, not {:#04x}", at,
            message.sequence, message.lane, std::to_integer<int>(payload[at]),
            std::to_integer<int>(byte_at(start, at))));
    }
}

void check_value(const char* what, std::uint64_t found, std::uint64_t expected,
                 message_id message) {
    if (found != expected) {
        throw std::runtime_error(
            fmt::format("verification failed: the {} of message {} on QP {} is {}, not {}", what,
                        message.sequence, message.lane, found, expected));
    }
}

void touch(std::span<const std::byte> payload) {
    // Four independent vectors a step, so that memory sets the pace and not this loop.
    using vector = std::uint64_t __attribute__((vector_size(16)));
    const auto load = [&](std::size_t at) {
        vector loaded;
        std::memcpy(&loaded, &payload[at], sizeof(loaded));
        return loaded;
    };
    vector sum{};
    std::size_t at = 0;
    for (; at + 64 <= payload.size(); at += 64) {
        sum += (load(at) + load(at + 16)) + (load(at + 32) + load(at + 48));
    }
    std::uint64_t total = sum[0] + sum[1];
    for (; at < payload.size(); ++at) {
        total += std::to_integer<unsigned>(payload[at]);
    }
    asm volatile("" : : "r"(total)); // the sum counts as used
}

} // namespace uhca::bench
