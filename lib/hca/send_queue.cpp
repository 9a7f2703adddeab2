#include "hca/send_queue.h"

#include "hca/delivery.h"
#include "hca/receive_queue.h"
#include "hca/window.h"

namespace uhca::hca {
namespace {

using namespace std::chrono_literals;
using hw::next_segment;
using hw::opcode;
using hw::qp_context;
using hw::qp_state;
using hw::syndrome;
using hw::transport;

// A card needs at least this long for a message, and a nanosecond for each byte. A receiver that
// would keep up with a card must not lose messages just because the model is faster.
constexpr auto card_message_time = 3us;
constexpr auto longest_head_start = 50ms;
// A wait this short is spent spinning: leaving it to a later poll or timer costs more.
constexpr auto grace = 5us;
constexpr auto longest_period = 16 * tick;

class sender {
public:
    sender(device& dev, host& on, qp& pair)
        : _dev(dev), _host(on), _qp(pair), _sq(pair.sq), _progress(pair.sq.progress) {}

    void announce(hw::doorbell bell) {
        namespace fields = hw::send_doorbell;
        const bool is_arbel = _host.chip == hw::chip::arbel;
        const std::uint32_t count = is_arbel ? fields::arbel_count.of(bell.word0) : 1;
        if (count == 0) {
            return;
        }
        _sq.announced += count;
        // Otherwise the link of the WQE before it describes this doorbell's first WQE.
        if (!_sq.has_head) {
            _sq.announced -= is_arbel ? 0 : 1;
            set_head(bell.word0, fields::first_units.of(bell.word1));
        }
    }

    void run() {
        if (_sq.has_head) {
            _ring = _dev.at<std::byte>(_sq.buffer);
        }
        bool failed = false;
        while (_sq.has_head) {
            if (_ring == nullptr) [[unlikely]] {
                wait_eagerly(tick);
                break;
            }
            if (!_progress.finished && !work_on_head()) {
                break;
            }
            failed |= _progress.result != syndrome::none && _progress.result != syndrome::flushed;
            if (!retire_head()) [[unlikely]] {
                wait_eagerly(tick);
                break;
            }
        }
        if (failed) [[unlikely]] {
            static_cast<void>(flush_receives(_dev, _host, _qp)); // the daemon comes back to it
            _dev.notify(_host, _qp);
        }
    }

private:
    [[nodiscard]] const next_segment& wqe_at(std::uint32_t offset) const {
        return *reinterpret_cast<const next_segment*>(_ring + offset);
    }

    [[nodiscard]] bool is_slot(std::uint32_t offset) const {
        return offset >= _sq.shape.offset && offset < _sq.shape.end() &&
               (offset & (_sq.shape.stride - 1)) == 0;
    }

    // A doorbell's first word and a link's have the address and the opcode in the same bits.
    void set_head(std::uint32_t address_word, std::uint32_t units) {
        const std::uint32_t offset =
            _host.chip == hw::chip::arbel
                ? _sq.shape.offset + ((_sq.retired & (_sq.shape.depth - 1)) * _sq.shape.stride)
                : address_word & next_segment::address_mask;
        _sq.head = {offset, next_segment::next_opcode.of(address_word),
                    static_cast<std::uint8_t>(units)};
        _sq.has_head = is_slot(offset) && _sq.announced <= _sq.shape.depth;
        if (!_sq.has_head) [[unlikely]] {
            _sq.announced = 0;
            raise(_dev, _host, _qp, qp_event::fatal);
        }
    }

    // True when the WQE has its result.
    [[nodiscard]] bool work_on_head() {
        const qp_state state = _qp.state();
        if (state != qp_state::rts || _sq.wait != send_wait::none) [[unlikely]] {
            if (state == qp_state::error || state == qp_state::sqe) {
                return finish(syndrome::flushed);
            }
            const bool may_run =
                state == qp_state::rts || (state == qp_state::draining && _progress.started);
            if (!may_run || _sq.wait == send_wait::timed || _sq.wait == send_wait::forever) {
                return false;
            }
            _sq.wait = send_wait::none;
        }
        if (_progress.retries > qp_context::retries.of(_qp.context.requester.load())) [[unlikely]] {
            return finish(syndrome::retries_exhausted);
        }
        _progress.started = true;
        const outcome result = attempt();
        return is_wait(result) ? put_off(result) : finish(static_cast<syndrome>(result));
    }

    [[nodiscard]] outcome attempt() {
        const next_segment& wqe = wqe_at(_sq.head.offset);
        _progress.signalled = next_segment::signalled.of(wqe.flags.load()) ||
                              qp_context::signal_all.of(_qp.context.requester.load());
        if (_sq.head.units == 0 || _sq.head.units * hw::wqe_unit > _sq.shape.stride) {
            return failure(syndrome::local_qp_operation);
        }
        if (_sq.head.opcode == opcode::nop || _sq.head.opcode == opcode::bind_window) [[unlikely]] {
            return act_locally(wqe);
        }

        request outgoing; // NOLINT(cppcoreguidelines-pro-type-member-init)
        outcome result = read_request(_dev, _host, _qp, wqe, outgoing);
        if (result == outcome::done) {
            result = deliver(_dev, outgoing, _progress);
            if (result == outcome::no_receive) [[unlikely]] {
                result = insist(outgoing);
            }
        } else if (result != outcome::silence) {
            return result;
        }
        if (result != outcome::done && outgoing.headers.service != transport::rc) [[unlikely]] {
            // An unreliable sender never learns what became of its message.
            if (result != outcome::busy && result != failure(syndrome::local_protection)) {
                result = outcome::done;
            }
        }
        if (result == outcome::done) {
            _progress.byte_count = outgoing.length;
            _sq.psn = outgoing.next_psn();
            if (_progress.uses_head_start) [[unlikely]] {
                _sq.head_start = std::max(_sq.head_start_ends - clock::now(), 0ns);
            }
            _sq.head_start += card_message_time + std::chrono::nanoseconds{outgoing.length};
        }
        return result;
    }

    [[nodiscard, gnu::noinline]] outcome act_locally(const next_segment& wqe) {
        if (_sq.head.opcode == opcode::nop) {
            return outcome::done;
        }
        if (_qp.service() == transport::ud ||
            _sq.head.units * hw::wqe_unit < sizeof(wqe) + sizeof(hw::bind_segment)) {
            return failure(syndrome::local_qp_operation);
        }
        return bind_window(_dev, _host, _qp, *reinterpret_cast<const hw::bind_segment*>(&wqe + 1));
    }

    [[nodiscard]] std::uint32_t rnr_retry_limit() const {
        return hw::qp_path::rnr_retries.of(_qp.context.primary.destination.load());
    }

    // The receiver has no receive posted, and this sender will not try for ever. It waits, as
    // `busy`, until a card would have come to this message.
    [[nodiscard, gnu::noinline]] outcome insist(const request& outgoing) {
        if (_qp.service() == transport::rc && rnr_retry_limit() == ib::endless_rnr_retries) {
            return outcome::no_receive;
        }
        if (!std::exchange(_progress.uses_head_start, true)) {
            _sq.head_start_ends =
                clock::now() + grace +
                std::min<std::chrono::nanoseconds>(_sq.head_start, longest_head_start);
        }
        outcome result = outcome::no_receive;
        while (result == outcome::no_receive) {
            const auto left = _sq.head_start_ends - clock::now();
            if (left > grace) {
                return outcome::busy;
            }
            if (left < 0ns && !skip_member(outgoing, _progress)) {
                break;
            }
            result = deliver(_dev, outgoing, _progress);
        }
        return result;
    }

    [[nodiscard]] bool finish(syndrome result) {
        _progress.finished = true;
        _progress.result = result;
        if (result != syndrome::none) [[unlikely]] {
            _sq.wait = send_wait::none;
            if (result != syndrome::flushed) {
                set_state(_qp, _qp.service() == transport::rc ? qp_state::error : qp_state::sqe);
            }
        }
        return true;
    }

    [[nodiscard, gnu::noinline]] bool put_off(outcome reason) {
        if (reason == outcome::busy) {
            wait_eagerly(tick);
        } else if (reason == outcome::no_receive) {
            _progress.retries = 0;
            const auto delay = ib::rnr_delay(_progress.rnr_timer);
            if (rnr_retry_limit() == ib::endless_rnr_retries) {
                wait_eagerly(std::clamp(delay, tick, longest_period));
            } else if (_progress.rnr_retries++ < rnr_retry_limit()) {
                wait_for(delay);
            } else {
                return finish(syndrome::rnr_retries_exhausted);
            }
        } else if (const std::uint32_t code =
                       hw::qp_path::ack_timeout.of(_qp.context.primary.route.load());
                   code != 0) {
            ++_progress.retries;
            wait_for(ib::ack_timeout(code));
        } else {
            _sq.wait = send_wait::forever;
        }
        return false;
    }

    void wait_for(std::chrono::nanoseconds delay) {
        _sq.wait = send_wait::timed;
        _sq.deadline = clock::now() + delay;
        _sq.watched = true;
        if (_dev.self != process_id::daemon) {
            _dev.notify(_host, _qp);
        }
    }

    // The daemon is told once, and keeps watching for as long as such waits keep coming.
    [[gnu::noinline]] void wait_eagerly(std::chrono::microseconds period) {
        _sq.wait = send_wait::eager;
        _sq.period = period;
        if (_dev.self != process_id::daemon) {
            _sq.eager_stalls.set(_sq.eager_stalls.get() + 1);
            _sq.listed = _sq.listed || list_for_next_poll();
        }
        if (!std::exchange(_sq.watched, true)) {
            _dev.notify(_host, _qp);
        }
    }

    [[nodiscard]] bool list_for_next_poll() {
        const device::stalled_qp entry{
            _host.id, static_cast<std::uint16_t>(device::index_in(_host.qps, _qp))};
        for (std::size_t bit = 0; bit < _dev.stalled.size(); ++bit) {
            device::stalled_qp free{};
            if (_dev.stalled[bit].get().index == 0 &&
                _dev.stalled[bit].atomic().compare_exchange_strong(free, entry)) {
                _dev.chores.fetch_or(std::uint64_t{1} << bit);
                return true;
            }
        }
        return false;
    }

    struct link {
        std::uint32_t address;
        std::uint32_t size;

        [[nodiscard]] std::uint32_t units() const { return next_segment::next_units.of(size); }
        [[nodiscard]] bool continues_batch() const {
            return units() != 0 && !next_segment::own_doorbell.of(size);
        }
    };

    [[nodiscard]] link link_of(std::uint32_t offset) const {
        const next_segment& wqe = wqe_at(offset);
        const std::uint32_t size = wqe.link_size.load(std::memory_order_acquire);
        return {wqe.link_address.load(), size};
    }

    // What follows the head, if it has been announced.
    [[nodiscard]] std::optional<link> take_successor() {
        ++_sq.retired;
        if (_host.chip == hw::chip::arbel) {
            return --_sq.announced != 0 ? std::optional{link_of(_sq.head.offset)} : std::nullopt;
        }
        link next = link_of(_sq.head.offset);
        // On Tavor an error CQE stands for the rest of its doorbell's chain as well.
        for (std::uint32_t left = _sq.shape.depth;
             _progress.result != syndrome::none && next.continues_batch(); --left, ++_sq.retired) {
            const std::uint32_t offset = next.address & next_segment::address_mask;
            if (left == 0 || !is_slot(offset)) {
                return std::nullopt;
            }
            next = link_of(offset);
        }
        if (next.continues_batch()) {
            return next;
        }
        if (_sq.announced == 0) {
            return std::nullopt;
        }
        --_sq.announced;
        return next;
    }

    // False if the CQ is in other hands.
    [[nodiscard]] bool retire_head() {
        const syndrome result = _progress.result;
        const wqe_descriptor head = _sq.head;
        std::optional<link> next;
        if (result == syndrome::none && !_progress.signalled) {
            next = take_successor();
        } else {
            cq_writer writer{_dev, _host, _host.cq_at(_qp.context.send_cqn.load())};
            if (!writer) {
                return false;
            }
            next = take_successor(); // first: once the CQE is out, software may reuse the slot
            const std::uint32_t wqe =
                head.offset | hw::cqe::wqe_units(_host.chip == hw::chip::tavor ? head.units : 0);
            writer.commit(result != syndrome::none
                              ? error_cqe(_qp, true, result, wqe)
                              : hw::cqe{.local_qpn = _qp.context.local_qpn,
                                        .byte_count = hw::be32{_progress.byte_count},
                                        .wqe = hw::be32{wqe},
                                        .opcode = static_cast<std::uint8_t>(head.opcode),
                                        .side = hw::cqe::send_side},
                          result != syndrome::none);
        }
        _progress = {};
        _sq.wait = send_wait::none;
        _sq.has_head = false;
        if (next) {
            set_head(next->address, next->units());
        }
        return true;
    }

    device& _dev;
    host& _host;
    qp& _qp;
    send_queue& _sq;
    send_progress& _progress;
    const std::byte* _ring = nullptr;
};

} // namespace

void announce_sends(device& dev, host& on, qp& pair, hw::doorbell bell) {
    sender{dev, on, pair}.announce(bell);
}

void run_sends(device& dev, host& on, qp& pair) {
    sender{dev, on, pair}.run();
}

} // namespace uhca::hca
