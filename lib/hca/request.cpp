#include "hca/request.h"

namespace uhca::hca {
namespace {

using hw::address_vector;
using hw::opcode;
using hw::qp_context;
using hw::syndrome;
using hw::transport;

constexpr outcome malformed = failure(syndrome::local_qp_operation);

class segment_reader {
public:
    segment_reader(const hw::next_segment& wqe, std::uint32_t units)
        : _at(reinterpret_cast<const std::byte*>(&wqe + 1)),
          _end(reinterpret_cast<const std::byte*>(&wqe + units)) {}

    [[nodiscard]] bool at_end() const { return _at >= _end; }

    // Null if the WQE ends too soon.
    [[nodiscard]] const std::byte* take(std::size_t bytes) {
        return static_cast<std::size_t>(_end - _at) < bytes ? nullptr
                                                            : std::exchange(_at, _at + bytes);
    }
    template <typename Segment>
    [[nodiscard]] const Segment* take() {
        return reinterpret_cast<const Segment*>(take(sizeof(Segment)));
    }

private:
    const std::byte* _at;
    const std::byte* _end;
};

// A QP's path and an address vector share these words.
template <typename Path>
void address(const port& from, const Path& path, envelope& headers) {
    const std::uint32_t destination = path.destination.load();
    const std::uint32_t service = path.service.load();
    headers.slid = from.lid.get();
    headers.dlid = static_cast<ib::lid>(address_vector::dlid.of(destination));
    headers.service_level = static_cast<std::uint8_t>(address_vector::service_level.of(service));
    headers.has_grh = address_vector::has_grh.of(destination);
    if (headers.has_grh) [[unlikely]] {
        using grh = ib::global_route_header;
        const std::uint32_t route = path.route.load();
        headers.grh = {hw::be32{grh::version.with(service, grh::ip_version)},
                       hw::be32{grh::next_header(grh::transport_header) |
                                grh::hop_limit(address_vector::hop_limit.of(route))},
                       from.gid(address_vector::gid_index.of(route)), path.dgid};
    }
}

outcome fetch_vector(device& dev, host& on, std::uint32_t pd,
                     const hw::tavor_datagram_segment& segment, address_vector& vector) {
    memory::span from{};
    const keyed_range wanted{hw::memory_key{segment.vector_lkey.load()},
                             segment.vector_address.load(), sizeof(vector)};
    if (const access result = check_region(dev, on, pd, wanted, memory::right::local_read, from);
        result != access::granted) {
        return refusal(result, syndrome::local_protection);
    }
    const memory::span to = memory::span::of(&vector, sizeof(vector));
    const memory::pinned pins{dev.reach.pins().of_this_thread(), {&from, 1}, {}};
    if (!pins) {
        return outcome::busy;
    }
    return dev.reach.copy({&to, 1}, {&from, 1}) == memory::copy_result::done
               ? outcome::done
               : failure(syndrome::local_protection);
}

outcome read_destination(device& dev, host& on, qp& pair, std::uint32_t port_number,
                         segment_reader& segments, request& read) {
    // The QPN and the Q_Key lie at the same offsets on both chips.
    const auto* segment = segments.take<hw::arbel_datagram_segment>();
    if (segment == nullptr) {
        return malformed;
    }
    const std::uint32_t pd = pair.context.pd.load();
    address_vector vector = segment->vector;
    if (on.chip == hw::chip::tavor) {
        const auto& indirect = *reinterpret_cast<const hw::tavor_datagram_segment*>(segment);
        if (const outcome result = fetch_vector(dev, on, pd, indirect, vector);
            result != outcome::done) {
            return result;
        }
    }
    if (address_vector::port.of(vector.port_pd.value()) != port_number ||
        address_vector::pd.of(vector.port_pd.value()) != pd) {
        return malformed;
    }
    envelope& headers = read.headers;
    address(on.port_at(port_number), vector, headers);
    headers.destination_qpn = hw::cqe::source_qpn.of(segment->remote_qpn.load());
    const std::uint32_t qkey = segment->qkey.load();
    headers.qkey = (qkey & ib::controlled_qkey) != 0 ? pair.context.qkey.load() : qkey;
    if (headers.has_grh) {
        read.local.append() = memory::span::of(&headers.grh, sizeof(headers.grh));
    }
    return outcome::done;
}

bool may_issue(opcode operation, transport service, std::uint32_t rights) {
    switch (operation) {
    case opcode::send:
    case opcode::send_immediate:
        return true;
    case opcode::rdma_write:
    case opcode::rdma_write_immediate:
        return service != transport::ud && qp_context::writes.of(rights);
    case opcode::rdma_read:
        return service == transport::rc && qp_context::reads.of(rights);
    case opcode::compare_swap:
    case opcode::fetch_add:
        return service == transport::rc && qp_context::atomics.of(rights);
    default:
        return false;
    }
}

outcome read_data(device& dev, host& on, qp& pair, segment_reader& segments, bool is_written,
                  request& read) {
    const std::uint32_t pd = pair.context.pd.load();
    const memory::right right = is_written ? memory::right::local_write : memory::right::local_read;
    const std::uint64_t longest = std::uint64_t{1}
                                  << qp_context::log_max_message.of(pair.context.sizes.load());
    std::uint64_t total = 0;
    while (!segments.at_end()) {
        const auto* segment = segments.take<hw::data_segment>();
        const std::uint32_t byte_count = segment->byte_count.load();
        if (read.local.all().size() == memory::max_spans) {
            return malformed;
        }
        const bool is_inline = hw::data_segment::is_inline.of(byte_count);
        const std::uint32_t length =
            is_inline ? hw::data_segment::inline_length.of(byte_count) : segment_bytes(byte_count);
        total += length;
        if (total > longest) {
            return failure(syndrome::local_length);
        }
        if (is_inline) {
            const std::uint32_t further_units =
                (length + hw::data_segment::inline_header_bytes - 1) / hw::wqe_unit;
            if (is_written || segments.take(std::size_t{further_units} * hw::wqe_unit) == nullptr) {
                return malformed;
            }
            if (length != 0) {
                read.local.append() = memory::span::of(&segment->lkey, length);
            }
            continue;
        }
        const keyed_range wanted{hw::memory_key{segment->lkey.load()}, segment->address.load(),
                                 length};
        if (const access result = check_region(dev, on, pd, wanted, right, read.local.append());
            result != access::granted) {
            return refusal(result, syndrome::local_protection);
        }
    }
    read.length = static_cast<std::uint32_t>(total);
    return outcome::done;
}

} // namespace

outcome read_request(device& dev, host& on, qp& pair, const hw::next_segment& wqe, request& read) {
    const qp_context& context = pair.context;
    const opcode operation = pair.sq.head.opcode;
    const transport service = pair.service();
    if (!may_issue(operation, service, context.requester.load())) {
        return malformed;
    }
    read.opcode = operation;
    read.solicited = hw::next_segment::solicited.of(wqe.flags.load());
    read.immediate = hw::be32{wqe.immediate.load()};

    const std::uint32_t port_pkey = context.primary.port_pkey.load();
    const std::uint32_t port_number = hw::qp_path::port.of(port_pkey);
    const port& from = on.port_at(port_number);
    envelope& headers = read.headers;
    headers.service = service;
    headers.mtu = static_cast<std::uint8_t>(qp_context::mtu.of(context.sizes.load()));
    headers.pkey = from.pkeys[hw::qp_path::pkey_index.of(port_pkey) % from.pkeys.size()].get();
    headers.source_qpn = context.local_qpn.load();
    headers.psn = pair.sq.psn;

    segment_reader segments{wqe, pair.sq.head.units};
    if (service == transport::ud) {
        if (const outcome result = read_destination(dev, on, pair, port_number, segments, read);
            result != outcome::done) {
            return result;
        }
    } else {
        address(from, context.primary, headers);
        headers.destination_qpn = context.remote_qpn.load();
    }

    if (operation != opcode::send && operation != opcode::send_immediate) {
        const auto* remote = segments.take<hw::remote_segment>();
        if (remote == nullptr) {
            return malformed;
        }
        read.remote_address = remote->address.load();
        read.rkey = hw::memory_key{remote->rkey.load()};
    }
    const bool is_atomic = operation == opcode::compare_swap || operation == opcode::fetch_add;
    if (is_atomic) {
        const auto* operands = segments.take<hw::atomic_segment>();
        if (operands == nullptr) {
            return malformed;
        }
        read.swap_or_add = operands->swap_or_add.load();
        read.compare = operands->compare.load();
    }

    const bool is_written = is_atomic || operation == opcode::rdma_read;
    if (const outcome result = read_data(dev, on, pair, segments, is_written, read);
        result != outcome::done) {
        return result;
    }
    if (is_atomic && read.length != sizeof(std::uint64_t)) {
        return failure(syndrome::local_length);
    }
    if (service == transport::ud && headers.has_grh) {
        const std::uint32_t padded = (read.length + 3) & ~3U;
        const std::uint32_t immediate = operation == opcode::send_immediate ? 4 : 0;
        headers.grh.payload = hw::be32{ib::global_route_header::payload_length.with(
            headers.grh.payload.value(), padded + immediate + ib::datagram_overhead_bytes)};
    }
    return from.active.get() ? outcome::done : outcome::silence;
}

} // namespace uhca::hca
