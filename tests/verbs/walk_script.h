// The script of a random walk between two QPs, and the model of what it does to their memory.
// Both ends derive the same script from one seed, so neither has to tell the other what to expect.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <infiniband/verbs.h>
#include <optional>
#include <random>
#include <span>
#include <vector>

namespace uhca::test::walk {

// An end's memory has three zones, so that the two directions of traffic never race.
inline constexpr std::uint32_t zone_bytes = 3 * 4096;
inline constexpr std::uint32_t source_zone = 0;              // what it sends and writes
inline constexpr std::uint32_t result_zone = zone_bytes;     // what its reads and atomics fetch
inline constexpr std::uint32_t target_zone = 2 * zone_bytes; // what the other end works on
inline constexpr std::uint32_t arena_bytes = 3 * zone_bytes;

inline constexpr std::uint32_t max_pieces = 4;
inline constexpr std::uint32_t max_inline_bytes = 96;

struct extent {
    std::uint32_t offset;
    std::uint32_t length;
};

struct operation {
    ibv_wr_opcode opcode = IBV_WR_SEND;
    unsigned flags = 0;
    std::uint32_t length = 0;
    std::vector<extent> pieces;
    std::vector<extent> receive_pieces; // at the other end
    std::uint32_t remote_offset = 0;
    std::uint32_t immediate = 0;
    std::uint64_t compare_add = 0;
    std::uint64_t swap = 0;
    // REM_ACCESS_ERR calls for a wrong key, and everything after that flushes.
    ibv_wc_status status = IBV_WC_SUCCESS;

    [[nodiscard]] bool is_send() const;
    [[nodiscard]] bool has_immediate() const;
    [[nodiscard]] bool takes_receive() const { return is_send() || has_immediate(); }
    [[nodiscard]] bool fetches() const;
};

struct link_plan {
    ibv_qp_type type;
    ibv_mtu mtu;
    std::uint32_t depth;
    bool with_srq;
    bool shared_cq; // with the other threads of the process
    bool signal_all;
};

enum class chore : std::uint8_t { none, new_key, new_memory, resize_cq, drain };

struct end_plan {
    chore first = chore::none;
    bool late_receives = false; // after its sends, so that the other end may have to retry
    std::uint64_t source_seed = 0;
    std::vector<operation> operations;
};

struct round_plan {
    std::optional<link_plan> new_link;
    bool reconnect = false; // through RESET
    std::array<end_plan, 2> ends;
};

class script {
public:
    explicit script(std::uint64_t seed) : _random(seed) {}

    round_plan next_round();
    // What an end's memory holds once the rounds so far have been played.
    [[nodiscard]] std::span<const std::byte> memory(std::size_t end) const {
        return _memory.at(end);
    }

private:
    std::uint32_t below(std::uint32_t bound) {
        return static_cast<std::uint32_t>(_random() % bound);
    }
    bool one_in(std::uint32_t odds) { return below(odds) == 0; }

    link_plan choose_link();
    std::vector<operation> choose_operations(std::size_t from, bool with_fault);
    operation choose_operation(std::size_t from, ibv_wr_opcode opcode);
    ibv_wr_opcode choose_opcode();
    std::uint32_t choose_length();
    std::vector<extent> choose_pieces(std::uint32_t zone, std::uint32_t length, std::uint32_t most);
    void apply(std::size_t from, const operation& done);

    std::mt19937_64 _random;
    link_plan _link{};
    bool _needs_link = true;
    std::array<std::vector<std::byte>, 2> _memory{std::vector<std::byte>(arena_bytes),
                                                  std::vector<std::byte>(arena_bytes)};
};

} // namespace uhca::test::walk
