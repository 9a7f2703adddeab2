// Counting the direct path's traffic without slowing it. A sender only adds to a tally in its own
// send queue. The daemon takes what is new there to the counters of the ports along the route,
// before it reads a counter or changes a route.
#pragma once

#include "ib/link.h"
#include "os/cell.h"

namespace uhca::hca {

struct message_sums {
    std::uint64_t messages;
    std::uint64_t words;           // all but the headers that each packet of the QP has
    std::uint64_t further_packets; // beyond one for each message

    friend bool operator==(const message_sums&, const message_sums&) = default;
};

[[nodiscard]] constexpr std::uint32_t words_for(std::uint32_t bytes) {
    return (bytes + 3) / 4;
}

// Only the holder of the SQ writes it, and it only grows.
struct alignas(32) tally {
    os::cell<std::uint64_t> messages;
    os::cell<std::uint64_t> words;
    os::cell<std::uint64_t> further_packets;
    os::cell<ib::lid> dlid; // of a UD QP's; 0 while unused

    void add_message(std::uint32_t more_words) {
        messages.set(messages.get() + 1);
        words.set(words.get() + more_words);
    }
    void add_packets(std::uint32_t more) { further_packets.set(further_packets.get() + more); }

    [[nodiscard]] message_sums sums() const {
        return {messages.get(), words.get(), further_packets.get()};
    }
};

// A connected QP uses two. A UD QP has one for each of its first destinations, and takes datagrams
// for any others to the counters itself.
struct tallies : std::array<tally, 16> {
    static constexpr std::size_t outgoing = 0;
    static constexpr std::size_t responses = 1; // to reads and atomics

    // Null if none is left.
    [[nodiscard]] tally* for_destination(ib::lid dlid) {
        for (std::size_t step = 0; step < size() && dlid != ib::lid{}; ++step) {
            tally& candidate = (*this)[(static_cast<std::size_t>(dlid) + step) % size()];
            if (candidate.dlid.get() == ib::lid{}) {
                candidate.dlid.set(dlid);
            }
            if (candidate.dlid.get() == dlid) {
                return &candidate;
            }
        }
        return nullptr;
    }
};

// Sizes in words of 4 bytes.
namespace header_words {
inline constexpr std::uint32_t every_packet = 2 + 3 + 1; // LRH, BTH and ICRC
inline constexpr std::uint32_t global_route = 10;
inline constexpr std::uint32_t datagram = 2;
inline constexpr std::uint32_t remote_address = 4;
inline constexpr std::uint32_t immediate = 1;
inline constexpr std::uint32_t acknowledgement = 1;
} // namespace header_words

} // namespace uhca::hca
