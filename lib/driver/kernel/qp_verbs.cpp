#include "driver/kernel/migration.h"
#include "driver/kernel/traffic.h"
#include "driver/kernel/verbs.h"
#include "hca/receive_queue.h"
#include "hca/ring.h"
#include "hca/waiting.h"

#include <rdma/mthca-abi.h>

namespace uhca::driver {
namespace {

using hw::qp_context;
using hw::qp_state;

hw::transport service_of(std::uint8_t type) {
    switch (type) {
    case IBV_QPT_RC:
        return hw::transport::rc;
    case IBV_QPT_UC:
        return hw::transport::uc;
    case IBV_QPT_UD:
        return hw::transport::ud;
    default:
        os::fail(EOPNOTSUPP);
    }
}

hw::qp_shape checked_shape(hw::chip chip, const hw::qp_request& request) {
    const hw::chip_limits limits = hw::limits_of(chip);
    require(std::max(request.send_depth, request.receive_depth) <= limits.queue_depth &&
            std::max(request.send_sges, request.receive_sges) <= limits.sges &&
            request.inline_bytes <= limits.descriptor_bytes);
    const hw::qp_shape shape = hw::shape_of(chip, request);
    require(shape.fits);
    return shape;
}

// Both halves of a QP, so that nothing is sent or received meanwhile.
struct whole_qp {
    explicit whole_qp(hca::qp& pair)
        : sends(demand(pair.sq.holder)), receives(demand(pair.responder)) {}

    hca::held_claim sends;
    hca::held_claim receives;
};

// The live counters are stored back, as a card does before it answers a query.
qp_attributes attributes_of(const qp_object& qp) {
    const hca::qp& pair = qp.pair;
    qp_context context = pair.context;
    context.next_send_psn = hw::be32{pair.sq.psn};
    context.next_receive =
        hw::be32{qp_context::psn.with(context.next_receive.value(), pair.expected_psn)};
    if (qp.setup.chip == hw::chip::arbel) {
        context.counters = hw::be32{qp_context::rq_counter(pair.rq.consumed) |
                                    qp_context::sq_counter(pair.sq.retired)};
    }
    return {context, qp.rights};
}

void load(qp_object& qp, const qp_attributes& next) {
    hca::qp& pair = qp.pair;
    qp.rights = next.rights;
    pair.context = next.context;
    pair.sq.psn = qp_context::psn.of(next.context.next_send_psn.value());
    pair.expected_psn = qp_context::psn.of(next.context.next_receive.value());
}

void reset_queues(qp_object& qp) {
    hca::send_queue& sq = qp.pair.sq;
    sq.has_head = false;
    sq.runner.set(hca::queue_runner::direct);

    sq.announced = 0;
    sq.retired = 0;
    sq.progress = {};
    sq.head_start = {};
    reset(qp.pair.rq, qp.setup.shape.rq);
    qp.pair.established = false;
    qp.pair.events.set(0);
    qp.pair.peer_has_migrated.set(false);
    qp.pair.has_lost_its_path.set(false);
    qp.visits_in_error = 0;
    load(qp, {});
}

// No data may arrive for a QP after it has been reset or destroyed.
void end_arrivals(kernel& core, qp_object& qp) {
    if (!hca::empty_rings(core.engine, qp.owner.process.id, {&qp.pair}) ||
        !core.wire.packets.forget(qp.pair)) {
        throw try_again{};
    }
}

void report_events(qp_object& qp) {
    using hca::qp_event;
    constexpr std::array<std::pair<qp_event, ibv_event_type>, 5> names{
        {{qp_event::established, IBV_EVENT_COMM_EST},
         {qp_event::migration_error, IBV_EVENT_PATH_MIG_ERR},
         {qp_event::invalid_request, IBV_EVENT_QP_REQ_ERR},
         {qp_event::access_error, IBV_EVENT_QP_ACCESS_ERR},
         {qp_event::fatal, IBV_EVENT_QP_FATAL}}};
    const std::uint32_t events = qp.pair.events.atomic().exchange(0);
    if (hca::fails_qp(events)) {
        hca::set_state(qp.pair, qp_state::error);
    }
    for (const auto& [event, name] : names) {
        if ((events & hca::bit_of(event)) != 0) {
            report(qp, name);
        }
    }
}

// Either path may hand the queue to the other.
hca::next_visit resume_sends(kernel& core, qp_object& qp) {
    hca::host& on = qp.owner.host.hca;
    if (core.wire.packets.resume_sends(on, qp.pair)) {
        return std::nullopt;
    }
    const hca::next_visit next =
        hca::resume_sends(core.engine, on, qp.pair, qp.pair.state() == qp_state::error);
    return core.wire.packets.resume_sends(on, qp.pair) ? std::nullopt : next;
}

hca::next_visit finish_draining(qp_object& qp) {
    const hca::held_claim held{qp.pair.sq.holder};
    if (!held || qp.pair.sq.progress.started) {
        return 4 * hca::tick;
    }
    hca::set_state(qp.pair, qp_state::sqd);
    if (qp.wants_drained_event) {
        report(qp, IBV_EVENT_SQ_DRAINED);
    }
    return std::nullopt;
}

hca::next_visit flush(kernel& core, qp_object& qp) {
    if (!core.wire.packets.flush(qp.pair) ||
        !hca::flush_receives(core.engine, qp.owner.host.hca, qp.pair)) {
        return hca::tick;
    }
    const unsigned visit = qp.visits_in_error++;
    if (qp.srq != nullptr) {
        if (visit == 0) {
            report(qp, IBV_EVENT_QP_LAST_WQE_REACHED);
        }
        return std::nullopt;
    }
    // A post has no fence between announcing its receive and looking at the state, so one that met
    // the change can be missed by both sides until a second visit. And another provider's posts on
    // Arbel tell the device nothing at all.
    const bool posts_go_unnoticed = qp.setup.chip == hw::chip::arbel && !qp.owner.provider_linked;
    constexpr unsigned longest_backoff = 4;
    return visit == 0 || posts_go_unnoticed
               ? hca::next_visit{hca::tick * (1 << std::min(visit, longest_backoff))}
               : std::nullopt;
}

} // namespace

void create_qp(verbs_call& call) {
    const auto command = call.in.take<ib_uverbs_create_qp>();
    const auto layout = call.in.take<mthca_create_qp>();
    context& opened = call.opened;
    hca::host& hca = call.hca();
    const hw::transport service = service_of(command.qp_type);
    const hw::qp_shape shape = checked_shape(
        hca.chip, {service, command.max_send_wr, command.max_recv_wr, command.max_send_sge,
                   command.max_recv_sge, command.max_inline_data});
    pd_object& pd = find_object(opened.pds, command.pd_handle);
    cq_object& send_cq = find_object(opened.cqs, command.send_cq_handle);
    cq_object& receive_cq = find_object(opened.cqs, command.recv_cq_handle);
    srq_object* srq = command.is_srq != 0 ? &find_object(opened.srqs, command.srq_handle) : nullptr;
    const queue_buffer buffer = find_queue_buffer(opened, layout.lkey, pd.number, shape.sq.end());
    // The send doorbell repeats all that the SQ's record holds.
    static_cast<void>(find_record(call, 0, layout.sq_db_page, layout.sq_db_index));
    const memory::location record = find_record(call, 1, layout.rq_db_page, layout.rq_db_index);

    const std::uint32_t number = opened.host.qp_numbers.take();
    hca::qp& pair = hca.qp_at(number);
    const qp_setup setup{hca.chip,
                         hca.mtu,
                         service,
                         shape,
                         command.sq_sig_all != 0,
                         number,
                         static_cast<std::uint32_t>(opened.id),
                         pd.number,
                         layout.lkey,
                         send_cq.number,
                         receive_cq.number,
                         layout.sq_db_index,
                         layout.rq_db_index,
                         srq != nullptr ? std::optional{srq->number} : std::nullopt};
    qp_object& qp = opened.qps
                        .emplace(number, qp_object{{opened, command.user_handle},
                                                   pair,
                                                   number,
                                                   &pd,
                                                   buffer,
                                                   &send_cq,
                                                   &receive_cq,
                                                   srq,
                                                   setup})
                        .first->second;
    opened.host.qps.emplace(hw::qp_table.index_of(number), &qp);
    ++pd.users;
    ++buffer.region->queues;
    ++send_cq.users;
    ++receive_cq.users;
    if (srq != nullptr) {
        ++srq->users;
    }
    give_ring(call.core, receive_cq);

    reset_queues(qp);
    pair.sq.holder.renew();
    pair.responder.renew();
    pair.sq.shape = shape.sq;
    pair.sq.buffer = buffer.start;
    pair.sq.listed = false;
    pair.sq.watched = false;
    std::construct_at(&pair.sq.sent);

    pair.rq.buffer = buffer.start;
    pair.rq.record = record;
    pair.blocks_own_multicast = call.found_by_caller.blocks_own_multicast;
    pair.owner.set(opened.process.id);
    for (qp_watcher* watcher : call.core.qp_watchers) {
        watcher->created(qp);
    }
    pair.number.publish(number);
    append(call.response,
           ib_uverbs_create_qp_resp{number, number, shape.sq.depth, shape.rq.depth, shape.sq.sges,
                                    shape.rq.sges, shape.inline_bytes});
}

void modify_qp(verbs_call& call) {
    const auto command = call.in.take<ib_uverbs_modify_qp>();
    qp_object& qp = find_object(call.opened.qps, command.qp_handle);
    {
        const whole_qp held{qp.pair};
        report_events(qp);
        const qp_attributes next = modified(qp.setup, attributes_of(qp), command);
        const qp_state state = qp_context::state.of(next.context.flags.value());
        require(std::max(hw::qp_path::port.of(next.context.primary.port_pkey.value()),
                         hw::qp_path::port.of(next.context.alternate.port_pkey.value())) <=
                call.hca().port_count);
        count_traffic_of(call.core, qp);
        call.core.engine.state.forget_routes();
        if (state == qp_state::reset) {
            end_arrivals(call.core, qp);
            reset_queues(qp);
            return;
        }
        if (state == qp_state::draining) {
            qp.wants_drained_event = (command.attr_mask & IBV_QP_EN_SQD_ASYNC_NOTIFY) != 0 &&
                                     command.en_sqd_async_notify != 0;
        }
        if (asks_for_migration(qp.pair.context, command)) {
            after_migration(qp);
        }
        load(qp, next);
    }
    // At once, so that flushed and resumed requests have their completions when the command
    // returns.
    call.core.visit({call.hca().id, hca::object_kind::qp, hw::qp_table.index_of(qp.number)});
    if (qp.receive_cq->queue.overrun.get() || qp.send_cq->queue.overrun.get()) {
        call.core.engine.notify(
            call.hca(), (qp.send_cq->queue.overrun.get() ? qp.send_cq : qp.receive_cq)->queue);
    }
}

void query_qp(verbs_call& call) {
    const qp_object& qp =
        find_object(call.opened.qps, call.in.take<ib_uverbs_query_qp>().qp_handle);
    // Without the claims: a peer that is stopped in mid-delivery must not hold up a query.
    append(call.response, decoded(qp.setup, attributes_of(qp)));
}

void destroy_qp(verbs_call& call) {
    qp_object& qp = find_object(call.opened.qps, call.in.take<ib_uverbs_destroy_qp>().qp_handle);
    require(qp.groups.empty(), EBUSY);
    append(call.response, ib_uverbs_destroy_qp_resp{settle_events(qp)});
    destroy(call.core, qp);
}

void destroy(kernel& core, qp_object& qp) {
    const whole_qp held{qp.pair};
    end_arrivals(core, qp);
    leave_all_groups(core, qp);
    count_traffic_of(core, qp);
    for (qp_watcher* watcher : core.qp_watchers) {
        watcher->destroying(qp);
    }
    context& opened = qp.owner;
    const std::uint32_t number = qp.number;
    qp.pair.number.set(0);
    core.engine.state.forget_routes();
    --qp.pd->users;
    --qp.buffer.region->queues;
    --qp.send_cq->users;
    --qp.receive_cq->users;
    if (qp.srq != nullptr) {
        --qp.srq->users;
    }
    opened.host.qps.erase(hw::qp_table.index_of(number));
    opened.host.qp_numbers.give_back(number);
    opened.qps.erase(number);
}

hca::next_visit attend(kernel& core, qp_object& qp) {
    report_events(qp);
    if (!migrate_if_due(core, qp)) {
        return hca::tick;
    }
    const hca::next_visit for_sends = resume_sends(core, qp);
    hca::next_visit for_state;
    if (qp.pair.state() == qp_state::error) {
        for_state = flush(core, qp);
    } else if (qp.pair.state() == qp_state::draining) {
        for_state = finish_draining(qp);
    }
    return for_sends && for_state ? std::min(for_sends, for_state) : std::max(for_sends, for_state);
}

} // namespace uhca::driver
