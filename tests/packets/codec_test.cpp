// The packet codec: its bytes against the standard's example and zlib, and the decoder on any
// input.

#include "ib/packet.h"
#include "support/expect.h"

#include <rapidcheck.h>
#include <rapidcheck/gtest.h>
#include <zlib.h>

namespace uhca::test {
namespace {

using octets = std::vector<std::byte>;
using hw::transport;
using ib::operation;
using ib::packet_fault;

octets from_hex(std::string_view text) {
    octets result;
    std::string digits{text};
    std::erase(digits, ' ');
    for (std::size_t at = 0; at < digits.size(); at += 2) {
        result.push_back(static_cast<std::byte>(std::stoi(digits.substr(at, 2), nullptr, 16)));
    }
    return result;
}

octets encoded(const ib::packet_headers& headers, std::span<const std::byte> payload = {}) {
    octets whole(ib::encoded_bytes(headers, payload.size()));
    ib::encode({headers, payload}, whole);
    return whole;
}

packet_fault fault_of(const octets& whole) {
    ib::packet found{};
    return ib::decode(whole, found);
}

// What follows the LRH and the BTH, without the ICRC.
octets extensions_of(ib::packet_headers headers, transport service, operation kind) {
    headers.service = service;
    headers.kind = kind;
    const octets whole = encoded(headers);
    return {whole.begin() + 20, whole.end() - 4};
}

// The local packet of chapter 7.8.4 of the standard, with the two CRCs given there.
TEST(codec, writes_the_standards_example) {
    const octets whole = encoded({.virtual_lane = 7,
                                  .service_level = 1,
                                  .dlid = ib::lid{0x375c},
                                  .slid = ib::lid{0x17d2},
                                  .service = transport::rc,
                                  .kind = operation::write_only,
                                  .pkey = 0x2487,
                                  .destination_qpn = 0x87b1b3,
                                  .psn = 0x0dec2a,
                                  .address = 0x01710a1c015d4002,
                                  .rkey = 0x38f27a05,
                                  .dma_length = 14},
                                 from_hex("bb884d85 fd5cfba4 728bc069 0ed4"));
    EXPECT_TRUE(same_bytes(whole, from_hex("7012375c 000e17d2 0a202487 0087b1b3 000dec2a"
                                           "01710a1c 015d4002 38f27a05 0000000e"
                                           "bb884d85 fd5cfba4 728bc069 0ed40000 9625b75a")));
    EXPECT_TRUE(same_bytes(ib::variant_crc(whole), from_hex("45fa")));
}

TEST(codec, writes_each_extension_header) {
    const ib::packet_headers headers{.qkey = 0x80010000,
                                     .source_qpn = 0x123456,
                                     .address = 0x0102030405060708,
                                     .rkey = 0x090a0b0c,
                                     .dma_length = 0x0d0e0f10,
                                     .swap_or_add = 0x1112131415161718,
                                     .compare = 0x2122232425262728,
                                     .verdict = ib::answer::nak,
                                     .verdict_code = 2,
                                     .message_sequence = 0xabcdef,
                                     .original_value = 0x3132333435363738,
                                     .immediate = hw::be32{0x41424344}};
    const std::vector<std::tuple<transport, operation, const char*>> cases{
        {transport::ud, operation::send_only_immediate, "80010000 00123456 41424344"},
        {transport::uc, operation::write_only_immediate,
         "0102030405060708 090a0b0c 0d0e0f10 41424344"},
        {transport::rc, operation::write_last_immediate, "41424344"},
        {transport::rc, operation::read_request, "0102030405060708 090a0b0c 0d0e0f10"},
        {transport::rc, operation::compare_swap,
         "0102030405060708 090a0b0c 1112131415161718 2122232425262728"},
        {transport::rc, operation::acknowledge, "62abcdef"},
        {transport::rc, operation::read_response_middle, ""},
        {transport::rc, operation::read_response_last, "62abcdef"},
        {transport::rc, operation::atomic_acknowledge, "62abcdef 3132333435363738"}};
    for (const auto& [service, kind, expected] : cases) {
        EXPECT_TRUE(same_bytes(extensions_of(headers, service, kind), from_hex(expected)))
            << static_cast<int>(kind);
    }
}

TEST(codec, the_icrc_of_a_global_packet_leaves_out_what_a_router_changes) {
    const octets whole = encoded(
        {.virtual_lane = 3,
         .dlid = ib::lid{7},
         .slid = ib::lid{9},
         .has_grh = true,
         .grh = {hw::be32{0x0abcdef1}, hw::be32{64}, ib::make_gid(1, 2), ib::make_gid(3, 4)},
         .service = transport::ud,
         .kind = operation::send_only},
        pattern(1001, 1));
    EXPECT_TRUE(
        same_bytes(std::span{whole}.first(16), from_hex("30030007 010d0009 6abcdef1 04041b40")));

    octets masked(whole.begin(), whole.end() - 4);
    std::fill_n(masked.begin(), 12, std::byte{0xff}); // the LRH, the class and the flow label
    masked[8] = std::byte{0x6f};
    masked[15] = std::byte{0xff}; // the hop limit
    masked[52] = std::byte{0xff}; // the BTH's variant byte
    const auto crc = static_cast<std::uint32_t>(
        crc32_z(0, reinterpret_cast<Bytef*>(masked.data()), masked.size()));
    EXPECT_TRUE(same_bytes(std::span{whole}.last(4), std::as_bytes(std::span{&crc, 1})));
}

TEST(codec, a_flipped_bit_passes_only_in_a_variant_field_and_never_the_vcrc) {
    const octets whole =
        encoded({.service = transport::rc, .kind = operation::send_only}, pattern(9, 1));
    for (std::size_t bit = 0; bit < 8 * whole.size(); ++bit) {
        octets damaged = whole;
        damaged[bit / 8] ^= std::byte{0x80} >> (bit % 8);
        const bool is_variant = bit < 4 || bit / 8 == 12;
        EXPECT_EQ(fault_of(damaged) == packet_fault::none, is_variant) << bit;
        EXPECT_NE(ib::variant_crc(damaged), ib::variant_crc(whole)) << bit;
    }
}

TEST(codec, names_what_is_wrong) {
    const auto with = [](std::size_t index, int value) {
        octets whole =
            encoded({.service = transport::rc, .kind = operation::send_only}, pattern(8, 1));
        whole[index] = static_cast<std::byte>(value);
        ib::seal(whole);
        return fault_of(whole);
    };
    EXPECT_EQ(with(0, 0x01), packet_fault::unknown_version);
    EXPECT_EQ(with(1, 0x00), packet_fault::not_transport);
    EXPECT_EQ(with(5, 0x09), packet_fault::wrong_length);
    EXPECT_EQ(with(8, 0x15), packet_fault::unknown_opcode);
    EXPECT_EQ(with(8, 0x2c), packet_fault::unknown_opcode); // a UC read
    EXPECT_EQ(with(8, 0x44), packet_fault::unknown_opcode); // RD
    EXPECT_EQ(with(8, 0x0c), packet_fault::wrong_length);   // a read without its whole RETH
    EXPECT_EQ(with(8, 0x11), packet_fault::wrong_length);   // an ACK with a payload
    EXPECT_EQ(with(9, 0x01), packet_fault::unknown_version);
    EXPECT_EQ(fault_of({}), packet_fault::wrong_length);
}

// Bytes that get past the first checks, since wholly random ones never would.
octets plausible_packet() {
    octets whole(4 * *rc::gen::resize(100, rc::gen::inRange<std::size_t>(6, 40)));
    for (std::byte& each : whole) {
        each = static_cast<std::byte>(*rc::gen::resize(100, rc::gen::inRange(0, 256)));
    }
    const bool has_grh = whole.size() >= 64 && *rc::gen::arbitrary<bool>();
    const std::size_t bth = has_grh ? 48 : 8;
    whole[0] &= std::byte{0xf0};
    whole[1] = (whole[1] & std::byte{0xf0}) | static_cast<std::byte>(has_grh ? 3 : 2);
    whole[4] = {};
    whole[5] = static_cast<std::byte>(whole.size() / 4);
    if (has_grh) {
        whole[8] = std::byte{0x60};
        whole[12] = {};
        whole[13] = static_cast<std::byte>(whole.size() - bth);
        whole[14] = std::byte{0x1b};
    }
    whole[bth] &= std::byte{0x3f};
    whole[bth + 1] &= std::byte{0xf0};
    ib::seal(whole);
    return whole;
}

RC_GTEST_PROP(codec, whatever_is_decoded_lies_inside_the_packet_and_encodes_alike, ()) {
    const octets whole = plausible_packet();
    ib::packet found{};
    if (ib::decode(whole, found) != packet_fault::none) {
        return;
    }
    RC_ASSERT(found.payload.data() >= whole.data() + 20);
    RC_ASSERT(found.payload.data() + found.payload.size() <= whole.data() + whole.size() - 4);
    const octets again = encoded(found.headers, found.payload);
    RC_ASSERT(again.size() == whole.size());
    ib::packet second{};
    RC_ASSERT(ib::decode(again, second) == packet_fault::none);
    RC_ASSERT(encoded(second.headers, second.payload) == again);
    RC_ASSERT(std::ranges::equal(second.payload, found.payload));
}

RC_GTEST_PROP(codec, a_packet_that_is_cut_short_or_lengthened_is_refused, ()) {
    octets whole = plausible_packet();
    const std::size_t size = *rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, 200));
    RC_PRE(size != whole.size());
    whole.resize(size);
    whole.shrink_to_fit(); // so that AddressSanitizer sees a read past its end
    RC_ASSERT(fault_of(whole) != packet_fault::none);
}

} // namespace
} // namespace uhca::test
