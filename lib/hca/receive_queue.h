// Consuming the WQEs of an RQ or an SRQ.
#pragma once

#include "hca/completion.h"
#include "hca/qp_errors.h"
#include "hw/doorbell.h"

namespace uhca::hca {

// The receive that a QP would use next. The caller holds the QP's rq.holder.
class next_receive {
public:
    next_receive(device& dev, host& on, qp& pair);

    // done, busy or no_receive. The other calls need `done`.
    [[nodiscard]] outcome status() const { return _status; }

    // Lists where `length` bytes go, after passing over the first `skip` bytes of the buffer.
    [[nodiscard]] outcome scatter(std::uint32_t skip, std::uint32_t length, memory::span_list& to);

    [[nodiscard]] cq& completion_queue() const {
        return _host.cq_at(_qp.context.receive_cqn.load());
    }
    // The value for cqe::wqe.
    [[nodiscard]] std::uint32_t wqe_word() const;

    // Consumes the receive, reporting it through `writer`.
    void complete(cq_writer& writer, const hw::cqe& entry, bool solicited, std::uint32_t next_psn,
                  std::optional<std::uint32_t> ring_tail = {});
    // Consumes the receive with an error, and fails the QP. False if its CQ is in other hands.
    [[nodiscard]] bool fail(hw::syndrome why);

private:
    [[nodiscard]] std::uint32_t listed_sges() const;
    [[nodiscard]] receive_step step(std::uint32_t next_psn) const;
    void after_consuming();

    device& _dev;
    host& _host;
    qp& _qp;
    srq* _srq = nullptr;
    receive_queue* _queue;
    const hw::next_segment* _wqe = nullptr;
    held_claim _srq_held;
    outcome _status = outcome::busy;
};

[[gnu::always_inline]] inline void take_step(host& on, const receive_step& step) {
    if (step.qp_index == 0) {
        return;
    }
    qp& pair = on.qp_at(step.qp_index);
    receive_queue& queue = step.srq_index != 0 ? on.srq_at(step.srq_index).rq : pair.rq;
    queue.head = step.head;
    queue.consumed = step.consumed;
    pair.expected_psn = step.expected_psn;
    if (step.fails_qp) [[unlikely]] {
        set_state(pair, hw::qp_state::error);
    }
}

// Rereads how many WQEs are posted and not consumed. Empty if the record cannot be mapped.
[[nodiscard]] std::optional<std::uint32_t> count_waiting(device& dev, host& on,
                                                         receive_queue& queue);

// The caller holds the SRQ.
void check_limit(device& dev, host& on, srq& shared);

// Flushes the RQ of a QP that is in the error state. False if that has to be tried again.
[[nodiscard]] bool flush_receives(device& dev, host& on, qp& pair);

// Takes a Tavor receive doorbell. Only an RQ's WQEs have a size.
void announce_receives(device& dev, receive_queue& queue, hw::doorbell bell, bool sized);

} // namespace uhca::hca
