#include "driver/kernel/verbs.h"
#include "driver/kernel/wording.h"
#include "hca/completion.h"
#include "hca/qp_errors.h"
#include "hca/ring.h"
#include "hca/waiting.h"

#include <fmt/core.h>
#include <rdma/mthca-abi.h>

namespace uhca::driver {
namespace {

// One slot always stays empty.
std::uint32_t entries_for(std::uint32_t cqes) {
    require(cqes >= 1 && cqes <= hw::max_cqes);
    return std::bit_ceil(cqes + 1);
}

void use_buffer(cq_object& cq, queue_buffer buffer, std::uint32_t entries) {
    ++buffer.region->queues;
    cq.queue.buffer = buffer.start;
    cq.queue.last_entry = entries - 1;
    cq.queue.layout = std::max(cq.queue.layout + 1, 1U);
    cq.buffer = std::move(buffer);
}

void take_ring_back(kernel& core, cq_object& cq) {
    const hca::ring_id id = cq.queue.ring.get();
    if (id == hca::ring_id::none) {
        return;
    }
    // Its QPs are gone, and with each its entries: only a late drainer can still be here.
    hca::payload_ring& ring = core.engine.state.ring(id);
    const hca::held_claim held = demand(ring.placing);
    ring.head.set(ring.tail.get());
    hca::ring_set& set = core.engine.state.rings_of(cq.owner.process.id);
    set.in_use.atomic().fetch_and(~(std::uint64_t{1} << ring.bit));
    set.rings[ring.bit].set(hca::ring_id::none);
    cq.queue.ring.set(hca::ring_id::none);
    core.ring_ids.give_back(static_cast<std::uint32_t>(id));
}

} // namespace

void create_comp_channel(verbs_call& call) {
    os::pipe_ends ends = os::make_pipe();
    member& process = call.opened.process;
    const std::uint64_t inode = os::pipe_inode(ends.write.get());
    auto events = std::make_shared<event_channel>(call.core.loop, event_channel::format::completion,
                                                  std::move(ends.write));
    auto until_closed =
        call.core.loop.watch(events->file(), [&process, inode] { process.channels.erase(inode); });
    process.channels.emplace(inode, completion_channel{std::move(events), std::move(until_closed)});
    call.response_file = std::move(ends.read);
    append(call.response, ib_uverbs_create_comp_channel_resp{});
}

void create_cq(verbs_call& call) {
    const auto command = call.in.take<ib_uverbs_create_cq>();
    const auto layout = call.in.take<mthca_create_cq>();
    context& opened = call.opened;
    const std::uint32_t entries = entries_for(command.cqe);
    require(command.comp_vector == 0);
    std::shared_ptr<event_channel> channel;
    if (command.comp_channel >= 0) {
        channel = find_object(opened.process.channels, call.found_by_caller.channel_inode).events;
    }
    queue_buffer buffer =
        find_queue_buffer(opened, layout.lkey, layout.pdn, entries * sizeof(hw::cqe));
    const memory::location consumer = find_record(call, 0, layout.set_db_page, layout.set_db_index);
    // The arm doorbell repeats all that its record holds.
    static_cast<void>(find_record(call, 1, layout.arm_db_page, layout.arm_db_index));

    const std::uint32_t number = opened.host.cq_numbers.take();
    hca::cq& queue = call.hca().cq_at(number);
    cq_object& cq =
        opened.cqs
            .emplace(number, cq_object{{opened, command.user_handle}, queue, number, {}, channel})
            .first->second;
    opened.host.cqs.emplace(hw::cq_table.index_of(number), &cq);
    use_buffer(cq, std::move(buffer), entries);
    queue.holder.renew();
    queue.record = consumer;
    queue.owner.set(opened.process.id);
    queue.has_channel.set(channel != nullptr);
    queue.overrun.set(false);
    queue.produced.set(0);
    queue.solicited_end.set(0);
    queue.known_consumed = 0;
    queue.consumed_by_doorbell.set(0);
    queue.trigger.set({});
    queue.number.publish(number);
    append(call.response, ib_uverbs_create_cq_resp{.cq_handle = number, .cqe = entries - 1});
    append(call.response, mthca_create_cq_resp{.cqn = number});
}

void resize_cq(verbs_call& call) {
    const auto command = call.in.take<ib_uverbs_resize_cq>();
    const auto layout = call.in.take<mthca_resize_cq>();
    cq_object& cq = find_object(call.opened.cqs, command.cq_handle);
    hca::cq& queue = cq.queue;
    const hca::held_claim held = demand(queue.holder);
    const std::uint32_t entries = entries_for(command.cqe);
    if (entries != queue.last_entry + 1) {
        queue_buffer buffer = find_queue_buffer(
            call.opened, layout.lkey, cq.buffer.region->pd->number, entries * sizeof(hw::cqe));
        const std::optional<std::uint32_t> consumed =
            hca::consumed_from(call.core.engine, call.hca(), queue);
        require(consumed.has_value(), ENOMEM);
        require(queue.produced.get() - consumed.value_or(0) < entries);
        queue.known_consumed = consumed.value_or(0);
        if (call.hca().chip == hw::chip::tavor) {
            // Tavor counts modulo the size, so its whole laps are dropped.
            const std::uint32_t laps = queue.produced.get() & ~queue.last_entry;
            for (auto* position :
                 {&queue.produced, &queue.solicited_end, &queue.consumed_by_doorbell}) {
                position->set(position->get() - laps);
            }
            queue.known_consumed -= laps;
            hca::cq_trigger old = queue.trigger.get();
            while (!queue.trigger.atomic().compare_exchange_weak(
                old, {old.from - laps, old.fired, old.kind, old.sequence})) {
            }
        }
        --cq.buffer.region->queues;
        use_buffer(cq, std::move(buffer), entries);
    }
    append(call.response, ib_uverbs_resize_cq_resp{.cqe = entries - 1});
}

void destroy_cq(verbs_call& call) {
    cq_object& cq = find_object(call.opened.cqs, call.in.take<ib_uverbs_destroy_cq>().cq_handle);
    require(cq.users == 0, EBUSY);
    if (cq.completions_reported != 0) {
        cq.completions_reported -= cq.channel->withdraw(cq.user_handle);
    }
    const ib_uverbs_destroy_cq_resp response{cq.completions_reported, settle_events(cq)};
    destroy(call.core, cq);
    append(call.response, response);
}

void destroy(kernel& core, cq_object& cq) {
    const hca::held_claim held = demand(cq.queue.holder);
    take_ring_back(core, cq);
    context& opened = cq.owner;
    const std::uint32_t number = cq.number;
    cq.queue.number.set(0);
    --cq.buffer.region->queues;
    opened.host.cqs.erase(hw::cq_table.index_of(number));
    opened.host.cq_numbers.give_back(number);
    opened.cqs.erase(number);
}

void give_ring(kernel& core, cq_object& cq) {
    const member& process = cq.owner.process;
    hca::ring_set& set = core.engine.state.rings_of(process.id);
    auto* const place =
        std::ranges::find(set.rings, hca::ring_id::none, &os::cell<hca::ring_id>::get);
    if (cq.queue.ring.get() != hca::ring_id::none || !cq.owner.provider_linked ||
        !process.slot.ways.get().has(memory::way::ring) || place == set.rings.end() ||
        core.ring_ids.is_exhausted()) {
        return;
    }
    const auto id = static_cast<hca::ring_id>(core.ring_ids.take());
    hca::payload_ring& ring = core.engine.state.ring(id);
    ring.placing.renew();
    ring.known_head = ring.tail_seen = ring.tail.get();
    ring.bit = static_cast<std::uint8_t>(place - set.rings.begin());
    place->set(id);
    cq.queue.ring.publish(id);
}

void report_overrun(kernel& core, cq_object& cq, std::string_view cause) {
    if (!std::exchange(cq.overrun_reported, true)) {
        core.log.record("failed", cq.owner.host.name,
                        fmt::format("CQ {:#x} ({}) has overrun: {}", cq.number,
                                    name_of(cq.owner.process), cause));
        report(cq, IBV_EVENT_CQ_ERR);
    }
}

hca::next_visit attend(kernel& core, cq_object& cq) {
    while (cq.fired_seen != cq.queue.trigger.observe().fired) {
        ++cq.fired_seen;
        if (cq.channel != nullptr) {
            ++cq.completions_reported;
            cq.channel->post(cq.user_handle);
        }
    }
    if (cq.queue.overrun.get()) {
        report_overrun(core, cq,
                       fmt::format("a completion came while all its {} entries were unread",
                                   cq.queue.last_entry));
        for (auto& [number, qp] : cq.owner.qps) {
            const hw::qp_state state = qp.pair.state();
            if ((qp.send_cq == &cq || qp.receive_cq == &cq) && state != hw::qp_state::reset &&
                state != hw::qp_state::error) {
                hca::say_why(core.engine, hca::fate::failed, hca::only(cq.owner.host.hca, qp.pair),
                             "the QP enters ERR, because its CQ {} has overrun",
                             hca::fact::hex(cq.number));
                hca::raise(core.engine, cq.owner.host.hca, qp.pair, hca::qp_event::fatal);
            }
        }
    }
    return hca::tend_ring(core.engine, cq.queue) ? hca::next_visit{2 * hca::tick} : std::nullopt;
}

} // namespace uhca::driver
