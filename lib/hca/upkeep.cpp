#include "hca/upkeep.h"

#include "hca/receive_queue.h"
#include "hca/send_queue.h"
#include "hca/waiting.h"

namespace uhca::hca {

next_visit resume_sends(device& dev, host& on, qp& pair, bool hurry) {
    send_queue& sq = pair.sq;
    // An owner that keeps trying needs no help, and would only be held up by it.
    const std::uint32_t stalls = sq.eager_stalls.get();
    if (std::exchange(sq.eager_stalls_seen, stalls) != stalls && !hurry) {
        return tick;
    }
    const held_claim held{sq.holder};
    if (!held) {
        return tick;
    }
    if (sq.progress.wait == send_wait::timed && clock::now() >= sq.deadline) {
        sq.progress.wait = send_wait::none;
    }
    sq.watched = true;
    bearings known{};
    run_sends(dev, on, pair, known);
    switch (sq.progress.wait) {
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
    if (queue.holder.was_entered_by(dead)) {
        finish_interrupted_completion(dev, on, queue);
    }
    return queue.holder.take_from(dead);
}

bool recover(device& dev, host& on, srq& shared, process_id dead) {
    if (shared.holder.was_entered_by(dead) && shared.rq.consumed != shared.consumed_when_armed) {
        check_limit(dev, on, shared);
    }
    return shared.holder.take_from(dead);
}

bool recover(device& /*dev*/, host& /*on*/, qp& pair, process_id dead) {
    const bool was_sending = pair.sq.holder.take_from(dead);
    return pair.responder.take_from(dead) || was_sending;
}

void release_atomic_words(host& on, process_id dead) {
    for (memory::claim& word : on.atomic_words) {
        word.take_from(dead);
    }
}

} // namespace uhca::hca
