// The receiving half of the transport: checks a request, places its data and completes it.
#pragma once

#include "hca/receive_queue.h"
#include "hca/refusals.h"
#include "hca/ring.h"

namespace uhca::hca {

// Whether the route's QP, which the caller holds, takes requests with the route's headers. If so,
// completes the route. Only the daemon changes the answer.
[[nodiscard]] outcome admit(device& dev, route& way, std::uint64_t generation);

// An unreliable responder just drops what it refuses.
[[nodiscard, gnu::cold]] outcome refuse(device& dev, const route& way, qp_event why);

// For a copy that the kernel has refused: its memory was unmapped unnoticed, or its process has
// died.
[[nodiscard, gnu::cold]] outcome after_failed_copy(device& dev, const route& way,
                                                   memory::copy_result how,
                                                   memory::copy_result if_remote);

[[nodiscard]] outcome operate_atomically(device& dev, const route& way, const request& incoming,
                                         const memory::span& word,
                                         std::span<const memory::span> result);

// Whether the route's QP, which has admitted it, would answer a request with this PSN.
[[nodiscard, gnu::always_inline]] inline bool is_in_step(const route& way, std::uint32_t psn) {
    const qp& pair = *way.to.pair;
    return pair.state() != hw::qp_state::error &&
           (pair.expected_psn == psn || way.headers.service != hw::transport::rc);
}

[[nodiscard, gnu::always_inline]] inline bool is_first_contact(const route& way) {
    const qp& pair = *way.to.pair;
    return pair.state() == hw::qp_state::rtr && way.headers.service != hw::transport::ud &&
           !pair.established;
}

// Reports a message of so many packets, and consumes its receive.
[[gnu::always_inline]] inline void complete_receive(const route& way, const next_receive& receive,
                                                    cq_writer& writer, const request& incoming,
                                                    std::uint32_t packets, std::uint32_t bytes,
                                                    std::optional<std::uint32_t> ring_tail = {}) {
    using hw::last_packet;
    const bool only = packets == 1 && incoming.bytes_before == 0;
    last_packet kind = only ? last_packet::send_only : last_packet::send_last;
    if (incoming.opcode == hw::opcode::send_immediate) {
        kind = only ? last_packet::send_only_immediate : last_packet::send_last_immediate;
    } else if (incoming.opcode == hw::opcode::rdma_write_immediate) {
        kind = only ? last_packet::write_only_immediate : last_packet::write_last_immediate;
    }
    const receive_step step{.expected_psn = incoming.psn_after(packets),
                            .ring_tail = ring_tail.value_or(0),
                            .is_deferred = ring_tail.has_value(),
                            .solicited = incoming.solicited};
    const hw::be32 wqe{receive.wqe_word()};
    const auto opcode = static_cast<std::uint8_t>(hw::cqe::receive_service(way.headers.service) |
                                                  hw::cqe::receive_kind(kind));

    hw::cqe& entry = writer.entry();
    std::memcpy(static_cast<void*>(&entry), &way.cqe_start, sizeof(way.cqe_start));
    if (ring_tail) {
        entry.ee_context = hw::be32{*ring_tail};
    }
    entry.immediate = incoming.immediate;
    entry.byte_count = hw::be32{bytes};
    entry.wqe = wqe;
    entry.opcode = opcode;
    entry.side = 0;
    receive.complete(writer, step);
}

// One admitted request, at a QP whose responder the caller holds. It has either its whole effect,
// or none that repeating it would repeat; `progress` remembers the exception. A failure is the
// syndrome that a reliable requester reports. The code for single spans leaves each failure to the
// general code, which says why.
template <typename Spans>
class response {
public:
    response(device& dev, route& way, const request& incoming, const Spans& local)
        : _dev(dev), _way(way), _to(way.to), _request(incoming), _local(local) {}

    [[nodiscard, gnu::always_inline]] outcome give(send_progress& progress) {
        qp& pair = *_to.pair;
        if (!is_in_step(_way, _request.psn)) [[unlikely]] {
            return Spans::is_single ? outcome::not_single
                                    : ignore_out_of_step(_dev, _way, _request);
        }
        if (is_first_contact(_way)) [[unlikely]] {
            raise(_dev, *_to.on, pair, qp_event::established);
            pair.established = true;
        }
        if (_request.length > _way.longest_accepted) [[unlikely]] {
            return Spans::is_single ? outcome::not_single : refuse_length(_dev, _way, _request);
        }
        if (_request.is_send()) {
            return accept_send();
        }
        if (_request.opcode == hw::opcode::rdma_write_immediate) {
            return accept_write_with_immediate(progress);
        }
        const outcome result = access_memory();
        if (result == outcome::done) [[likely]] {
            pair.expected_psn = _request.next_psn(_way);
        }
        return result;
    }

    // For more of a read that give() has accepted.
    [[nodiscard]] outcome read_on() const { return access_memory(); }

private:
    using copy_result = memory::copy_result;
    using remote_spans = memory::span_list<memory::pin_use::responder, Spans::is_single>;

    [[nodiscard]] outcome fail_receive(const next_receive& receive, outcome why) const {
        if (is_wait(why)) {
            return why;
        }
        if constexpr (Spans::is_single) {
            return outcome::not_single;
        }
        if (!receive.fail(why, _way, _request)) {
            return outcome::busy;
        }
        _dev.notify(*_to.on, *_to.pair);
        return failure(why == failure(hw::syndrome::local_length)
                           ? hw::syndrome::remote_invalid_request
                           : hw::syndrome::remote_operation);
    }

    template <std::size_t Extent>
    [[nodiscard, gnu::always_inline]] bool
    nothing_is_overtaken(std::span<const memory::span, Extent> bytes) const {
        return _to.rings->in_use.observe() == 0 ||
               empty_rings(_dev, _to.pair->owner.get(), {_to.pair, memory::detached(bytes)});
    }

    [[nodiscard, gnu::always_inline]] outcome place(const remote_spans& buffer) const {
        if (!nothing_is_overtaken(buffer.all())) [[unlikely]] {
            return outcome::busy;
        }
        const copy_result copied = _dev.reach.copy(buffer.all(), _local.all());
        if (copied == copy_result::done) [[likely]] {
            return outcome::done;
        }
        return copied == copy_result::target_failed
                   ? outcome::buffer_gone
                   : after_failed_copy(_dev, _way, copied, copy_result::target_failed);
    }

    [[nodiscard, gnu::always_inline]] outcome accept_send() {
        const next_receive receive{_dev, _to};
        if (receive.status() != outcome::done) [[unlikely]] {
            return receive.status();
        }
        const std::uint32_t header =
            _way.headers.service == hw::transport::ud ? sizeof(ib::global_route_header) : 0;
        const std::uint32_t bytes = header + _request.bytes_before + _request.length;
        const std::uint32_t skip =
            (!Spans::is_single && _way.headers.has_grh ? 0 : header) + _request.bytes_before;
        remote_spans buffer;
        if (const outcome result = receive.scatter(skip, bytes - skip, buffer);
            result != outcome::done) [[unlikely]] {
            return fail_receive(receive, result);
        }

        // A copy that is long or goes through the kernel must not keep other senders out of the CQ.
        const auto to = buffer.all();
        // Behind deferred messages it is deferred too, or it would have to place them first.
        const bool may_defer =
            to.size() == 1 && !_request.continues && bytes <= payload_ring::longest_payload &&
            (to[0].direct == nullptr ||
             (_to.rings->in_use.get() != 0 && has_deferred(_dev, *_to.completions.queue)));
        if (may_defer) {
            cq_writer writer{_dev, _to.completions};
            if (!writer) [[unlikely]] {
                return outcome::busy;
            }
            if (const auto ring_tail =
                    defer_payload(_dev, _to, memory::span{to[0]}, memory::detached(_local.all()))) {
                complete_receive(_way, receive, writer, _request, _request.packets(_way), bytes,
                                 ring_tail);
                return outcome::done;
            }
        }
        if (const outcome result = place(buffer); result != outcome::done) [[unlikely]] {
            return result == outcome::buffer_gone ? fail_receive(receive, result) : result;
        }
        if (_request.continues) {
            _to.pair->expected_psn = _request.next_psn(_way);
            return outcome::done;
        }
        return report(receive, bytes);
    }

    [[nodiscard, gnu::always_inline]] outcome report(const next_receive& receive,
                                                     std::uint32_t bytes) const {
        cq_writer writer{_dev, _to.completions};
        if (!writer) [[unlikely]] {
            return outcome::busy;
        }
        complete_receive(_way, receive, writer, _request, _request.packets(_way), bytes);
        return outcome::done;
    }

    [[nodiscard, gnu::always_inline]] outcome accept_write_with_immediate(send_progress& progress) {
        const next_receive receive{_dev, _to};
        if (receive.status() != outcome::done) [[unlikely]] {
            return receive.status();
        }
        // The owner may already be using the data, so it must not be written twice.
        if (const outcome result = progress.placed ? outcome::done : access_memory();
            result != outcome::done) [[unlikely]] {
            return result;
        }
        const outcome result = report(receive, _request.bytes_before + _request.length);
        progress.placed = result != outcome::done;
        return result;
    }

    [[nodiscard, gnu::always_inline]] outcome access_memory() const {
        using memory::right;
        right needed = right::remote_write;
        bool valid = hw::qp_context::writes.of(_to.rights);
        if (_request.opcode == hw::opcode::rdma_read) {
            needed = right::remote_read;
            valid = hw::qp_context::reads.of(_to.rights);
        } else if (_request.is_atomic()) {
            needed = right::remote_atomic;
            valid = hw::qp_context::atomics.of(_to.rights) &&
                    _request.remote_address % sizeof(std::uint64_t) == 0;
        }
        if (!valid) [[unlikely]] {
            return Spans::is_single ? outcome::not_single
                                    : refuse_operation(_dev, _way, _request, needed);
        }
        if (!Spans::is_single && _request.length == 0) {
            return nothing_is_overtaken(std::span<const memory::span>{}) ? outcome::done
                                                                         : outcome::busy;
        }

        const memory::span_list<memory::pin_use::window, true> window;
        memory::span_list<memory::pin_use::responder, true> target;
        memory::span& found = target.append();
        const access granted = check_rkey(
            _dev, _to.keys,
            {_request.rkey, _request.remote_address, _request.length + _request.bytes_after},
            needed, window.last_pin(), target.last_pin(), found);
        if (granted != access::granted) [[unlikely]] {
            if (granted == access::busy) {
                return outcome::busy;
            }
            return Spans::is_single ? outcome::not_single
                                    : refuse_key(_dev, _way, _request, needed);
        }
        found.length = _request.length;
        if (!nothing_is_overtaken(target.all())) [[unlikely]] {
            return outcome::busy;
        }
        if (needed == right::remote_atomic) {
            return operate_atomically(_dev, _way, request{_request}, memory::span{found},
                                      memory::detached(_local.all()));
        }
        const bool writes = needed == right::remote_write;
        const copy_result copied = writes ? _dev.reach.copy(target.all(), _local.all())
                                          : _dev.reach.copy(_local.all(), target.all());
        if (copied != copy_result::done) [[unlikely]] {
            return after_failed_copy(_dev, _way, copied,
                                     writes ? copy_result::target_failed
                                            : copy_result::source_failed);
        }
        return outcome::done;
    }

    device& _dev;
    route& _way;
    responder_bearings& _to;
    const request& _request;
    const Spans& _local;
};

// `generation` is the fabric's, from before the route's headers were made.
template <typename Spans>
[[nodiscard, gnu::always_inline]] inline outcome
respond(device& dev, route& way, std::uint64_t generation, const request& incoming,
        const Spans& local, send_progress& progress) {
    const held_claim held{way.to.pair->responder};
    if (!held) [[unlikely]] {
        return outcome::busy;
    }
    if (way.generation != dev.state.generation.observe()) [[unlikely]] {
        if (const outcome result = admit(dev, way, generation); result != outcome::done) {
            return result;
        }
    }
    const outcome result = response<Spans>{dev, way, incoming, local}.give(progress);
    // An owner that has ended meanwhile has lost its keys, but a dead host refuses nothing.
    if (result != outcome::done && way.to.pair->number.get() == 0) [[unlikely]] {
        return outcome::silence;
    }
    return result;
}

} // namespace uhca::hca
