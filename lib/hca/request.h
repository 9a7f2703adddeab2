// Reading a send WQE: checks it, and gathers all that its responder needs to know. Each word is
// read once, since its owner could be changing it.
#pragma once

#include "hca/key_causes.h"
#include "hca/keys.h"

namespace uhca::hca {

struct request {
    hw::opcode opcode;
    bool solicited;
    hw::be32 immediate;
    std::uint32_t psn;
    std::uint32_t length; // of the data alone
    hw::memory_key rkey;
    std::uint64_t remote_address;
    std::uint64_t swap_or_add;
    std::uint64_t compare;
    // The packet path hands a message over in pieces, each as a request.
    std::uint32_t bytes_before;
    std::uint32_t bytes_after; // of a read or a write, which the key must cover too
    bool continues;

    [[nodiscard]] bool is_send() const {
        return opcode == hw::opcode::send || opcode == hw::opcode::send_immediate;
    }
    [[nodiscard]] bool is_atomic() const {
        return opcode == hw::opcode::compare_swap || opcode == hw::opcode::fetch_add;
    }
    [[nodiscard]] std::uint32_t packets(const route& way) const {
        return ib::packets_for(length, way.headers.mtu);
    }
    [[nodiscard]] std::uint32_t psn_after(std::uint32_t count) const {
        return (psn + count) & ib::psn_mask;
    }
    [[nodiscard]] std::uint32_t next_psn(const route& way) const { return psn_after(packets(way)); }
};

// The data, or for a read or an atomic its destination. A datagram's GRH comes first.
template <bool IsSingle>
using local_spans = memory::span_list<memory::pin_use::requester, IsSingle>;

// False if the queue cannot be mapped. The caller holds the SQ.
[[nodiscard]] bool take_bearings(device& dev, host& on, qp& pair, requester_bearings& found);

// These fill in the route's headers, and have it looked up anew.
void address_connected(host& on, const qp& pair, route& way);
[[nodiscard]] outcome address_datagram(host& on, const qp& pair, const hw::address_vector& vector,
                                       route& way);
void set_grh_length(envelope& headers, hw::opcode operation, std::uint32_t length);

inline constexpr outcome malformed = failure(hw::syndrome::local_qp_operation);

// Beyond the one in which inline data begins.
[[nodiscard]] constexpr std::uint32_t further_inline_units(std::uint32_t length) {
    return (length + hw::data_segment::inline_header_bytes - 1) / hw::wqe_unit;
}

[[nodiscard]] inline datagram_words words_of(const hw::address_vector& vector,
                                             const hw::arbel_datagram_segment& segment) {
    return {vector.port_pd, vector.destination, vector.service, segment.remote_qpn, segment.qkey};
}

class wqe_reader {
public:
    wqe_reader(device& dev, host& on, const qp& pair, bearings& known, const hw::next_segment& wqe,
               std::uint32_t units)
        : _dev(dev), _host(on), _qp(pair), _from(known.from), _way(known.way), _wqe(wqe),
          _at(&wqe + 1), _end(&wqe + units) {}

    // `read` has its opcode and PSN.
    template <typename Spans>
    [[nodiscard, gnu::always_inline]] outcome read(request& read, Spans& local) {
        if (((_from.opcodes >> static_cast<unsigned>(read.opcode)) & 1) == 0) [[unlikely]] {
            return reject<Spans>(malformed,
                                 "{} is not possible on this {} QP: its type or its max_rd_atomic "
                                 "of 0 rules that out",
                                 read.opcode, _from.service);
        }
        read.solicited = hw::next_segment::solicited.of(_wqe.flags.load());
        if (read.opcode == hw::opcode::send_immediate ||
            read.opcode == hw::opcode::rdma_write_immediate) {
            read.immediate = hw::be32{_wqe.immediate.load()};
        }
        const bool is_datagram = read.is_send() && _from.service == hw::transport::ud;
        if (const outcome result =
                is_datagram ? read_destination(read, local) : read_remote<Spans>(read);
            result != outcome::done) [[unlikely]] {
            return result;
        }
        if (const outcome result = read_data(read, local); result != outcome::done) [[unlikely]] {
            return result;
        }
        if (read.is_atomic() && read.length != sizeof(std::uint64_t)) [[unlikely]] {
            return reject<Spans>(failure(hw::syndrome::local_length),
                                 "{} needs 8 bytes for its result, and has {}", read.opcode,
                                 read.length);
        }
        if (!Spans::is_single && is_datagram && _way.headers.has_grh) {
            set_grh_length(_way.headers, read.opcode, read.length);
        }
        return outcome::done;
    }

private:
    // The code for single spans leaves each failure to the general code, which says why.
    template <typename Spans, typename... Facts>
    [[nodiscard, gnu::always_inline]] outcome reject(outcome why, cause<sizeof...(Facts)> clause,
                                                     Facts... facts) const {
        if constexpr (Spans::is_single) {
            return outcome::not_single;
        }
        say_why(_dev, fate::failed, only(_host, _qp), clause, facts...);
        return why;
    }

    template <typename Spans>
    [[nodiscard, gnu::always_inline]] outcome reject_as_short() const {
        return reject<Spans>(malformed, "a WQE is malformed: it ends before its last segment");
    }

    template <typename Spans>
    [[nodiscard, gnu::always_inline]] outcome
    reject_key(key_use use, const request& read, memory::right needed, keyed_range wanted) const {
        if constexpr (Spans::is_single) {
            return outcome::not_single;
        }
        explain_denial(_dev, fate::failed, only(_host, _qp), _from.keys,
                       {use, read.opcode, needed, wanted.key, wanted.iova, wanted.length});
        return failure(hw::syndrome::local_protection);
    }

    // Null if the WQE ends too soon.
    template <typename Segment>
    [[nodiscard, gnu::always_inline]] const Segment* take(std::size_t units = sizeof(Segment) /
                                                                              hw::wqe_unit) {
        if (static_cast<std::size_t>(_end - _at) < units) [[unlikely]] {
            return nullptr;
        }
        return reinterpret_cast<const Segment*>(std::exchange(_at, _at + units));
    }

    template <typename Spans>
    [[nodiscard, gnu::always_inline]] outcome read_remote(request& read) {
        if (_way.generation != _from.generation) [[unlikely]] {
            address_connected(_host, _qp, _way);
        }
        if (read.is_send()) {
            return outcome::done;
        }
        const auto* remote = take<hw::remote_segment>();
        if (remote == nullptr) [[unlikely]] {
            return reject_as_short<Spans>();
        }
        read.remote_address = remote->address.load();
        read.rkey = hw::memory_key{remote->rkey.load()};
        if (read.is_atomic()) {
            const auto* operands = take<hw::atomic_segment>();
            if (operands == nullptr) [[unlikely]] {
                return reject_as_short<Spans>();
            }
            read.swap_or_add = operands->swap_or_add.load();
            read.compare = operands->compare.load();
        }
        return outcome::done;
    }

    template <typename Spans>
    [[nodiscard, gnu::always_inline]] outcome read_destination(const request& read, Spans& local) {
        // The QPN and the Q_Key lie at the same offsets on both chips.
        const auto* segment = take<hw::arbel_datagram_segment>();
        if (segment == nullptr) [[unlikely]] {
            return reject_as_short<Spans>();
        }
        const hw::address_vector* vector = &segment->vector;
        hw::address_vector fetched; // NOLINT(cppcoreguidelines-pro-type-member-init)
        if (_from.chip == hw::chip::tavor) {
            vector = &fetched;
            const auto& tavors = *reinterpret_cast<const hw::tavor_datagram_segment*>(segment);
            if (const outcome result = fetch_vector(_dev, _from.keys, tavors, fetched);
                result != outcome::done) [[unlikely]] {
                return result == outcome::busy
                           ? result
                           : reject_key<Spans>(key_use::address_vector, read,
                                               memory::right::local_read,
                                               {hw::memory_key{tavors.vector_lkey.load()},
                                                tavors.vector_address.load(), sizeof(fetched)});
            }
        }
        const datagram_words words = words_of(*vector, *segment);
        if (_way.generation != _from.generation || _way.headers.has_grh || words != _way.datagram)
            [[unlikely]] {
            _way.datagram = words;
            if (const outcome result = address_datagram(_host, _qp, *vector, _way);
                result != outcome::done) {
                const std::uint32_t port_pd = words.port_pd.value();
                return reject<Spans>(
                    result,
                    "the address handle is for port {} and PD {}, but the QP has port {} and PD {}",
                    hw::address_vector::port.of(port_pd), hw::address_vector::pd.of(port_pd),
                    hw::qp_path::port.of(_qp.context.primary.port_pkey.load()), _from.keys.pd);
            }
            if (_way.headers.has_grh) {
                if constexpr (Spans::is_single) {
                    return outcome::not_single;
                }
                local.append() = memory::span::of(&_way.headers.grh, sizeof(_way.headers.grh));
            }
        }
        return outcome::done;
    }

    [[nodiscard]] static outcome fetch_vector(device& dev, const key_space& keys,
                                              const hw::tavor_datagram_segment& segment,
                                              hw::address_vector& vector);

    template <typename Spans>
    [[nodiscard, gnu::always_inline]] outcome add_inline(const hw::data_segment& segment,
                                                         std::uint32_t length, bool is_written,
                                                         Spans& local) {
        if (is_written) [[unlikely]] {
            return reject<Spans>(malformed, "a read or an atomic cannot have inline data");
        }
        if (take<hw::next_segment>(further_inline_units(length)) == nullptr) [[unlikely]] {
            return reject_as_short<Spans>();
        }
        if (length != 0) {
            local.append() = memory::span::of(&segment.lkey, length);
        }
        return outcome::done;
    }

    template <typename Spans>
    [[nodiscard, gnu::always_inline]] outcome
    add_keyed(const request& read, const hw::data_segment& segment, std::uint32_t length,
              bool is_written, Spans& local) {
        memory::span& part = local.append();
        const keyed_range wanted{hw::memory_key{segment.lkey.load()}, segment.address.load(),
                                 length};
        const auto needed = is_written ? memory::right::local_write : memory::right::local_read;
        const access result =
            check_region(_dev, _from.keys, wanted, needed, local.last_pin(), part);
        if (result == access::denied) [[unlikely]] {
            return reject_key<Spans>(key_use::local_buffer, read, needed, wanted);
        }
        return result == access::granted ? outcome::done : outcome::busy;
    }

    template <typename Spans>
    [[nodiscard, gnu::always_inline]] outcome read_data(request& read, Spans& local) {
        const bool is_written = read.is_atomic() || read.opcode == hw::opcode::rdma_read;
        std::uint64_t total = 0;
        while (_at < _end) {
            if (local.is_full()) [[unlikely]] {
                return reject<Spans>(malformed, "a WQE is malformed: it has too many segments");
            }
            const auto* segment = reinterpret_cast<const hw::data_segment*>(_at++);
            const std::uint32_t byte_count = segment->byte_count.load();
            const bool is_inline = hw::data_segment::is_inline.of(byte_count);
            const std::uint32_t length = is_inline ? hw::data_segment::inline_length.of(byte_count)
                                                   : segment_bytes(byte_count);
            total += length;
            if (total > _from.longest_message) [[unlikely]] {
                return reject<Spans>(
                    failure(hw::syndrome::local_length),
                    "{} of {} exceeds the {} that a message on this {} QP may have", read.opcode,
                    fact::bytes(total), fact::bytes(_from.longest_message), _from.service);
            }
            const outcome result = is_inline ? add_inline(*segment, length, is_written, local)
                                             : add_keyed(read, *segment, length, is_written, local);
            if (result != outcome::done) [[unlikely]] {
                return result;
            }
            if constexpr (Spans::is_single) {
                break;
            }
        }
        read.length = static_cast<std::uint32_t>(total);
        return Spans::is_single && (_at < _end || total == 0) ? outcome::not_single : outcome::done;
    }

    device& _dev;
    host& _host;
    const qp& _qp;
    const requester_bearings& _from;
    route& _way;
    const hw::next_segment& _wqe;
    const hw::next_segment* _at; // any segment is a whole number of these
    const hw::next_segment* _end;
};

} // namespace uhca::hca
