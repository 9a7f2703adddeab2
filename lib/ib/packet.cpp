#include "ib/packet.h"

#include "ib/packet_layout.h"

#include <algorithm>
#include <cstring>
#include <isa-l/crc.h>

namespace uhca::ib {
namespace {

using namespace layout;
using grh = global_route_header;
using hw::transport;

// What follows the BTH.
struct contents {
    bool has_deth;
    bool has_reth;
    bool has_atomic;
    bool has_aeth;
    bool has_original;
    bool has_immediate;
    bool has_payload;

    [[nodiscard]] std::size_t header_bytes() const {
        return (has_deth ? sizeof(deth) : 0) + (has_reth ? sizeof(reth) : 0) +
               (has_atomic ? sizeof(atomic_eth) : 0) + (has_aeth ? sizeof(aeth) : 0) +
               (has_original ? sizeof(double_word) : 0) + (has_immediate ? sizeof(be32) : 0);
    }
};

contents contents_of(const packet_headers& headers) {
    using enum operation;
    const auto is = [&headers](auto... kinds) { return ((headers.kind == kinds) || ...); };
    return {.has_deth = headers.service == transport::ud,
            .has_reth = is(write_first, write_only, write_only_immediate, read_request),
            .has_atomic = is(compare_swap, fetch_add),
            .has_aeth = is_response(headers.kind) && !is(read_response_middle),
            .has_original = is(atomic_acknowledge),
            .has_immediate = is(send_last_immediate, send_only_immediate, write_last_immediate,
                                write_only_immediate),
            .has_payload = headers.kind < acknowledge && !is(read_request)};
}

bool exists(transport service, operation kind) {
    switch (service) {
    case transport::rc:
        return kind <= operation::fetch_add;
    case transport::uc:
        return kind <= operation::write_only_immediate;
    case transport::ud:
        return kind == operation::send_only || kind == operation::send_only_immediate;
    }
    return false;
}

constexpr std::size_t padding_for(std::size_t payload_bytes) {
    return -payload_bytes % 4;
}

constexpr std::size_t route_bytes(bool has_grh) {
    return sizeof(lrh) + (has_grh ? sizeof(grh) : 0);
}

// Their callers have checked the lengths.
template <typename Header>
Header take(std::span<const std::byte>& bytes) {
    Header header{};
    std::memcpy(&header, bytes.data(), sizeof(header));
    bytes = bytes.subspan(sizeof(header));
    return header;
}

template <typename Header>
void put(std::span<std::byte>& bytes, const Header& header) {
    std::memcpy(bytes.data(), &header, sizeof(header));
    bytes = bytes.subspan(sizeof(header));
}

// Fields that a switch or a router may change count as ones. With a GRH that is the whole LRH.
std::array<std::byte, invariant_crc_bytes> invariant_crc(std::span<const std::byte> whole) {
    const auto with_ones = [](be32 word, std::uint32_t mask) { return be32{word.value() | mask}; };
    std::span<const std::byte> rest = whole.first(whole.size() - invariant_crc_bytes);
    std::array<std::byte, route_bytes(true) + sizeof(bth)> masked{};
    std::span<std::byte> unused{masked};

    const auto local = take<lrh>(rest);
    if (lrh::has_grh.of(local.destination.value())) {
        auto global = take<grh>(rest);
        global.flow = with_ones(global.flow, ~grh::version(~0U));
        global.payload = with_ones(global.payload, grh::hop_limit(~0U));
        put(unused, lrh{be32{~0U}, be32{~0U}});
        put(unused, global);
    } else {
        put(unused, lrh{with_ones(local.destination, lrh::virtual_lane(0xff)), local.source});
    }
    auto base = take<bth>(rest);
    base.destination = with_ones(base.destination, bth::variant(~0U));
    put(unused, base);

    const auto add = [](std::uint32_t crc, std::span<const std::byte> bytes) {
        return crc32_gzip_refl(crc, reinterpret_cast<const unsigned char*>(bytes.data()),
                               bytes.size());
    };
    const std::uint32_t crc =
        add(add(0, std::span{masked}.first(masked.size() - unused.size())), rest);
    return {static_cast<std::byte>(crc), static_cast<std::byte>(crc >> 8),
            static_cast<std::byte>(crc >> 16), static_cast<std::byte>(crc >> 24)};
}

void put_extensions(std::span<std::byte>& rest, const packet_headers& headers) {
    const contents parts = contents_of(headers);
    const double_word address = double_word::of(headers.address);
    if (parts.has_deth) {
        put(rest, deth{be32{headers.qkey}, be32{deth::qpn(headers.source_qpn)}});
    }
    if (parts.has_reth) {
        put(rest, reth{address, be32{headers.rkey}, be32{headers.dma_length}});
    }
    if (parts.has_atomic) {
        put(rest, atomic_eth{address, be32{headers.rkey}, double_word::of(headers.swap_or_add),
                             double_word::of(headers.compare)});
    }
    if (parts.has_aeth) {
        put(rest, aeth{be32{aeth::verdict(headers.verdict) | aeth::code(headers.verdict_code) |
                            aeth::message_sequence(headers.message_sequence)}});
    }
    if (parts.has_original) {
        put(rest, double_word::of(headers.original_value));
    }
    if (parts.has_immediate) {
        put(rest, headers.immediate);
    }
}

void take_extensions(std::span<const std::byte>& rest, contents parts, packet_headers& headers) {
    if (parts.has_deth) {
        const auto datagram = take<deth>(rest);
        headers.qkey = datagram.qkey.value();
        headers.source_qpn = deth::qpn.of(datagram.source.value());
    }
    if (parts.has_reth) {
        const auto remote = take<reth>(rest);
        headers.address = remote.address.value();
        headers.rkey = remote.rkey.value();
        headers.dma_length = remote.dma_length.value();
    }
    if (parts.has_atomic) {
        const auto atomic = take<atomic_eth>(rest);
        headers.address = atomic.address.value();
        headers.rkey = atomic.rkey.value();
        headers.swap_or_add = atomic.swap_or_add.value();
        headers.compare = atomic.compare.value();
    }
    if (parts.has_aeth) {
        const std::uint32_t word = take<aeth>(rest).word.value();
        headers.verdict = aeth::verdict.of(word);
        headers.verdict_code = aeth::code.of(word);
        headers.message_sequence = aeth::message_sequence.of(word);
    }
    if (parts.has_original) {
        headers.original_value = take<double_word>(rest).value();
    }
    if (parts.has_immediate) {
        headers.immediate = take<be32>(rest);
    }
}

packet_fault take_routes(std::span<const std::byte>& rest, packet_headers& headers) {
    const local_route route = local_route_of(rest);
    const std::size_t total = rest.size();
    const std::uint32_t first = take<lrh>(rest).destination.value();
    headers = {.virtual_lane = route.virtual_lane,
               .service_level = route.service_level,
               .dlid = route.dlid,
               .slid = route.slid,
               .has_grh = lrh::has_grh.of(first)};
    if (lrh::version.of(first) != 0) {
        return packet_fault::unknown_version;
    }
    if (!lrh::has_transport.of(first)) {
        return packet_fault::not_transport;
    }
    if (route.packet_bytes != total ||
        total < route_bytes(headers.has_grh) + sizeof(bth) + invariant_crc_bytes) {
        return packet_fault::wrong_length;
    }
    if (!headers.has_grh) {
        return packet_fault::none;
    }
    headers.grh = take<grh>(rest);
    if (grh::version.of(headers.grh.flow.value()) != grh::ip_version) {
        return packet_fault::unknown_version;
    }
    if (grh::next_header.of(headers.grh.payload.value()) != grh::transport_header) {
        return packet_fault::not_transport;
    }
    return grh::payload_length.of(headers.grh.payload.value()) == rest.size()
               ? packet_fault::none
               : packet_fault::wrong_length;
}

} // namespace

std::size_t encoded_bytes(const packet_headers& headers, std::size_t payload_bytes) {
    return route_bytes(headers.has_grh) + sizeof(bth) + contents_of(headers).header_bytes() +
           payload_bytes + padding_for(payload_bytes) + invariant_crc_bytes;
}

std::span<std::byte> encode_headers(const packet_headers& headers, std::size_t payload_bytes,
                                    std::span<std::byte> whole) {
    const auto padding = static_cast<std::uint32_t>(padding_for(payload_bytes));
    std::span<std::byte> rest = whole;
    put(rest, lrh{be32{lrh::virtual_lane(headers.virtual_lane) |
                       lrh::service_level(headers.service_level) | lrh::has_transport(true) |
                       lrh::has_grh(headers.has_grh) | lrh::dlid(headers.dlid)},
                  be32{lrh::words(static_cast<std::uint32_t>(whole.size() / 4)) |
                       lrh::slid(headers.slid)}});
    if (headers.has_grh) {
        const auto following = static_cast<std::uint32_t>(rest.size() - sizeof(grh));
        put(rest,
            grh{be32{grh::version.with(headers.grh.flow.value(), grh::ip_version)},
                be32{grh::payload_length(following) | grh::next_header(grh::transport_header) |
                     grh::hop_limit(headers.grh.payload.value())},
                headers.grh.source, headers.grh.destination});
    }
    put(rest, bth{be32{bth::service(headers.service) | bth::kind(headers.kind) |
                       bth::solicited(headers.solicited) | bth::migrated(headers.migrated) |
                       bth::padding(padding) | bth::pkey(headers.pkey)},
                  be32{bth::qpn(headers.destination_qpn)},
                  be32{bth::wants_ack(headers.wants_ack) | bth::psn(headers.psn)}});
    put_extensions(rest, headers);
    std::ranges::fill(rest.subspan(payload_bytes, padding), std::byte{});
    return rest.first(payload_bytes);
}

void seal(std::span<std::byte> whole) {
    std::ranges::copy(invariant_crc(whole), whole.last(invariant_crc_bytes).begin());
}

std::span<std::byte> encode(const packet& content, std::span<std::byte> out) {
    const std::size_t length = content.payload.size();
    const std::span whole = out.first(encoded_bytes(content.headers, length));
    std::ranges::copy(content.payload, encode_headers(content.headers, length, whole).begin());
    seal(whole);
    return whole;
}

packet_fault decode_own(std::span<const std::byte> bytes, packet& found) {
    if (bytes.size() < shortest_packet || bytes.size() > longest_packet) {
        return packet_fault::wrong_length;
    }
    packet_headers& headers = found.headers;
    std::span<const std::byte> rest = bytes;
    if (const packet_fault fault = take_routes(rest, headers); fault != packet_fault::none) {
        return fault;
    }

    const auto base = take<bth>(rest);
    const std::uint32_t first = base.opcode.value();
    headers.service = bth::service.of(first);
    headers.kind = bth::kind.of(first);
    headers.solicited = bth::solicited.of(first);
    headers.migrated = bth::migrated.of(first);
    headers.pkey = bth::pkey.of(first);
    headers.destination_qpn = bth::qpn.of(base.destination.value());
    headers.wants_ack = bth::wants_ack.of(base.sequence.value());
    headers.psn = bth::psn.of(base.sequence.value());
    if (bth::version.of(first) != 0) {
        return packet_fault::unknown_version;
    }
    if (!exists(headers.service, headers.kind)) {
        return packet_fault::unknown_opcode;
    }

    const contents parts = contents_of(headers);
    const std::size_t trailer = bth::padding.of(first) + invariant_crc_bytes;
    if (rest.size() < parts.header_bytes() + trailer) {
        return packet_fault::wrong_length;
    }
    take_extensions(rest, parts, headers);
    found.payload = rest.first(rest.size() - trailer);
    return found.payload.size() <= (parts.has_payload ? longest_packet_payload : 0)
               ? packet_fault::none
               : packet_fault::wrong_length;
}

packet_fault decode(std::span<const std::byte> bytes, packet& found) {
    const packet_fault fault = decode_own(bytes, found);
    if (fault == packet_fault::none &&
        !std::ranges::equal(invariant_crc(bytes), bytes.last(invariant_crc_bytes))) {
        return packet_fault::wrong_crc;
    }
    return fault;
}

std::string_view describe(packet_fault fault) {
    switch (fault) {
    case packet_fault::none:
        break;
    case packet_fault::wrong_length:
        return "has a length that contradicts its headers";
    case packet_fault::unknown_version:
        return "has a header of an unknown version";
    case packet_fault::not_transport:
        return "is not of the InfiniBand transport";
    case packet_fault::unknown_opcode:
        return "has an opcode that this device does not know";
    case packet_fault::wrong_crc:
        return "has a wrong ICRC";
    }
    return "is well formed";
}

local_route local_route_of(std::span<const std::byte> bytes) {
    const auto header = take<lrh>(bytes);
    const std::uint32_t first = header.destination.value();
    const std::uint32_t second = header.source.value();
    return {lrh::virtual_lane.of(first), lrh::service_level.of(first), lrh::dlid.of(first),
            lrh::slid.of(second), std::size_t{4} * lrh::words.of(second)};
}

// No library has this polynomial, x^16 + x^12 + x^3 + x + 1. Bits enter lowest first.
std::array<std::byte, 2> variant_crc(std::span<const std::byte> whole) {
    static constexpr auto steps = [] {
        constexpr std::uint32_t reflected_polynomial = 0xd008;
        std::array<std::uint16_t, 256> table{};
        for (std::uint32_t index = 0; index < table.size(); ++index) {
            std::uint32_t crc = index;
            for (int bit = 0; bit < 8; ++bit) {
                crc = (crc >> 1) ^ ((crc & 1) * reflected_polynomial);
            }
            table[index] = static_cast<std::uint16_t>(crc);
        }
        return table;
    }();
    std::uint32_t crc = 0xffff;
    for (const std::byte next : whole) {
        crc = (crc >> 8) ^ steps[(crc ^ std::to_integer<std::uint32_t>(next)) & 0xff];
    }
    return {static_cast<std::byte>(~crc), static_cast<std::byte>(~crc >> 8)};
}

} // namespace uhca::ib
