#include "hca/send_queue.h"

#include "hca/completion.h"
#include "hca/delivery.h"

#include "hca/train.h"
#include "hca/waiting.h"

namespace uhca::hca {
namespace {

using hw::next_segment;
using hw::syndrome;

struct link {
    std::uint32_t
        address; // a doorbell's first word has the address and the opcode in the same bits
    std::uint32_t size;

    [[nodiscard]] std::uint32_t units() const { return next_segment::next_units.of(size); }
    [[nodiscard]] bool continues_batch() const {
        return units() != 0 && !next_segment::own_doorbell.of(size);
    }
};

const next_segment& wqe_at(const requester_bearings& from, std::uint32_t offset) {
    return *reinterpret_cast<const next_segment*>(from.wqes + offset);
}

link link_of(const requester_bearings& from, std::uint32_t offset) {
    const next_segment& wqe = wqe_at(from, offset);
    const std::uint32_t size = wqe.link_size.load(std::memory_order_acquire);
    return {wqe.link_address.load(), size};
}

bool is_slot(const send_queue& sq, std::uint32_t offset) {
    return offset - sq.shape.offset < sq.shape.depth * sq.shape.stride &&
           (offset & (sq.shape.stride - 1)) == 0;
}

[[gnu::noinline, gnu::cold]] void lose_track(device& dev, host& on, qp& pair) {
    pair.sq.has_head = false;
    pair.sq.announced = 0;
    say_why(dev, fate::failed, only(on, pair),
            "the QP enters ERR: a doorbell or a WQE's link leads outside its send queue");
    raise(dev, on, pair, qp_event::fatal);
}

[[gnu::noinline, gnu::cold]] attempt reject_size(device& dev, const host& on, const qp& pair) {
    say_why(dev, fate::failed, only(on, pair),
            "a WQE is malformed: its size is 0, or more than the {} of its slot",
            fact::bytes(pair.sq.shape.stride));
    return {malformed, 0};
}

// `position` counts the WQEs before it.
[[gnu::always_inline]] inline wqe_descriptor describe(const send_queue& sq, bool is_arbel,
                                                      std::uint32_t position, link next) {
    const std::uint32_t offset =
        is_arbel ? sq.shape.offset + ((position & (sq.shape.depth - 1)) * sq.shape.stride)
                 : next.address & next_segment::address_mask;
    // A size that overruns the slot becomes one that no request can have.
    const std::uint32_t units = next.units() * hw::wqe_unit <= sq.shape.stride ? next.units() : 0;
    return {offset, next_segment::next_opcode.of(next.address), static_cast<std::uint8_t>(units)};
}

[[gnu::always_inline]] inline void set_head(device& dev, host& on, qp& pair, bool is_arbel,
                                            link next) {
    send_queue& sq = pair.sq;
    const wqe_descriptor head = describe(sq, is_arbel, sq.retired, next);
    sq.head = head;
    sq.has_head = true;
    if (sq.announced > sq.shape.depth || !(is_arbel || is_slot(sq, head.offset))) [[unlikely]] {
        lose_track(dev, on, pair);
    }
}

// On Tavor an error CQE stands for the rest of its doorbell's chain as well.
[[gnu::noinline]] link skip_chain(send_queue& sq, const requester_bearings& from, link next) {
    for (std::uint32_t left = sq.shape.depth; next.continues_batch(); --left, ++sq.retired) {
        const std::uint32_t offset = next.address & next_segment::address_mask;
        if (left == 0 || !is_slot(sq, offset)) {
            return {};
        }
        next = link_of(from, offset);
    }
    return next;
}

// Moves on to what follows the head, if that has been announced.
[[gnu::always_inline]] inline void advance(device& dev, host& on, qp& pair,
                                           const requester_bearings& from, bool has_failed) {
    send_queue& sq = pair.sq;
    ++sq.retired;
    if (from.chip == hw::chip::arbel) [[likely]] {
        if (--sq.announced == 0) {
            sq.has_head = false;
        } else {
            set_head(dev, on, pair, true, link_of(from, sq.head.offset));
        }
        return;
    }
    sq.has_head = false;
    link next = link_of(from, sq.head.offset);
    if (has_failed) [[unlikely]] {
        next = skip_chain(sq, from, next);
    }
    if (!next.continues_batch()) {
        if (sq.announced == 0) {
            return;
        }
        --sq.announced;
    }
    set_head(dev, on, pair, false, next);
}

// False if the CQ is in other hands.
[[gnu::noinline, gnu::flatten, gnu::hot]] bool
report(device& dev, host& on, qp& pair, requester_bearings& from, attempt made) noexcept {
    cq_writer writer{dev, from.completions};
    if (!writer) [[unlikely]] {
        return false;
    }
    const wqe_descriptor head = pair.sq.head;
    const std::uint32_t wqe =
        head.offset | hw::cqe::wqe_units(from.chip == hw::chip::tavor ? head.units : 0);
    const bool has_failed = made.result != outcome::done;
    advance(dev, on, pair, from,
            has_failed); // first: once the CQE is out, software may reuse the slot
    if (has_failed) [[unlikely]] {
        writer.describe_error(pair, true, static_cast<syndrome>(made.result), wqe);
    } else {
        hw::cqe& written = writer.entry();
        written.local_qpn = pair.context.local_qpn;
        written.byte_count = hw::be32{made.length};
        written.wqe = hw::be32{wqe};
        written.opcode = static_cast<std::uint8_t>(head.opcode);
        written.side = hw::cqe::send_side;
    }
    writer.commit_send(has_failed);
    return true;
}

bool is_signalled(const send_queue& sq, const requester_bearings& from) {
    return from.signals_all ||
           next_segment::signalled.of(wqe_at(from, sq.head.offset).flags.load());
}

// False if the CQ is in other hands.
[[gnu::always_inline]] inline bool retire(device& dev, host& on, qp& pair, requester_bearings& from,
                                          attempt made) {
    if (made.result != outcome::done || is_signalled(pair.sq, from)) {
        return report(dev, on, pair, from, made);
    }
    advance(dev, on, pair, from, false);
    return true;
}

// Once for each request that has gone through.
void count_carried(send_queue& sq, std::uint32_t length) {
    sq.head_start += card_time_for(length);
}

// Retires the unsignalled sends that a train can carry. If it has also carried the head that is
// left, returns its length, and otherwise 0.
template <bool IsDatagram>
[[gnu::noinline, gnu::flatten, gnu::hot]] std::uint32_t send_train(device& dev, host& on, qp& pair,
                                                                   bearings& known) noexcept {
    std::uint32_t unreported = 0;
    run_train<IsDatagram>(dev, pair, known, [&](std::uint32_t length) {
        count_carried(pair.sq, length);
        known.way.sent->add_message(words_for(length));
        if (is_signalled(pair.sq, known.from)) {
            unreported = length;
            return false;
        }
        advance(dev, on, pair, known.from, false);
        return pair.sq.has_head && may_join_train(pair.sq);
    });
    return unreported;
}

// False if the head still needs seeing to: it is then either untouched, or carried as `made` says.
[[gnu::always_inline]] inline bool retires_by_train(device& dev, host& on, qp& pair,
                                                    bearings& known, std::optional<attempt>& made) {
    const std::uint16_t retired = pair.sq.retired;
    const std::uint32_t length = known.from.service == hw::transport::ud
                                     ? send_train<true>(dev, on, pair, known)
                                     : send_train<false>(dev, on, pair, known);
    if (length != 0) {
        made = {outcome::done, length};
    }
    return length == 0 && pair.sq.retired != retired;
}

[[gnu::always_inline]] inline attempt try_head(device& dev, host& on, qp& pair, bearings& known) {
    if (pair.sq.head.units == 0) [[unlikely]] {
        return reject_size(dev, on, pair);
    }
    const attempt made = carry_head(dev, on, pair, known);
    if (made.result == outcome::done) [[likely]] {
        count_carried(pair.sq, made.length);
        if (known.way.longest_in_train == 0) {
            allow_trains(known);
        }
    }
    return made;
}

// For a WQE that does not go through at once. `first` is how it has just fared, if it has been
// tried. False if it has to wait.
[[gnu::noinline]] bool see_through(device& dev, host& on, qp& pair, bearings& known,
                                   std::optional<attempt> first) {
    if (pair.sq.runner.get() != queue_runner::direct) {
        return false;
    }
    waiting_head head{dev, on, pair, known.way};
    if (first) {
        head.take_note(*first);
    } else {
        head.take_up();
    }
    while (head.wants_attempt()) {
        head.take_note(try_head(dev, on, pair, known));
    }
    const std::optional<attempt> result = head.result();
    if (!result) {
        return false;
    }
    if (!retire(dev, on, pair, known.from, *result)) {
        head.wait_for_others();
        return false;
    }
    head.end();
    return true;
}

} // namespace

std::optional<queued_wqe> follower_of(const send_queue& sq, const requester_bearings& from,
                                      wqe_descriptor last, known_wqes known) {
    const bool is_arbel = from.chip == hw::chip::arbel;
    const link next = link_of(from, last.offset);
    const queued_wqe found{describe(sq, is_arbel, sq.retired + known.all, next),
                           next_segment::next_fenced.of(next.size),
                           is_arbel || !next.continues_batch()};
    const std::uint32_t counted = known.counted + (is_arbel ? 1 : 0); // Arbel counts the head too
    if (known.all >= sq.shape.depth || (found.is_counted && counted >= sq.announced) ||
        !is_slot(sq, found.descriptor.offset)) {
        return std::nullopt;
    }
    return found;
}

bool retire_head(device& dev, host& on, qp& pair, requester_bearings& from, std::uint32_t length) {
    return retire(dev, on, pair, from, {outcome::done, length});
}

void announce_sends(device& dev, host& on, qp& pair, hw::doorbell bell) {
    send_queue& sq = pair.sq;
    const bool is_arbel = on.chip == hw::chip::arbel;
    const std::uint32_t count = is_arbel ? hw::send_doorbell::arbel_count.of(bell.word0) : 1;
    // With WQEs waiting, the link of the one before it describes this doorbell's first.
    if (sq.has_head) {
        sq.announced += count;
    } else if (count != 0) {
        sq.announced = is_arbel ? count : 0;
        set_head(dev, on, pair, is_arbel, {bell.word0, bell.word1});
    }
}

[[gnu::hot]] void run_sends(device& dev, host& on, qp& pair, bearings& known) {
    send_queue& sq = pair.sq;
    if (sq.has_head && known.from.generation != dev.state.generation.observe() &&
        !take_bearings(dev, on, pair, known.from)) [[unlikely]] {
        waiting_head{dev, on, pair, known.way}.wait_for_others();
        return;
    }
    while (sq.has_head) {
        std::optional<attempt> made;
        if (sq.progress.is_untouched() && pair.state() == hw::qp_state::rts) [[likely]] {
            if (may_lead_train(sq, known) && retires_by_train(dev, on, pair, known, made)) {
                continue;
            }
            if (!made) {
                made = try_head(dev, on, pair, known);
            }
            if (made->result == outcome::done && retire(dev, on, pair, known.from, *made))
                [[likely]] {
                continue;
            }
        }
        if (!see_through(dev, on, pair, known, made)) {
            return;
        }
    }
}

} // namespace uhca::hca
