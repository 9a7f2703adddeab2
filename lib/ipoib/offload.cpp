#include "ipoib/offload.h"

#include <cstring>
#include <netinet/in.h>

namespace uhca::ipoib {
namespace {

// RFC 9293, section 3.1.
namespace tcp {
constexpr std::size_t size = 20;
constexpr std::size_t largest_size = 60;
constexpr field<4, 4> sequence{};
constexpr ib::mad_field<96, 4> header_words{};
constexpr field<13, 1> flags{};
constexpr ib::mad_flag<104> window_reduced{};
constexpr ib::mad_flag<108> push{};
constexpr ib::mad_flag<111> finish{};
constexpr std::uint8_t acknowledges = 0x10;
constexpr std::uint8_t pushes = 0x08;
constexpr std::uint16_t checksum_offset = 16;
constexpr field<checksum_offset, 2> checksum{};
} // namespace tcp

constexpr std::size_t most_pieces = 128;

// GCC 12's std::ranges::copy goes byte by byte from const bytes.
void copy_bytes(const_bytes from, bytes to) {
    std::memcpy(to.data(), from.data(), from.size());
}

// Of IP and TCP together; 0 if they do not fit.
std::size_t headers_size(const_bytes packet, std::size_t tcp_start) {
    if (tcp_start + tcp::size > packet.size()) {
        return 0;
    }
    const std::size_t size = 4UL * tcp::header_words.of(packet.subspan(tcp_start));
    return size >= tcp::size && tcp_start + size <= packet.size() ? tcp_start + size : 0;
}

void copy_whole(const offload_header& offload, const_bytes packet, bytes out) {
    copy_bytes(packet, out);
    const std::size_t place = std::size_t{offload.checksum_start} + offload.checksum_offset;
    if ((offload.flags & offload_header::needs_checksum) != 0 && place + 2 <= out.size()) {
        const std::uint16_t checksum = checksum_of(out.subspan(offload.checksum_start));
        // To UDP, zero says that there is none.
        field<0, 2>{}.set(out.subspan(place), checksum == 0 ? intact : checksum);
    }
}

// Of a segment with data and no news other than an acknowledgement; 0 for any other packet.
std::size_t headers_size_if_joinable(const_bytes packet, const ip_header& header) {
    if (header.protocol != IPPROTO_TCP ||
        (header.is_v4() && (header.size != ipv4::size || ipv4::fragment.of(packet) != 0 ||
                            sum_of(packet.first(ipv4::size)) != intact))) {
        return 0;
    }
    const std::size_t size = headers_size(packet, header.size);
    const const_bytes segment = packet.subspan(header.size);
    const bool is_joinable = size != 0 && size < packet.size() &&
                             (tcp::flags.of(segment) & ~tcp::pushes) == tcp::acknowledges &&
                             sum_of(segment, pseudo_header_sum(header)) == intact;
    return is_joinable ? size : 0;
}

// The headers, without the fields in which the segments of one piece differ.
auto common_part(const_bytes headers, const ip_header& header) {
    std::array<std::uint8_t, ipv6::size + tcp::largest_size> copy{};
    copy_bytes(headers, copy);
    if (header.is_v4()) {
        ipv4::length.set(copy, 0);
        ipv4::id.set(copy, 0);
        ipv4::checksum.set(copy, 0);
    } else {
        ipv6::payload_length.set(copy, 0);
    }
    const bytes segment = bytes{copy}.subspan(header.size);
    tcp::sequence.set(segment, 0);
    tcp::push.set(segment, false);
    tcp::checksum.set(segment, 0);
    return copy;
}

} // namespace

void cut_up(const offload_header& offload, const_bytes packet,
            const std::function<bytes(std::size_t)>& room_for) {
    if (offload.kind == offload_header::stream::none) {
        if (const bytes out = room_for(packet.size()); !out.empty()) {
            copy_whole(offload, packet, out);
        }
        return;
    }
    const std::size_t start = offload.checksum_start;
    const std::size_t headers = headers_size(packet, start);
    if (headers == 0 || offload.segment_size == 0) {
        return;
    }
    const const_bytes data = packet.subspan(headers);
    const const_bytes whole = packet.subspan(start);
    const std::uint32_t sum_without_length =
        tcp::checksum.of(whole) + static_cast<std::uint16_t>(~whole.size());
    for (std::size_t done = 0, count = 0; done < data.size();
         done += offload.segment_size, ++count) {
        const std::size_t size = std::min<std::size_t>(offload.segment_size, data.size() - done);
        const bytes out = room_for(headers + size);
        if (out.empty()) {
            return;
        }
        copy_bytes(packet.first(headers), out);
        copy_bytes(data.subspan(done, size), out.subspan(headers));
        if (offload.kind == offload_header::stream::tcp_v4) {
            ipv4::id.set(out, static_cast<std::uint16_t>(ipv4::id.of(packet) + count));
        }
        set_packet_size(out, out.size());

        const bytes segment = out.subspan(start);
        tcp::sequence.set(segment, static_cast<std::uint32_t>(tcp::sequence.of(whole) + done));
        if (done != 0) {
            tcp::window_reduced.set(segment, false);
        }
        if (done + size != data.size()) {
            tcp::push.set(segment, false);
            tcp::finish.set(segment, false);
        }
        tcp::checksum.set(segment, 0);
        tcp::checksum.set(
            segment,
            checksum_of(segment, sum_without_length + static_cast<std::uint32_t>(segment.size())));
    }
}

void coalescer::add(bytes packet, const ip_header& header) {
    packet = packet.first(header.packet_size);
    const std::size_t headers = headers_size_if_joinable(packet, header);
    const bytes data = packet.subspan(headers);
    if (!_pieces.empty() && headers == _offload.headers_size && header.size == _joined.size &&
        continues(packet)) {
        _pieces.push_back({data.data(), data.size()});
        _joined.packet_size += data.size();
    } else {
        flush();
        _first = packet;
        _joined = header;
        _offload = {.headers_size = static_cast<std::uint16_t>(headers),
                    .segment_size = static_cast<std::uint16_t>(data.size())};
        _pieces = {{&_offload, sizeof(_offload)}, {packet.data(), packet.size()}};
    }
    if (headers != 0 && tcp::push.of(packet.subspan(header.size))) {
        tcp::push.set(_first.subspan(header.size), true);
        flush();
    } else if (headers == 0 || data.size() < _offload.segment_size) {
        flush();
    }
}

bool coalescer::continues(const_bytes packet) const {
    const std::size_t headers = _offload.headers_size;
    const std::size_t size = packet.size() - headers;
    const auto next_sequence = static_cast<std::uint32_t>(
        tcp::sequence.of(_first.subspan(_joined.size)) + _joined.packet_size - headers);
    return size <= _offload.segment_size && _joined.packet_size + size <= UINT16_MAX &&
           _pieces.size() < most_pieces &&
           tcp::sequence.of(packet.subspan(_joined.size)) == next_sequence &&
           common_part(packet.first(headers), _joined) ==
               common_part(_first.first(headers), _joined);
}

void coalescer::flush() {
    if (_pieces.empty()) {
        return;
    }
    if (_joined.packet_size == _first.size()) {
        _offload = {};
    } else {
        _offload.flags = offload_header::needs_checksum;
        _offload.kind =
            _joined.is_v4() ? offload_header::stream::tcp_v4 : offload_header::stream::tcp_v6;
        _offload.checksum_start = static_cast<std::uint16_t>(_joined.size);
        _offload.checksum_offset = tcp::checksum_offset;
        set_packet_size(_first, _joined.packet_size);
        tcp::checksum.set(_first.subspan(_joined.size), pseudo_header_sum(_joined));
    }
    _deliver(_pieces);
    _pieces.clear();
}

} // namespace uhca::ipoib
