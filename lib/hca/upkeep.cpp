#include "hca/upkeep.h"

#include "hca/receive_queue.h"
#include "hca/send_queue.h"

namespace uhca::hca {
namespace {

bool release_if_held(claim& held, process_id dead) {
    const bool was_held = held.held_by(dead);
    if (was_held) {
        held.release();
    }
    return was_held;
}

} // namespace

next_visit resume_sends(device& dev, host& on, qp& pair, bool hurry) {
    send_queue& sq = pair.sq;
    // An owner that keeps trying needs no help, and would only be held up by it.
    const std::uint32_t stalls = sq.eager_stalls.get();
    if (std::exchange(sq.eager_stalls_seen, stalls) != stalls && !hurry) {
        return tick;
    }
    const held_claim held{sq.holder, dev.self};
    if (!held) {
        return tick;
    }
    if (sq.wait == send_wait::timed && clock::now() >= sq.deadline) {
        sq.wait = send_wait::none;
    }
    sq.watched = true;
    run_sends(dev, on, pair);
    switch (sq.wait) {
    case send_wait::timed:
        return sq.deadline - clock::now();
    case send_wait::eager:
        return sq.period;
    default:
        sq.watched = false;
        return std::nullopt;
    }
}

bool recover(device& dev, host& on, cq& queue, process_id dead) {
    const bool was_placing = queue.ring.get() != ring_id::none &&
                             release_if_held(dev.state.ring(queue.ring.get()).placing, dead);
    if (queue.holder.held_by(dead)) {
        finish_interrupted_completion(dev, on, queue);
    }
    return release_if_held(queue.holder, dead) || was_placing;
}

bool recover(device& dev, host& on, srq& shared, process_id dead) {
    if (shared.rq.holder.held_by(dead) && shared.rq.consumed != shared.consumed_when_armed) {
        check_limit(dev, on, shared);
    }
    return release_if_held(shared.rq.holder, dead);
}

bool recover(device& /*dev*/, host& /*on*/, qp& pair, process_id dead) {
    const bool was_sending = release_if_held(pair.sq.holder, dead);
    return release_if_held(pair.rq.holder, dead) || was_sending;
}

void release_atomic_words(host& on, process_id dead) {
    for (claim& word : on.atomic_words) {
        release_if_held(word, dead);
    }
}

} // namespace uhca::hca
