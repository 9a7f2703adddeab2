#include "hca/request.h"

#include "hca/completion.h"
#include "hca/paths.h"

namespace uhca::hca {
namespace {

using hw::address_vector;
using hw::opcode;
using hw::qp_context;
using hw::transport;

std::uint32_t issuable_opcodes(transport service, std::uint32_t rights) {
    const auto bits_if = [](bool allowed, auto... operations) {
        return allowed ? ((1U << static_cast<unsigned>(operations)) | ...) : 0;
    };
    return bits_if(true, opcode::send, opcode::send_immediate) |
           bits_if(service != transport::ud && qp_context::writes.of(rights), opcode::rdma_write,
                   opcode::rdma_write_immediate) |
           bits_if(service == transport::rc && qp_context::reads.of(rights), opcode::rdma_read) |
           bits_if(service == transport::rc && qp_context::atomics.of(rights), opcode::compare_swap,
                   opcode::fetch_add);
}

// A QP's path and an address vector share the words that this reads.
template <typename Path>
void address(host& on, const qp& pair, const Path& path, route& way) {
    const qp_context& context = pair.context;
    const path_view own = view_of(on, context.primary);
    const port& from = own.from;
    const std::uint32_t destination = path.destination.load();
    const std::uint32_t service = path.service.load();
    way.generation = 0;
    way.origin = from.link;

    envelope& headers = way.headers;
    headers.service = pair.service();
    headers.mtu = static_cast<std::uint8_t>(qp_context::mtu.of(context.sizes.load()));
    headers.pkey = own.pkey;
    headers.source_qpn = context.local_qpn.load();
    headers.slid = from.lid_with(address_vector::source_path_bits.of(destination));
    headers.dlid = static_cast<ib::lid>(address_vector::dlid.of(destination));
    headers.service_level = static_cast<std::uint8_t>(address_vector::service_level.of(service));
    headers.has_grh = address_vector::has_grh.of(destination);
    if (headers.has_grh) {
        using grh = ib::global_route_header;
        const std::uint32_t route = path.route.load();
        headers.grh = {hw::be32{grh::version.with(service, grh::ip_version)},
                       hw::be32{grh::next_header(grh::transport_header) |
                                grh::hop_limit(address_vector::hop_limit.of(route))},
                       from.gid(address_vector::gid_index.of(route)), path.dgid};
    }
}

} // namespace

[[gnu::noinline]] bool take_bearings(device& dev, host& on, qp& pair, requester_bearings& found) {
    const std::uint64_t generation = dev.state.generation.observe();
    const qp_context& context = pair.context;
    const auto* wqes = dev.at<std::byte>(pair.sq.buffer);
    const std::uint32_t rights = context.requester.load();
    found = {wqes != nullptr ? generation : 0,
             wqes,
             keys_of(dev, on, pair.owner.get(), context.pd.load()),
             bearings_of(on, on.cq_at(context.send_cqn.load())),
             1U << qp_context::log_max_message.of(context.sizes.load()),
             issuable_opcodes(pair.service(), rights),
             pair.service(),
             on.chip,
             qp_context::signal_all.of(rights)};
    return wqes != nullptr;
}

[[gnu::noinline]] void address_connected(host& on, const qp& pair, route& way) {
    address(on, pair, pair.context.primary, way);
    way.headers.destination_qpn = pair.context.remote_qpn.load();
}

[[gnu::noinline]] outcome address_datagram(host& on, const qp& pair, const address_vector& vector,
                                           route& way) {
    const qp_context& context = pair.context;
    address(on, pair, vector, way);
    const std::uint32_t qkey = way.datagram.qkey.value();
    way.headers.qkey = (qkey & ib::controlled_qkey) != 0 ? context.qkey.load() : qkey;
    way.headers.destination_qpn = hw::cqe::source_qpn.of(way.datagram.qpn.value());
    const std::uint32_t port_pd = way.datagram.port_pd.value();
    return address_vector::port.of(port_pd) ==
                       hw::qp_path::port.of(context.primary.port_pkey.load()) &&
                   address_vector::pd.of(port_pd) == context.pd.load()
               ? outcome::done
               : malformed;
}

void set_grh_length(envelope& headers, opcode operation, std::uint32_t length) {
    const std::uint32_t padded = (length + 3) & ~3U;
    const std::uint32_t immediate = operation == opcode::send_immediate ? 4 : 0;
    headers.grh.payload = hw::be32{ib::global_route_header::payload_length.with(
        headers.grh.payload.value(), padded + immediate + ib::datagram_overhead_bytes)};
}

[[gnu::noinline]] outcome wqe_reader::fetch_vector(device& dev, const key_space& keys,
                                                   const hw::tavor_datagram_segment& segment,
                                                   address_vector& vector) {
    memory::span_list<memory::pin_use::window, true> from;
    memory::span& found = from.append();
    const keyed_range wanted{hw::memory_key{segment.vector_lkey.load()},
                             segment.vector_address.load(), sizeof(vector)};
    if (const access result =
            check_region(dev, keys, wanted, memory::right::local_read, from.last_pin(), found);
        result != access::granted) {
        return refusal(result, hw::syndrome::local_protection);
    }
    if (found.direct != nullptr) [[likely]] {
        std::memcpy(&vector, found.direct, sizeof(vector));
        return outcome::done;
    }
    const std::array to{memory::span::of(&vector, sizeof(vector))};
    return dev.reach.copy(std::span{to}, from.all()) == memory::copy_result::done
               ? outcome::done
               : failure(hw::syndrome::local_protection);
}

} // namespace uhca::hca
