// Reading completions and asking for events. One decoder serves ibv_poll_cq, the extended poll and
// uhcadv_poll_cq.
#include "completion_queue.h"
#include "hw/statuses.h"
#include "queue_pair.h"
#include "shared_receive_queue.h"

namespace uhca::provider {

namespace {

using hw::cqe;

void describe_send(const cqe& entry, ibv_wc& completion) {
    switch (hw::opcode{entry.opcode}) {
    case hw::opcode::send_immediate:
        completion.wc_flags = IBV_WC_WITH_IMM;
        [[fallthrough]];
    case hw::opcode::send:
    case hw::opcode::nop:
        completion.opcode = IBV_WC_SEND;
        break;
    case hw::opcode::rdma_write_immediate:
        completion.wc_flags = IBV_WC_WITH_IMM;
        [[fallthrough]];
    case hw::opcode::rdma_write:
        completion.opcode = IBV_WC_RDMA_WRITE;
        break;
    case hw::opcode::rdma_read:
        completion.opcode = IBV_WC_RDMA_READ;
        break;
    case hw::opcode::compare_swap:
        completion.opcode = IBV_WC_COMP_SWAP;
        break;
    case hw::opcode::fetch_add:
        completion.opcode = IBV_WC_FETCH_ADD;
        break;
    case hw::opcode::bind_window:
        completion.opcode = IBV_WC_BIND_MW;
        break;
    }
}

// pkey_index stays 0: a CQE has it only on QP1, which programs cannot create.
void describe_receive(const cqe& entry, ibv_wc& completion) {
    const std::uint32_t source = entry.source.value();
    completion.opcode = IBV_WC_RECV;
    completion.src_qp = cqe::source_qpn.of(entry.remote_qpn.value());
    completion.slid = static_cast<std::uint16_t>(cqe::source_lid.of(source));
    completion.sl = static_cast<std::uint8_t>(cqe::service_level.of(source));
    completion.dlid_path_bits = static_cast<std::uint8_t>(cqe::path_bits.of(source));
    completion.wc_flags = cqe::has_grh.of(source) ? IBV_WC_GRH : 0;

    switch (cqe::receive_kind.of(entry.opcode)) {
    case hw::last_packet::write_last_immediate:
    case hw::last_packet::write_only_immediate:
        completion.opcode = IBV_WC_RECV_RDMA_WITH_IMM;
        [[fallthrough]];
    case hw::last_packet::send_last_immediate:
    case hw::last_packet::send_only_immediate:
        completion.wc_flags |= IBV_WC_WITH_IMM;
        completion.imm_data = entry.immediate.stored();
        break;
    case hw::last_packet::send_last:
    case hw::last_packet::send_only:
        break;
    }
}

// One of Tavor's error CQEs stands for a run of WQEs. If the run goes on after this WQE, makes the
// CQE say that the next one is flushed, and returns true.
bool pass_to_next_wqe(cqe& entry, const hw::next_segment& wqe) {
    using next = hw::next_segment;
    const std::uint32_t size = wqe.link_size.load(std::memory_order_acquire);
    const std::uint32_t doorbells = cqe::doorbell_count.of(entry.immediate.value());
    const std::uint32_t used = next::own_doorbell.of(size) ? 1 : 0;
    if (next::next_units.of(size) == 0 || doorbells < used) {
        return false;
    }
    entry.wqe = hw::be32{(wqe.link_address.load() & next::address_mask) |
                         cqe::wqe_units(next::next_units.of(size))};
    entry.immediate =
        hw::be32{cqe::error(hw::syndrome::flushed) | cqe::doorbell_count(doorbells - used)};
    return true;
}

// Frees the request's slot for reuse, so the WQE must not be read afterwards. Returns its wr_id.
std::uint64_t retire(queue_pair& qp, bool send, std::uint32_t wqe_address) {
    if (!send && qp.srq != nullptr) {
        return qp.srq->retire(wqe_address);
    }
    work_queue& queue = send ? qp.sq : qp.rq;
    return queue.retire(queue.ring.slot_at(wqe_address));
}

// Returns whether the CQE is used up.
template <hw::chip Chip>
[[gnu::noinline]] bool describe_error(cqe& entry, queue_pair& qp, ibv_wc& completion) {
    const bool send = is_send(entry);
    const std::uint32_t wqe_address = entry.wqe.value();
    completion.status = hw::status_of(cqe::error.of(entry.immediate.value())).status;
    completion.vendor_err = cqe::vendor_error.of(entry.immediate.value());
    completion.opcode = send ? IBV_WC_SEND : IBV_WC_RECV;

    bool run_goes_on = false;
    if (Chip == hw::chip::tavor && (send || qp.srq == nullptr)) {
        const wqe_ring& ring = (send ? qp.sq : qp.rq).ring;
        run_goes_on = pass_to_next_wqe(entry, ring.at(ring.slot_at(wqe_address)));
    }
    completion.wr_id = retire(qp, send, wqe_address);
    return !run_goes_on;
}

// Reads the next completion, under the CQ's lock. Returns its QP, or null if there is none yet.
template <hw::chip Chip>
const queue_pair* read_next(completion_queue& cq, ibv_wc& completion) {
    const device_context& device = cq.device;
    for (;;) {
        cqe& entry = cq.at(cq.consumed);
        const std::uint8_t owner = owner_of(entry);
        if (!is_written(owner)) {
            // The CQE's line and the payload's then travel at the same time.
            if (cq.next_payload != nullptr) {
                __builtin_prefetch(cq.next_payload);
            }
            return nullptr;
        }
        device.link.order_loads();
        if (!device.link.payload_in_place(entry, owner, cq.number, cq.next_payload)) [[unlikely]] {
            return nullptr;
        }

        // A CQE that names no QP of ours has no request to report, and must not hide the others.
        const std::uint32_t qpn = entry.local_qpn.value();
        queue_pair* const qp = device.qps.at(qpn);
        const bool known = qp != nullptr && qp->number() == qpn;
        if (known) [[likely]] {
            completion = {.qp_num = qpn};
            if (is_error(entry)) [[unlikely]] {
                if (!describe_error<Chip>(entry, *qp, completion)) {
                    return qp;
                }
            } else if (is_send(entry)) {
                completion.byte_len = entry.byte_count.value();
                describe_send(entry, completion);
                completion.wr_id = retire(*qp, true, entry.wqe.value());
            } else {
                completion.byte_len = entry.byte_count.value();
                describe_receive(entry, completion);
                completion.wr_id = retire(*qp, false, entry.wqe.value());
            }
        }
        return_to_device(entry);
        ++cq.consumed;
        if (known) [[likely]] {
            return qp;
        }
    }
}

template <hw::chip Chip>
bool read_into(completion_queue& cq, ibv_wc& completion) {
    return read_next<Chip>(cq, completion) != nullptr;
}

template <hw::chip Chip>
bool read_into(completion_queue& cq, uhcadv_wc& completion) {
    const queue_pair* const qp = read_next<Chip>(cq, completion.wc);
    if (qp != nullptr) {
        completion.port_num = qp->port.load(std::memory_order_relaxed);
    }
    return qp != nullptr;
}

// The whole of most polls. Where another thread could be resizing the ring, it needs the lock.
[[gnu::always_inline]] inline bool is_plainly_empty(const completion_queue& cq) {
    return cq.lock.needless() && cq.next_payload == nullptr &&
           !is_written(owner_of(cq.at(cq.consumed))) && !cq.device.link.stalled() &&
           !cq.device.link.is_gone();
}

void begin_reading(completion_queue& cq) {
    if (cq.device.link.stalled()) [[unlikely]] {
        cq.device.link.retry();
    }
    cq.lock.lock();
}

template <hw::chip Chip>
void end_reading(completion_queue& cq) {
    cq.publish_consumed<Chip>();
    cq.lock.unlock();
}

template <hw::chip Chip, typename Completion>
[[gnu::noinline, gnu::flatten]] int read_up_to(completion_queue& cq, int count,
                                               Completion* completions) {
    if (count < 0 || (completions == nullptr && count > 0)) [[unlikely]] {
        return -EINVAL;
    }
    begin_reading(cq);
    int done = 0;
    while (done < count && read_into<Chip>(cq, completions[done])) {
        ++done;
    }
    end_reading<Chip>(cq);
    if (done != 0) {
        return done;
    }
    cq.device.link.after_empty_poll();
    return cq.device.link.is_gone() ? -EIO : 0;
}

template <hw::chip Chip, typename Completion>
int poll(completion_queue& cq, int count, Completion* completions) {
    return is_plainly_empty(cq) && count >= 0 ? 0 : read_up_to<Chip>(cq, count, completions);
}

template <hw::chip Chip>
int poll_cq(ibv_cq* cq, int count, ibv_wc* completions) {
    return poll<Chip>(completion_queue::of(cq), count, completions);
}

template <hw::chip Chip>
[[gnu::noinline, gnu::flatten]] int next_poll(ibv_cq_ex* verbs) {
    completion_queue& cq = completion_queue::of(verbs);
    if (!read_into<Chip>(cq, cq.current)) {
        return ENOENT;
    }
    cq.wr_id = cq.current.wc.wr_id;
    cq.status = cq.current.wc.status;
    return 0;
}

template <hw::chip Chip>
int start_poll(ibv_cq_ex* verbs, ibv_poll_cq_attr* attributes) {
    completion_queue& cq = completion_queue::of(verbs);
    if (attributes != nullptr && attributes->comp_mask != 0) [[unlikely]] {
        return EINVAL;
    }
    if (is_plainly_empty(cq)) {
        return ENOENT;
    }
    begin_reading(cq);
    const int error = next_poll<Chip>(verbs);
    if (error == 0) {
        return 0;
    }
    end_reading<Chip>(cq);
    cq.device.link.after_empty_poll();
    return cq.device.link.is_gone() ? EIO : error;
}

template <hw::chip Chip>
void install_iteration(ibv_cq_ex& cq) {
    cq.start_poll = start_poll<Chip>;
    cq.next_poll = next_poll<Chip>;
    cq.end_poll = [](ibv_cq_ex* verbs) { end_reading<Chip>(completion_queue::of(verbs)); };
}

template <auto Member, typename Result>
Result read_member(ibv_cq_ex* cq) {
    return completion_queue::of(cq).current.wc.*Member;
}

// For the fields that no CQ of ours can be created with.
template <typename Result, typename... Outputs>
Result read_nothing(ibv_cq_ex* /*cq*/, Outputs... /*untouched*/) {
    return Result();
}

int arm_tavor(ibv_cq* verbs, int solicited_only) {
    const completion_queue& cq = completion_queue::of(verbs);
    const auto command =
        solicited_only != 0 ? hw::tavor_cq_command::arm_solicited : hw::tavor_cq_command::arm_any;
    cq.device.link.ring(hw::uar_register::cq,
                        {hw::cq_doorbell::tavor_command(command) | hw::cq_doorbell::cqn(cq.number),
                         hw::cq_doorbell::tavor_arm_parameter});
    return 0;
}

// Under the lock, so that an older request can never overwrite a newer one.
int arm_arbel(ibv_cq* verbs, int solicited_only) {
    namespace bell = hw::cq_doorbell;
    completion_queue& cq = completion_queue::of(verbs);
    const auto command =
        solicited_only != 0 ? hw::arbel_cq_command::arm_solicited : hw::arbel_cq_command::arm_any;
    const std::scoped_lock guard{cq.arm_lock};
    const std::uint32_t sequence = cq.arm_sequence.load(std::memory_order_relaxed);
    const std::uint32_t consumed = cq.published.load(std::memory_order_relaxed);
    store_pair(cq.arm_record.words(), consumed,
               cq.arm_record.identity(cq.number) | hw::doorbell_record::arm_sequence(sequence) |
                   hw::doorbell_record::arm_command(command));
    cq.device.link.ring(
        hw::uar_register::cq,
        {bell::arbel_sequence(sequence) | bell::arbel_command(command) | bell::cqn(cq.number),
         consumed});
    return 0;
}

} // namespace

void add_extended_poll(completion_queue& cq) {
    if (cq.device.mode == hw::chip::arbel) {
        install_iteration<hw::chip::arbel>(cq);
    } else {
        install_iteration<hw::chip::tavor>(cq);
    }
    cq.read_opcode = read_member<&ibv_wc::opcode>;
    cq.read_vendor_err = read_member<&ibv_wc::vendor_err>;
    cq.read_byte_len = read_member<&ibv_wc::byte_len>;
    cq.read_imm_data = read_member<&ibv_wc::imm_data>;
    cq.read_qp_num = read_member<&ibv_wc::qp_num>;
    cq.read_src_qp = read_member<&ibv_wc::src_qp>;
    cq.read_wc_flags = read_member<&ibv_wc::wc_flags>;
    cq.read_slid = read_member<&ibv_wc::slid>;
    cq.read_sl = read_member<&ibv_wc::sl>;
    cq.read_dlid_path_bits = read_member<&ibv_wc::dlid_path_bits>;
    cq.read_completion_ts = read_nothing;
    cq.read_completion_wallclock_ns = read_nothing;
    cq.read_cvlan = read_nothing;
    cq.read_flow_tag = read_nothing;
    cq.read_tm_info = read_nothing;
}

int poll_with_ports(completion_queue& cq, int count, uhcadv_wc* completions) {
    return cq.device.mode == hw::chip::arbel ? poll<hw::chip::arbel>(cq, count, completions)
                                             : poll<hw::chip::tavor>(cq, count, completions);
}

void add_poll_verbs(abi::context_ops& ops, hw::chip mode) {
    if (mode == hw::chip::arbel) {
        ops.poll_cq = poll_cq<hw::chip::arbel>;
        ops.req_notify_cq = arm_arbel;
        ops.cq_event = [](ibv_cq* cq) { ++completion_queue::of(cq).arm_sequence; };
    } else {
        ops.poll_cq = poll_cq<hw::chip::tavor>;
        ops.req_notify_cq = arm_tavor;
    }
}

} // namespace uhca::provider
