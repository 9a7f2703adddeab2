#include "hca/responder.h"

#include "hca/receive_queue.h"
#include "hca/ring.h"

namespace uhca::hca {
namespace {

using hw::opcode;
using hw::qp_context;
using hw::qp_state;
using hw::syndrome;
using hw::transport;
using memory::copy_result;
using memory::right;

constexpr std::uint32_t grh_bytes = sizeof(ib::global_route_header);

bool has_gid(const port& at, const ib::gid& gid) {
    for (std::uint32_t index = 0; index < at.guids.size(); ++index) {
        if (at.guids[index].get() != 0 && at.gid(index) == gid) {
            return true;
        }
    }
    return false;
}

// Words in private memory are told apart by process and address. Shared ones have an address in
// each process, of which only the offset in the page is common.
claim& claim_on_word(host& on, const memory::span& word) {
    constexpr std::uint64_t smallest_page = 4096;
    constexpr std::uint64_t scatter = 0x9e37'79b9'7f4a'7c15;
    const std::uint64_t identity =
        word.source->in_shared_mapping.get()
            ? word.address % smallest_page
            : word.address ^ (static_cast<std::uint64_t>(word.source->owner.get()) << 48);
    return on.atomic_words[((identity * scatter) >> 32) % on.atomic_words.size()];
}

// One request at one QP, whose rq.holder the caller has.
class response {
public:
    response(device& dev, host& on, qp& pair, const request& incoming)
        : _dev(dev), _host(on), _qp(pair), _request(incoming), _headers(incoming.headers) {}

    [[nodiscard]] bool is_addressed(const destination& to) const {
        const qp_context& context = _qp.context;
        const qp_state state = _qp.state();
        const std::uint32_t port_pkey = context.primary.port_pkey.load();
        if (_qp.number.get() != to.qpn || state < qp_state::rtr || state == qp_state::error ||
            _qp.service() != _headers.service || hw::qp_path::port.of(port_pkey) != to.port) {
            return false;
        }
        port& at = _host.port_at(to.port);
        if (_headers.has_grh && !ib::is_multicast(_headers.dlid) &&
            !has_gid(at, _headers.grh.destination)) {
            return false;
        }
        if (!ib::pkeys_match(
                _headers.pkey,
                at.pkeys[hw::qp_path::pkey_index.of(port_pkey) % at.pkeys.size()].get())) {
            at.pkey_violations.atomic().fetch_add(1);
            return false;
        }
        if (_headers.service == transport::ud) {
            if (_headers.qkey != context.qkey.load()) {
                at.qkey_violations.atomic().fetch_add(1);
                return false;
            }
            return true;
        }
        const auto peer = static_cast<ib::lid>(context.primary.destination.load());
        // A reliable request also needs its answer to find the way back.
        return peer == _headers.slid && (_headers.service == transport::uc ||
                                         (context.remote_qpn.load() == _headers.source_qpn &&
                                          _qp.expected_psn == _headers.psn));
    }

    [[nodiscard]] outcome give(send_progress& progress) {
        if (_headers.service != transport::ud) {
            if (!_qp.established) [[unlikely]] {
                if (_qp.state() == qp_state::rtr) {
                    raise(_dev, _host, _qp, qp_event::established);
                }
                _qp.established = true;
            }
            // All packets but the last must be exactly as long as the responder's MTU.
            const std::uint32_t mtu = qp_context::mtu.of(_qp.context.sizes.load());
            if (mtu != _headers.mtu &&
                _request.length > ib::mtu_bytes(std::min<std::uint32_t>(mtu, _headers.mtu))) {
                return refuse(qp_event::invalid_request);
            }
        } else if (_request.length > ib::mtu_bytes(_host.mtu)) {
            return outcome::silence;
        }
        switch (_request.opcode) {
        case opcode::send:
        case opcode::send_immediate:
            return accept_send();
        case opcode::rdma_write_immediate:
            return accept_write_with_immediate(progress);
        default:
            const outcome result = access_memory();
            if (result == outcome::done) {
                _qp.expected_psn = _request.next_psn();
            }
            return result;
        }
    }

private:
    // An unreliable responder just drops the request.
    [[nodiscard, gnu::cold]] outcome refuse(qp_event why) {
        if (_headers.service == transport::rc) {
            raise(_dev, _host, _qp, why);
        }
        return failure(why == qp_event::access_error ? syndrome::remote_access
                                                     : syndrome::remote_invalid_request);
    }

    [[nodiscard, gnu::cold]] outcome fail_receive(next_receive& receive, syndrome why) {
        if (!receive.fail(why)) {
            return outcome::busy;
        }
        _dev.notify(_host, _qp);
        return failure(why == syndrome::local_length ? syndrome::remote_invalid_request
                                                     : syndrome::remote_operation);
    }

    [[nodiscard]] hw::cqe receive_cqe(const next_receive& receive, std::uint32_t bytes) const {
        using hw::last_packet;
        const bool only = _request.length <= ib::mtu_bytes(_headers.mtu);
        last_packet kind = only ? last_packet::send_only : last_packet::send_last;
        if (_request.opcode == opcode::send_immediate) {
            kind = only ? last_packet::send_only_immediate : last_packet::send_last_immediate;
        } else if (_request.opcode == opcode::rdma_write_immediate) {
            kind = only ? last_packet::write_only_immediate : last_packet::write_last_immediate;
        }
        const bool is_datagram = _headers.service == transport::ud;
        constexpr unsigned service_shift = 5;
        return {.local_qpn = _qp.context.local_qpn,
                .remote_qpn = hw::be32{_headers.source_qpn},
                .source = hw::be32{hw::cqe::service_level(_headers.service_level) |
                                   hw::cqe::has_grh(is_datagram && _headers.has_grh) |
                                   hw::cqe::source_lid(static_cast<std::uint32_t>(_headers.slid))},
                .immediate = _request.opcode == opcode::send ? hw::be32{0} : _request.immediate,
                .byte_count = hw::be32{bytes},
                .wqe = hw::be32{receive.wqe_word()},
                .opcode = static_cast<std::uint8_t>(
                    (static_cast<unsigned>(_headers.service) << service_shift) |
                    hw::cqe::receive_kind(kind))};
    }

    [[nodiscard]] outcome accept_send() {
        next_receive receive{_dev, _host, _qp};
        if (receive.status() != outcome::done) {
            return receive.status();
        }
        const std::uint32_t header = _headers.service == transport::ud ? grh_bytes : 0;
        const std::uint32_t bytes = header + _request.length;
        const std::uint32_t skip = _headers.has_grh ? 0 : header;
        memory::span_list buffer;
        if (const outcome result = receive.scatter(skip, bytes - skip, buffer);
            result != outcome::done) {
            return is_wait(result) ? result : fail_receive(receive, static_cast<syndrome>(result));
        }
        const auto to = buffer.all();
        const auto from = _request.local.all();
        const memory::pinned pins{_dev.reach.pins().of_this_thread(), to, from};
        if (!pins) {
            return outcome::busy;
        }

        // A short copy is made with the CQ in hand, so that the data and the CQE leave together.
        // A long one must not keep other senders out of the CQ.
        cq& queue = receive.completion_queue();
        cq_writer writer;
        std::optional<std::uint32_t> ring_tail;
        if (bytes <= payload_ring::longest_payload) {
            writer = cq_writer{_dev, _host, queue};
            if (!writer) {
                return outcome::busy;
            }
            if (to.size() == 1 && to[0].direct == nullptr) {
                ring_tail = defer_payload(_dev, _host, queue, _qp, to[0], from);
            }
        }
        if (!ring_tail && !to.empty()) {
            if (!empty_rings(_dev, _qp.owner.get(), {&_qp, to})) {
                return outcome::busy;
            }
            const copy_result copied = _dev.reach.copy(to, from);
            if (copied == copy_result::target_failed) {
                writer = {};
                return fail_receive(receive, syndrome::local_protection);
            }
            if (copied != copy_result::done) {
                return after_failed_copy(copied, copy_result::target_failed);
            }
        }
        if (!writer) {
            writer = cq_writer{_dev, _host, queue};
            if (!writer) {
                return outcome::busy;
            }
        }
        receive.complete(writer, receive_cqe(receive, bytes), _request.solicited,
                         _request.next_psn(), ring_tail);
        return outcome::done;
    }

    [[nodiscard]] outcome accept_write_with_immediate(send_progress& progress) {
        next_receive receive{_dev, _host, _qp};
        if (receive.status() != outcome::done) {
            return receive.status();
        }
        // The owner may already be using the data, so it must not be written twice.
        if (!progress.placed) {
            if (const outcome result = access_memory(); result != outcome::done) {
                return result;
            }
            progress.placed = true;
        }
        cq_writer writer{_dev, _host, receive.completion_queue()};
        if (!writer) {
            return outcome::busy;
        }
        receive.complete(writer, receive_cqe(receive, _request.length), _request.solicited,
                         _request.next_psn());
        return outcome::done;
    }

    [[nodiscard]] outcome access_memory() {
        const std::uint32_t enabled = _qp.context.responder.load();
        right needed = right::remote_write;
        bool valid = qp_context::writes.of(enabled);
        if (_request.opcode == opcode::rdma_read) {
            needed = right::remote_read;
            valid = qp_context::reads.of(enabled);
        } else if (_request.opcode == opcode::compare_swap ||
                   _request.opcode == opcode::fetch_add) {
            needed = right::remote_atomic;
            valid = qp_context::atomics.of(enabled) &&
                    _request.remote_address % sizeof(std::uint64_t) == 0;
        }
        if (!valid) {
            return refuse(qp_event::invalid_request);
        }
        if (_request.length == 0) {
            return empty_rings(_dev, _qp.owner.get(), {&_qp}) ? outcome::done : outcome::busy;
        }

        remote_target target; // NOLINT(cppcoreguidelines-pro-type-member-init)
        const keyed_range wanted{_request.rkey, _request.remote_address, _request.length};
        if (const access result =
                check_rkey(_dev, _host, _qp.context.pd.load(), wanted, needed, target);
            result != access::granted) {
            return result == access::busy ? outcome::busy : refuse(qp_event::access_error);
        }
        const std::span<const memory::span> remote{&target.bytes, 1};
        const auto local = _request.local.all();
        const memory::pinned pins{_dev.reach.pins().of_this_thread(), remote, local,
                                  target.through_window()};
        if (!pins || !empty_rings(_dev, _qp.owner.get(), {&_qp, remote})) {
            return outcome::busy;
        }
        if (needed == right::remote_atomic) {
            return operate_on(target.bytes);
        }
        const bool writes = needed == right::remote_write;
        const copy_result copied =
            _dev.reach.copy(writes ? remote : local, writes ? local : remote);
        return copied == copy_result::done
                   ? outcome::done
                   : after_failed_copy(copied, writes ? copy_result::target_failed
                                                      : copy_result::source_failed);
    }

    [[nodiscard]] std::uint64_t result_from(std::uint64_t old) const {
        if (_request.opcode == opcode::fetch_add) {
            return old + _request.swap_or_add;
        }
        return old == _request.compare ? _request.swap_or_add : old;
    }

    [[nodiscard]] outcome operate_on(const memory::span& word) {
        std::uint64_t old = 0;
        const memory::span old_bytes = memory::span::of(&old, sizeof(old));
        {
            const held_claim held{claim_on_word(_host, word), _dev.self};
            if (!held) {
                return outcome::busy;
            }
            if (word.direct != nullptr) {
                const std::atomic_ref target{*reinterpret_cast<std::uint64_t*>(word.direct)};
                old = target.load(std::memory_order_relaxed);
                while (!target.compare_exchange_weak(old, result_from(old))) {
                }
            } else {
                copy_result copied = _dev.reach.copy({&old_bytes, 1}, {&word, 1});
                const std::uint64_t next = result_from(old);
                if (copied == copy_result::done && next != old) {
                    const memory::span next_bytes = memory::span::of(&next, sizeof(next));
                    copied = _dev.reach.copy({&word, 1}, {&next_bytes, 1});
                }
                if (copied != copy_result::done) {
                    return after_failed_copy(copied, copied);
                }
            }
        }
        return _dev.reach.copy(_request.local.all(), {&old_bytes, 1}) == copy_result::done
                   ? outcome::done
                   : failure(syndrome::local_protection);
    }

    // A copy fails when its memory was unmapped unnoticed, or its process has just died.
    [[nodiscard, gnu::cold]] outcome after_failed_copy(copy_result how, copy_result if_remote) {
        if (how == copy_result::out_of_reach) {
            return outcome::busy;
        }
        if (how == copy_result::owner_gone) {
            return outcome::silence;
        }
        return how == if_remote ? refuse(qp_event::access_error)
                                : failure(syndrome::local_protection);
    }

    device& _dev;
    host& _host;
    qp& _qp;
    const request& _request;
    const envelope& _headers;
};

} // namespace

outcome respond(device& dev, const destination& to, const request& incoming,
                send_progress& progress) {
    qp& pair = to.on.qp_at(to.qpn);
    if (to.qpn == 0 || pair.number.get() != to.qpn) {
        return outcome::silence;
    }
    const held_claim held{pair.rq.holder, dev.self};
    if (!held) {
        return outcome::busy;
    }
    response answer{dev, to.on, pair, incoming};
    const outcome result = answer.is_addressed(to) ? answer.give(progress) : outcome::silence;
    // An owner that has ended meanwhile has lost its keys, but a dead host refuses nothing.
    return result == outcome::done || pair.number.get() == to.qpn ? result : outcome::silence;
}

} // namespace uhca::hca
