// IPoIB's packets, without a fabric.

#include "ipoib/discovery.h"

#include <bit>
#include <cstring>
#include <fmt/format.h>
#include <gtest/gtest.h>
#include <netinet/in.h>
#include <random>
#include <rapidcheck/gtest.h>

namespace uhca::ipoib {
namespace {

using packet = std::vector<std::uint8_t>;

ip_address ip(const std::string& text) {
    return cm::ip_address::parse(text).value_or(ip_address{});
}

std::string hex(const_bytes data) {
    return fmt::format("{:02x}", fmt::join(data, ""));
}

std::size_t between(std::size_t least, std::size_t most) {
    return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(least, most + 1));
}

packet noise(std::size_t size) {
    std::mt19937 random(between(0, 1000));
    packet made(size);
    std::ranges::generate(made, [&] { return static_cast<std::uint8_t>(random()); });
    return made;
}

// As RFC 1071 defines it.
std::uint16_t plain_sum(const_bytes data, std::size_t sum = 0) {
    for (std::size_t at = 0; at < data.size(); ++at) {
        sum += at % 2 == 0 ? data[at] << 8 : data[at];
    }
    return static_cast<std::uint16_t>(sum == 0 ? 0 : (sum - 1) % 0xffff + 1);
}

const hardware_address own{hw::be32{0x000405},
                           ib::make_gid(0xfe80ULL << 48, 0x0002'c902'0000'0005)};
const std::string own_hex = "00000405fe800000000000000002c90200000005";

RC_GTEST_PROP(ipoib_checksum, is_that_of_the_definition, ()) {
    const packet data = noise(between(8, 3000));
    const const_bytes part = const_bytes{data}.subspan(between(0, 8));
    RC_ASSERT(sum_of(part, 77) == plain_sum(part, 77));
}

TEST(ipoib_addresses, are_those_of_the_rfc) {
    const auto text_of = [](const ib::gid& gid) { return std::bit_cast<ip_address>(gid).text(); };
    EXPECT_EQ(text_of(group_of(ip("224.0.0.2"), 0x8000)), "ff12:401b:8000::2");
    EXPECT_EQ(text_of(group_of(ip("239.255.1.2"), 0xffff)), "ff12:401b:ffff::fff:102");
    EXPECT_EQ(text_of(group_of(ip("ff02::2"), 0x8000)), "ff12:601b:8000::2");
    EXPECT_EQ(text_of(group_of(ip("ff05:1:2:3:4:5:6:7"), 0x8001)), "ff12:601b:8001:3:4:5:6:7");
    EXPECT_EQ(link_local_address(own.gid).text(), "fe80::202:c902:0:5");
}

TEST(ipoib_discovery, arp_has_20_byte_addresses) {
    const kept_frame written = write_discovery({true, ip("10.0.0.1"), own, ip("10.0.0.2")});
    EXPECT_EQ(written.type, frame_type::arp);
    EXPECT_EQ(hex(written.packet),
              "0020080014040001" + own_hex + "0a000001" + std::string(40, '0') + "0a000002");
}

TEST(ipoib_discovery, a_solicitation_has_the_padded_option) {
    const kept_frame written = write_discovery({true, ip("fd00::1"), own, ip("fd00::ab:cdef")});
    const const_bytes all = written.packet;
    EXPECT_EQ(hex(all.first(42)), "6000000000303aff"
                                  "fd000000000000000000000000000001"
                                  "ff0200000000000000000001ffabcdef"
                                  "8700");
    EXPECT_EQ(hex(all.subspan(44)), "00000000fd000000000000000000000000abcdef01030000" + own_hex);
    EXPECT_EQ(plain_sum(all.subspan(8), 48 + IPPROTO_ICMPV6), 0xffff);
}

RC_GTEST_PROP(ipoib_discovery, reads_what_it_wrote_and_survives_damage, (bool is_v4, bool asks)) {
    const discovery sent{asks, ip(is_v4 ? "10.0.0.1" : "fd00::1"), own,
                         ip(is_v4 ? "10.0.0.2" : "fd00::2")};
    kept_frame written = write_discovery(sent);
    RC_ASSERT(is_discovery(written.view()));
    const discovery read = read_discovery(written.view()).value_or(discovery{});
    RC_ASSERT(read.is_question == asks && read.sender == sent.sender && read.target == sent.target);
    RC_ASSERT(read.sender_hardware && read.sender_hardware->gid == own.gid);

    const packet cut{written.packet.begin(),
                     written.packet.end() - static_cast<std::ptrdiff_t>(between(1, 56))};
    RC_ASSERT(!read_discovery({written.type, cut}));
    if (!is_v4) { // an option of any other length, under a right checksum
        constexpr std::size_t option_units = 65;
        written.packet[option_units] = *rc::gen::distinctFrom(std::uint8_t{3});
        field<42, 2>{}.set(written.packet, 0);
        field<42, 2>{}.set(written.packet,
                           checksum_of(const_bytes{written.packet}.subspan(8), 48 + 58));
        RC_ASSERT(!read_discovery(written.view()).value_or(discovery{}).sender_hardware);
    }
}

struct stream_piece {
    packet whole;
    offload_header offload;
};

// As the kernel hands it over.
stream_piece any_stream_piece(bool is_v4) {
    const std::uint16_t start = is_v4 ? 20 : 40;
    const auto headers = static_cast<std::uint16_t>(start + 4 * between(5, 15));
    const auto segment = static_cast<std::uint16_t>(between(200, 2000));
    packet whole = noise(headers + between(segment + 1, 20000));
    whole[0] = is_v4 ? 0x45 : 0x60;
    field<6, 2>{}.set(whole, is_v4 ? 0x4000 : IPPROTO_TCP << 8);
    whole[9] = IPPROTO_TCP;
    set_packet_size(whole, whole.size());
    whole[start + 12] = static_cast<std::uint8_t>((headers - start) << 2);
    whole[start + 13] = between(0, 1) == 0 ? 0x10 : 0x18;
    field<16, 2>{}.set(bytes{whole}.subspan(start),
                       pseudo_header_sum(read_ip_header(whole).value_or(ip_header{})));
    return {whole,
            {offload_header::needs_checksum,
             is_v4 ? offload_header::stream::tcp_v4 : offload_header::stream::tcp_v6, headers,
             segment, start, 16}};
}

std::vector<packet> segments_of(const stream_piece& piece) {
    std::vector<packet> segments;
    cut_up(piece.offload, piece.whole,
           [&](std::size_t size) { return bytes{segments.emplace_back(size)}; });
    return segments;
}

std::vector<stream_piece> joined(std::vector<packet> segments) {
    std::vector<stream_piece> pieces;
    coalescer joiner{[&](std::span<const iovec> parts) {
        stream_piece& piece = pieces.emplace_back();
        std::memcpy(&piece.offload, parts[0].iov_base, sizeof(offload_header));
        for (const iovec& part : parts.subspan(1)) {
            std::copy_n(static_cast<const std::uint8_t*>(part.iov_base), part.iov_len,
                        std::back_inserter(piece.whole));
        }
    }};
    for (packet& each : segments) {
        if (const auto header = read_ip_header(each)) {
            joiner.add(each, *header);
        }
    }
    joiner.flush();
    return pieces;
}

RC_GTEST_PROP(ipoib_offload, segments_have_right_checksums_and_join_again, (bool is_v4)) {
    const stream_piece piece = any_stream_piece(is_v4);
    const std::vector<packet> segments = segments_of(piece);
    for (const const_bytes each : segments) {
        RC_ASSERT(each.size() <=
                  std::size_t{piece.offload.headers_size} + piece.offload.segment_size);
        RC_ASSERT(!is_v4 || plain_sum(each.first(20)) == 0xffff);
        RC_ASSERT(plain_sum(each.subspan(is_v4 ? 12 : 8),
                            IPPROTO_TCP + each.size() - piece.offload.checksum_start) == 0xffff);
    }
    const std::vector<stream_piece> again = joined(segments);
    RC_ASSERT(again.size() == 1U);
    RC_ASSERT(again[0].whole == piece.whole);
    RC_ASSERT(std::memcmp(&again[0].offload, &piece.offload, sizeof(offload_header)) == 0);
}

// The kernel takes a joined piece's checksums on trust, so no damage may hide in one.
RC_GTEST_PROP(ipoib_offload, joining_hides_no_loss_and_no_damage, (bool is_v4, bool loses)) {
    const stream_piece piece = any_stream_piece(is_v4);
    std::vector<packet> segments = segments_of(piece);
    const auto victim =
        segments.begin() + static_cast<std::ptrdiff_t>(between(0, segments.size() - 1));
    if (loses) {
        segments.erase(victim);
    } else {
        victim->at(between(8, between(0, 1) == 0 ? 40 : victim->size() - 1)) ^=
            static_cast<std::uint8_t>(1 << between(0, 7));
    }
    std::vector<packet> delivered;
    for (const stream_piece& each : joined(segments)) {
        std::ranges::copy(segments_of(each), std::back_inserter(delivered));
    }
    RC_ASSERT(delivered == segments);
}

RC_GTEST_PROP(ipoib_offload, any_bytes_pass_without_growing, (bool is_v4)) {
    packet junk = noise(between(10, 120));
    junk[0] = static_cast<std::uint8_t>(is_v4 ? 0x40 + between(0, 15) : 0x60);
    field<0, 2>{}.set(bytes{junk}.subspan(is_v4 ? 2 : 4),
                      static_cast<std::uint16_t>(between(0, 80)));
    junk[is_v4 ? 9 : 6] = IPPROTO_TCP;
    for (const stream_piece& each : joined({junk, junk})) {
        RC_ASSERT(each.whole.size() <= junk.size());
    }
    RC_ASSERT(write_unreachable(junk).size() <= 48 + junk.size());
}

} // namespace
} // namespace uhca::ipoib
