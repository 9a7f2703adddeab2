// Consuming the WQEs of an RQ or an SRQ.
#pragma once

#include "hca/completion.h"
#include "hca/keys.h"
#include "hw/doorbell.h"

namespace uhca::hca {

struct request;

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
        move_on();
    }

    // After complete().
    [[gnu::always_inline]] void move_on() {
        const receive_queue& queue = *_at.queue;
        if (queue.known_posted == queue.consumed) [[unlikely]] {
            _status = look_for_more(_dev, _at);
        }
        _offset = queue.head;
    }

    // done, busy or no_receive. The other calls need `done`.
    [[nodiscard]] outcome status() const { return _status; }

    // Where `length` bytes go after the first `skip` of the buffer, if its first piece has room.
    [[nodiscard, gnu::always_inline]] std::optional<keyed_range>
    first_piece(std::uint32_t skip, std::uint32_t length) const {
        if (piece_count() == 0) [[unlikely]] {
            return std::nullopt;
        }
        const keyed_range whole = piece(0);
        if (whole.key == hw::data_segment::end_of_list || whole.length < skip + length)
            [[unlikely]] {
            return std::nullopt;
        }
        return keyed_range{whole.key, whole.iova + skip, length};
    }

    // Lists where `length` bytes go, after passing over the first `skip` bytes of the buffer.
    template <typename Spans>
    [[nodiscard, gnu::always_inline]] outcome scatter(std::uint32_t skip, std::uint32_t length,
                                                      Spans& to) const {
        if constexpr (Spans::is_single) {
            const std::optional<keyed_range> only = first_piece(skip, length);
            return only ? add(*only, to) : outcome::not_single;
        }
        const std::uint32_t count = piece_count();
        for (std::uint32_t index = 0; (skip | length) != 0; ++index) {
            const keyed_range whole =
                index < count ? piece(index) : keyed_range{hw::data_segment::end_of_list};
            if (whole.key == hw::data_segment::end_of_list) [[unlikely]] {
                return failure(hw::syndrome::local_length);
            }
            const std::uint32_t skipped = std::min(skip, whole.length);
            const std::uint32_t used = std::min(length, whole.length - skipped);
            if (used != 0) {
                if (const outcome result = add({whole.key, whole.iova + skipped, used}, to);
                    result != outcome::done) [[unlikely]] {
                    return result;
                }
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
        step.head = following();
        step.consumed = static_cast<std::uint16_t>(queue.consumed + 1);
        writer.commit_receive(_at, step);

        // Later WQEs were written by another processor: fetch them before they are needed.
        constexpr std::uint32_t distance = 8;
        const auto waiting = static_cast<std::uint16_t>(queue.known_posted - step.consumed);
        if (waiting > distance) [[likely]] {
            __builtin_prefetch(_at.wqes + step.head + (distance * stride));
        } else if (waiting != 0) {
            __builtin_prefetch(_at.wqes + step.head);
        }
        if (_at.shared != nullptr && waiting < _at.shared->limit.get()) [[unlikely]] {
            check_limit(_dev, *_at.on, *_at.shared);
        }
    }

    // Takes the receive out of its SRQ without reporting it, as a queue that holds only this one.
    // Only the daemon may: nobody could finish it for a member that died.
    [[nodiscard]] receive_queue take_out() const;

    // Both consume the receive with an error, and say why. False if its CQ is in other hands.
    // `why` is what scatter() returned, or outcome::buffer_gone.
    [[nodiscard]] bool fail(outcome why, const route& way, const request& incoming) const;
    [[nodiscard]] bool flush() const;

private:
    [[nodiscard]] static outcome look_for_more(device& dev, const responder_bearings& at);
    [[nodiscard]] bool complete_in_error(hw::syndrome why) const;
    [[nodiscard]] std::uint64_t room() const;
    [[nodiscard, gnu::always_inline]] std::uint32_t following() const {
        const receive_queue& queue = *_at.queue;
        const std::uint32_t stride = queue.shape.stride;
        const std::uint32_t next =
            _at.shared != nullptr ? wqe().link_address.load() & ~(stride - 1) : _offset + stride;
        return next < queue.end ? next : 0;
    }
    [[nodiscard]] const hw::next_segment& wqe() const {
        return *reinterpret_cast<const hw::next_segment*>(_at.wqes + _offset);
    }

    [[nodiscard]] std::uint32_t piece_count() const {
        const std::uint32_t sges = _at.queue->shape.sges;
        if (_at.sized_wqes) [[unlikely]] {
            return std::min(wqe().immediate.load() - 1, sges);
        }
        return sges;
    }
    [[nodiscard]] keyed_range piece(std::uint32_t index) const {
        const auto& segment = reinterpret_cast<const hw::data_segment*>(&wqe() + 1)[index];
        return {hw::memory_key{segment.lkey.load()}, segment.address.load(),
                segment_bytes(segment.byte_count.load())};
    }
    template <typename Spans>
    [[nodiscard, gnu::always_inline]] outcome add(keyed_range wanted, Spans& to) const {
        if constexpr (!Spans::is_single) {
            _last_checked = wanted;
        }
        memory::span& part = to.append();
        const access result = check_region(_dev, _at.receive_keys, wanted,
                                           memory::right::local_write, to.last_pin(), part);
        return result == access::granted ? outcome::done
                                         : refusal(result, hw::syndrome::local_protection);
    }

    device& _dev;
    responder_bearings& _at;
    held_claim _srq_held;
    std::uint32_t _offset = 0;
    outcome _status = outcome::done;
    mutable keyed_range _last_checked{};
};

} // namespace uhca::hca
