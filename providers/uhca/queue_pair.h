// A queue pair.
#pragma once

#include "context.h"
#include "device_buffer.h"
#include "refusal.h"
#include "send_progress.h"
#include "work_queue.h"

namespace uhca::provider {

struct shared_receive_queue;

// ibv_qp_ex begins with an ibv_qp, so every QP is both.
struct queue_pair : abi::queue_pair {
    queue_pair(protection_domain& owner, const hw::qp_shape& shape,
               ibv_qp_init_attr_ex& attributes);

    [[nodiscard]] static queue_pair& of(ibv_qp_ex* qp) { return *static_cast<queue_pair*>(qp); }
    [[nodiscard]] static queue_pair& of(ibv_qp* qp) { return of(reinterpret_cast<ibv_qp_ex*>(qp)); }

    [[nodiscard]] std::uint32_t number() const { return qp_base.qp_num; }
    [[nodiscard]] ibv_qp_cap capabilities() const;

    void modify(ibv_qp_attr& attributes, int mask);
    void discard_completions() const;

    // Asks the device for what it can change by itself: the state, on an error, and the port, on a
    // path migration.
    void refresh();

    const use_of<protection_domain> domain;
    const device_buffer buffer;

    const device_link& link;
    shared_receive_queue* const srq;
    const std::uint32_t operations; // bit n allows ibv_wr_opcode n
    const bool datagrams;
    std::atomic<std::uint8_t> port{0};
    std::uint32_t max_inline = 0;
    const record sq_record;
    const record rq_record;
    work_queue sq;
    work_queue rq;
    send_progress progress{}; // between ibv_wr_start and ibv_wr_complete

private:
    void link_rings() const;
    void restart();
    void enter(ibv_qp_state state);
};

// Fills in the ibv_wr_ calls. It is with the rest of sending.
void add_extended_send(queue_pair& qp);

} // namespace uhca::provider
