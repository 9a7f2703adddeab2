// Consuming the WQEs of an RQ or an SRQ.
#pragma once

#include "hca/completion.h"
#include "hca/keys.h"
#include "hw/doorbell.h"

namespace uhca::hca {

// False if its receive queue cannot be mapped. The caller holds the QP's responder.
[[nodiscard]] bool take_bearings(device& dev, host& on, qp& pair, responder_bearings& found);

// Rereads how many WQEs are posted and not consumed. Empty if the record cannot be mapped.
[[nodiscard]] std::optional<std::uint32_t> count_waiting(device& dev, host& on,
                                                         receive_queue& queue);

// The caller holds the SRQ.
void check_limit(device& dev, host& on, srq& shared);

// Flushes the RQ of a QP that is in the error state. False if that has to be tried again.
[[nodiscard]] bool flush_receives(device& dev, host& on, qp& pair);

// Takes a Tavor receive doorbell. Only an RQ's WQEs have a size.
void announce_receives(device& dev, receive_queue& queue, hw::doorbell bell, bool sized);

// The receive that a QP would use next. The caller holds the QP's responder.
class next_receive {
public:
    [[gnu::always_inline]] next_receive(device& dev, responder_bearings& at) : _dev(dev), _at(at) {
        if (at.shared != nullptr) {
            _srq_held = held_claim{at.shared->holder};
            if (!_srq_held) [[unlikely]] {
                _status = outcome::busy;
                return;
            }
        }
        const receive_queue& queue = *at.queue;
        if (queue.known_posted == queue.consumed) [[unlikely]] {
            _status = look_for_more(dev, at);
        }
        _offset = queue.head;
    }

    // done, busy or no_receive. The other calls need `done`.
    [[nodiscard]] outcome status() const { return _status; }

    // Lists where `length` bytes go, after passing over the first `skip` bytes of the buffer.
    template <typename Spans>
    [[nodiscard, gnu::always_inline]] outcome scatter(std::uint32_t skip, std::uint32_t length,
                                                      Spans& to) const {
        const auto* segment = reinterpret_cast<const hw::data_segment*>(&wqe() + 1);
        const std::uint32_t sges = _at.queue->shape.sges;
        std::uint32_t left = _at.sized_wqes ? std::min(wqe().immediate.load() - 1, sges) : sges;
        for (; Spans::is_single || (skip | length) != 0; --left, ++segment) {
            const hw::memory_key key =
                left == 0 ? hw::data_segment::end_of_list : hw::memory_key{segment->lkey.load()};
            if (key == hw::data_segment::end_of_list) [[unlikely]] {
                return failure(hw::syndrome::local_length);
            }
            const std::uint32_t room = segment_bytes(segment->byte_count.load());
            if (Spans::is_single && room < skip + length) [[unlikely]] {
                return outcome::not_single;
            }
            const std::uint32_t skipped = Spans::is_single ? skip : std::min(skip, room);
            const std::uint32_t used = Spans::is_single ? length : std::min(length, room - skipped);
            if (Spans::is_single || used != 0) {
                memory::span& part = to.append();
                const access result = check_region(_dev, _at.receive_keys,
                                                   {key, segment->address.load() + skipped, used},
                                                   memory::right::local_write, to.last_pin(), part);
                if (result != access::granted) [[unlikely]] {
                    return refusal(result, hw::syndrome::local_protection);
                }
            }
            if constexpr (Spans::is_single) {
                break;
            }
            skip -= skipped;
            length -= used;
        }
        return outcome::done;
    }

    // The value for cqe::wqe.
    [[nodiscard]] std::uint32_t wqe_word() const {
        return _at.sized_wqes ? _offset | hw::cqe::wqe_units(wqe().immediate.load()) : _offset;
    }

    // Consumes the receive, reporting the writer's entry. Fills in the step's position in the
    // queue.
    [[gnu::always_inline]] void complete(cq_writer& writer, receive_step step) const {
        const receive_queue& queue = *_at.queue;
        const std::uint32_t stride = queue.shape.stride;
        const std::uint32_t next =
            _at.shared != nullptr ? wqe().link_address.load() & ~(stride - 1) : _offset + stride;
        step.head = next < queue.end ? next : 0;
        step.consumed = static_cast<std::uint16_t>(queue.consumed + 1);
        writer.commit_receive(_at, step);

        // Later WQEs were written by another processor: fetch them before they are needed.
        constexpr std::uint32_t distance = 8;
        const auto waiting = static_cast<std::uint16_t>(queue.known_posted - step.consumed);
        if (waiting > distance) [[likely]] {
            const std::uint32_t ahead = step.head + (distance * stride);
            __builtin_prefetch(_at.wqes + (ahead < queue.end ? ahead : ahead - queue.end));
        } else if (waiting != 0) {
            __builtin_prefetch(_at.wqes + step.head);
        }
        if (_at.shared != nullptr && waiting < _at.shared->limit.get()) [[unlikely]] {
            check_limit(_dev, *_at.on, *_at.shared);
        }
    }

    // Consumes the receive with an error, and fails the QP. False if its CQ is in other hands.
    [[nodiscard]] bool fail(hw::syndrome why) const;

private:
    [[nodiscard]] static outcome look_for_more(device& dev, const responder_bearings& at);
    [[nodiscard]] const hw::next_segment& wqe() const {
        return *reinterpret_cast<const hw::next_segment*>(_at.wqes + _offset);
    }

    device& _dev;
    responder_bearings& _at;
    held_claim _srq_held;
    std::uint32_t _offset = 0;
    outcome _status = outcome::done;
};

} // namespace uhca::hca
