#include "verbs/walk_script.h"

#include "support/verbs.h"

#include <algorithm>
#include <cstring>

namespace uhca::test::walk {
namespace {

constexpr std::uint32_t word_bytes = sizeof(std::uint64_t);
// Each piece of a list lies in a stripe of its own, so that no two overlap.
constexpr std::uint32_t stripe_bytes = zone_bytes / max_pieces;
constexpr std::uint32_t max_spare_bytes = 64;

bool is_atomic(ibv_wr_opcode opcode) {
    return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

std::vector<std::byte> gather(std::span<const std::byte> memory,
                              const std::vector<extent>& pieces) {
    std::vector<std::byte> bytes;
    for (const extent& piece : pieces) {
        const auto part = memory.subspan(piece.offset, piece.length);
        bytes.insert(bytes.end(), part.begin(), part.end());
    }
    return bytes;
}

void scatter(std::span<std::byte> memory, const std::vector<extent>& pieces,
             std::span<const std::byte> bytes) {
    for (const extent& piece : pieces) {
        const std::size_t length = std::min<std::size_t>(piece.length, bytes.size());
        std::ranges::copy(bytes.first(length), memory.subspan(piece.offset).begin());
        bytes = bytes.subspan(length);
    }
}

std::uint64_t word_in(std::span<const std::byte> memory, std::uint32_t offset) {
    std::uint64_t word = 0;
    std::memcpy(&word, &memory[offset], sizeof(word));
    return word;
}

} // namespace

bool operation::is_send() const {
    return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
}

bool operation::has_immediate() const {
    return opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

bool operation::fetches() const {
    return opcode == IBV_WR_RDMA_READ || is_atomic(opcode);
}

round_plan script::next_round() {
    round_plan round;
    if (_needs_link || one_in(12)) {
        round.new_link = _link = choose_link();
    } else {
        round.reconnect = one_in(20);
    }
    // A fault breaks the link at a moment that the other direction could not predict, so that
    // direction stays idle.
    _needs_link = _link.type == IBV_QPT_RC && one_in(20);
    const std::size_t faulty_end = below(2);

    for (std::size_t end = 0; end < 2; ++end) {
        end_plan& plan = round.ends.at(end);
        plan.first = one_in(3) ? static_cast<chore>(1 + below(4)) : chore::none;
        plan.late_receives = _link.type == IBV_QPT_RC && one_in(3);
        plan.source_seed = _random();
        fill(std::span{_memory.at(end)}.subspan(source_zone, zone_bytes), plan.source_seed);
        if (!_needs_link || end == faulty_end) {
            plan.operations = choose_operations(end, _needs_link);
        }
    }
    return round;
}

link_plan script::choose_link() {
    constexpr std::array types{IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD};
    return {.type = types.at(below(types.size())),
            .mtu = static_cast<ibv_mtu>(IBV_MTU_256 + below(4)),
            .depth = 1 + below(32),
            .with_srq = one_in(3),
            .shared_cq = one_in(2),
            .signal_all = one_in(5)};
}

std::vector<operation> script::choose_operations(std::size_t from, bool with_fault) {
    const std::uint32_t count = one_in(3) ? _link.depth : 1 + below(_link.depth);
    const std::uint32_t fault_at = with_fault ? below(count) : count;
    std::vector<operation> operations;
    bool fetching = false;
    for (std::uint32_t place = 0; place < count; ++place) {
        // A signalled send comes last: its two completions tell both ends that all is done.
        const bool last = place + 1 == count;
        const ibv_wr_opcode usual = last ? IBV_WR_SEND : choose_opcode();
        operation next =
            choose_operation(from, place == fault_at ? IBV_WR_ATOMIC_FETCH_AND_ADD : usual);
        next.flags |= last || one_in(2) ? IBV_SEND_SIGNALED : 0;
        // Without a fence, a request may overtake an earlier read.
        if (fetching && next.opcode != IBV_WR_RDMA_READ) {
            next.flags |= IBV_SEND_FENCE;
        }
        fetching = next.fetches();
        if (place < fault_at) {
            apply(from, next);
        } else {
            next.status = place == fault_at ? IBV_WC_REM_ACCESS_ERR : IBV_WC_WR_FLUSH_ERR;
        }
        operations.push_back(std::move(next));
    }
    return operations;
}

ibv_wr_opcode script::choose_opcode() {
    // UD can do the first two of these, and UC the first four.
    constexpr std::array opcodes{IBV_WR_SEND,
                                 IBV_WR_SEND_WITH_IMM,
                                 IBV_WR_RDMA_WRITE,
                                 IBV_WR_RDMA_WRITE_WITH_IMM,
                                 IBV_WR_RDMA_READ,
                                 IBV_WR_ATOMIC_CMP_AND_SWP,
                                 IBV_WR_ATOMIC_FETCH_AND_ADD};
    const std::uint32_t unreliable = _link.type == IBV_QPT_UD ? 2 : 4;
    return opcodes.at(below(_link.type == IBV_QPT_RC ? std::uint32_t{opcodes.size()} : unreliable));
}

std::uint32_t script::choose_length() {
    const std::uint32_t longest = _link.type == IBV_QPT_UD ? 2048 : stripe_bytes - max_spare_bytes;
    const std::array bounds{4U, max_inline_bytes, 600U, longest};
    return below(bounds.at(below(bounds.size())) + 1);
}

operation script::choose_operation(std::size_t from, ibv_wr_opcode opcode) {
    const bool atomic = is_atomic(opcode);
    operation next{.opcode = opcode, .length = atomic ? word_bytes : choose_length()};
    next.pieces = choose_pieces(next.fetches() ? result_zone : source_zone, next.length,
                                atomic ? 1 : max_pieces);
    next.remote_offset = target_zone + below(zone_bytes - next.length + 1);
    next.immediate = static_cast<std::uint32_t>(_random());
    if (next.is_send()) {
        next.receive_pieces = choose_pieces(
            target_zone, next.length + (one_in(2) ? below(max_spare_bytes) : 0), max_pieces);
    }
    if (!next.fetches() && next.length <= max_inline_bytes && one_in(2)) {
        next.flags |= IBV_SEND_INLINE;
    }
    if (atomic) {
        next.remote_offset -= next.remote_offset % word_bytes;
        next.compare_add =
            one_in(2) ? word_in(_memory.at(1 - from), next.remote_offset) : _random();
        next.swap = _random();
    }
    return next;
}

std::vector<extent> script::choose_pieces(std::uint32_t zone, std::uint32_t length,
                                          std::uint32_t most) {
    std::vector<extent> pieces;
    std::uint32_t stripe = below(max_pieces);
    for (std::uint32_t left = 1 + below(most); length != 0; --left) {
        const std::uint32_t part = left == 1 ? length : 1 + below(length);
        pieces.push_back({zone + stripe * stripe_bytes + below(stripe_bytes - part + 1), part});
        stripe = (stripe + max_pieces - 1) % max_pieces;
        length -= part;
    }
    return pieces;
}

void script::apply(std::size_t from, const operation& done) {
    const std::span<std::byte> ours = _memory.at(from);
    const std::span<std::byte> theirs = _memory.at(1 - from);
    const std::vector<extent> remote{{done.remote_offset, done.length}};
    if (!done.fetches()) {
        scatter(theirs, done.is_send() ? done.receive_pieces : remote, gather(ours, done.pieces));
        return;
    }
    scatter(ours, done.pieces, gather(theirs, remote));
    if (is_atomic(done.opcode)) {
        std::uint64_t word = word_in(theirs, done.remote_offset);
        if (done.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
            word += done.compare_add;
        } else if (word == done.compare_add) {
            word = done.swap;
        }
        scatter(theirs, remote, std::as_bytes(std::span{&word, 1}));
    }
}

} // namespace uhca::test::walk
