// The transport packet by packet, against a peer that the test plays.

#include "packets/test_bench.h"
#include "support/expect.h"
#include "support/settings.h"

#include <cstring>
#include <random>

namespace uhca::test {
namespace {

using enum ib::operation;
using ib::answer;
using ib::nak_code;
using words = std::vector<std::string>;

constexpr std::uint32_t mtu = 1024;

std::string word_for(ib::operation kind) {
    static const words names{"send first",     "send middle",  "send last",
                             "send last imm",  "send only",    "send only imm",
                             "write first",    "write middle", "write last",
                             "write last imm", "write only",   "write only imm",
                             "read",           "data first",   "data middle",
                             "data last",      "data only",    "ack",
                             "result",         "swap",         "add"};
    return names.at(static_cast<std::size_t>(kind));
}

class protocol : public testing::Test {
protected:
    // Without a time-out, so that only the test's packets make the QP repeat anything.
    void link(const qp_options& options = {}, link_options path = {}) {
        path.timeout = 0;
        qp = queue_pair{hca.pd(), cq.get(), cq.get(), options};
        bench.connect(qp, path);
    }

    // Each as its opcode and its number among the packets of its direction.
    [[nodiscard]] words sent() {
        last = bench.take();
        words result;
        for (const sent_packet& each : last) {
            const ib::packet_headers& headers = each.headers;
            std::string kind = word_for(headers.kind);
            if (headers.kind == acknowledge && headers.verdict != answer::ack) {
                kind = (headers.verdict == answer::nak ? "nak" : "rnr") +
                       std::to_string(headers.verdict_code);
            }
            const std::uint32_t first =
                ib::is_response(headers.kind) ? test_bench::peer.psn : qp.address().psn;
            result.push_back(kind + " " + std::to_string(ib::psn_distance(first, headers.psn)));
        }
        return result;
    }

    void give(ib::operation kind, std::uint32_t packet, std::span<const std::byte> payload = {}) {
        bench.give(bench.to(qp, kind, packet), payload);
    }
    void give_rdma(ib::operation kind, std::uint32_t packet, remote_memory where,
                   std::uint32_t length, std::span<const std::byte> payload = {}) {
        ib::packet_headers headers = bench.to(qp, kind, packet);
        headers.address = where.address;
        headers.rkey = where.key;
        headers.dma_length = length;
        headers.swap_or_add = 5;
        bench.give(headers, payload);
    }
    void give_refusal(answer verdict, nak_code code, std::uint32_t packet) {
        ib::packet_headers headers = bench.to(qp, acknowledge, packet);
        headers.verdict = verdict;
        headers.verdict_code = static_cast<std::uint8_t>(code);
        bench.give(headers);
    }
    [[nodiscard]] std::span<const std::byte> part(std::size_t index,
                                                  std::size_t length = mtu) const {
        return std::span{message}.subspan(index * mtu, length);
    }
    [[nodiscard]] request asking(ibv_wr_opcode opcode, std::size_t length, std::uint64_t id = 0,
                                 unsigned flags = 0) const {
        return {.opcode = opcode,
                .pieces = {memory.piece(0, length)},
                .remote = {0x1000, 0x99},
                .id = id,
                .flags = IBV_SEND_SIGNALED | flags};
    }

    device hca;
    buffer memory{hca.pd(), 16 * page_bytes};
    completion_queue cq{hca, 1024};
    shared_receive_queue srq{hca.pd()};
    queue_pair qp{hca.pd(), cq.get(), cq.get()};
    test_bench bench{hca};
    std::vector<std::byte> message = pattern(4 * std::size_t{mtu}, 1);
    std::vector<sent_packet> last;
};

TEST_F(protocol, one_ack_covers_all_that_came_together) {
    link();
    qp.receive({memory.piece(0, 100), memory.piece(100, 3000)});
    give(send_first, 0, part(0));
    give(send_middle, 1, part(1));
    EXPECT_TRUE(stays_empty(cq));
    give(send_last, 2, part(2, 7));
    EXPECT_EQ(sent(), words{"ack 2"});
    EXPECT_EQ(last[0].headers.message_sequence, 1);
    EXPECT_EQ(last[0].headers.destination_qpn, test_bench::peer.qpn);
    EXPECT_EQ(cq.next().byte_len, (2 * mtu) + 7);
    EXPECT_TRUE(same_bytes(memory.bytes(0, (2 * mtu) + 7), part(0, (2 * mtu) + 7)));
}

TEST_F(protocol, a_gap_gets_one_nak_and_a_duplicate_only_an_ack) {
    link();
    qp.receive({memory.whole()}, 1);
    qp.receive({memory.whole()}, 2);
    give(send_only, 1, part(0));
    EXPECT_EQ(sent(), words{"nak0 0"});
    give(send_only, 2, part(0));
    EXPECT_EQ(sent(), words{});
    give(send_only, 0, part(0));
    EXPECT_EQ(sent(), words{"ack 0"});
    give(send_only, 0, part(1));
    EXPECT_EQ(sent(), words{"ack 0"});
    EXPECT_TRUE(completes(cq, IBV_WC_SUCCESS, 1));
    EXPECT_TRUE(stays_empty(cq));
    EXPECT_TRUE(same_bytes(memory.bytes(0, mtu), part(0)));
}

TEST_F(protocol, a_missing_receive_gets_an_rnr_nak_with_the_qps_timer) {
    link({}, {.rnr_timer = 12});
    give(send_first, 0, part(0));
    give(send_last, 1, part(1));
    EXPECT_EQ(sent(), words{"rnr12 0"});
}

TEST_F(protocol, a_duplicate_atomic_gets_its_first_result_and_changes_nothing) {
    link();
    for (const std::uint32_t packet : {0, 1, 0, 1}) {
        give_rdma(fetch_add, packet, memory.remote(), 0);
        ASSERT_EQ(sent(), words{"result " + std::to_string(packet)});
        EXPECT_EQ(last[0].headers.original_value, 5 * packet);
    }
    EXPECT_EQ(memory.bytes()[0], std::byte{10});
}

TEST_F(protocol, a_read_is_answered_before_a_later_write_and_may_be_repeated_in_part) {
    link();
    fill(memory.bytes(0, message.size()), 1);
    give_rdma(read_request, 0, memory.remote(), (2 * mtu) + 1);
    give_rdma(write_only, 3, memory.remote(), 8, part(1, 8));
    ASSERT_EQ(sent(), (words{"data first 0", "data middle 1", "data last 2", "ack 3"}));
    EXPECT_TRUE(same_bytes(last[0].payload, part(0)));
    give_rdma(read_request, 1, memory.remote(mtu), mtu + 1);
    ASSERT_EQ(sent(), (words{"data first 1", "data last 2"}));
    EXPECT_TRUE(same_bytes(last[1].payload, part(2, 1)));
}

TEST_F(protocol, a_write_that_would_end_past_its_region_is_refused_at_its_first_packet) {
    link();
    give_rdma(write_first, 0, memory.remote(memory.bytes().size() - mtu), mtu + 1, part(0));
    EXPECT_EQ(sent(), words{"nak2 0"});
    EXPECT_TRUE(all_zero(memory.bytes()));
    EXPECT_TRUE(raises(hca, IBV_EVENT_QP_ACCESS_ERR, qp.get()));
}

TEST_F(protocol, a_key_is_checked_for_each_packet) {
    link();
    buffer target{hca.pd(), page_bytes};
    give_rdma(write_first, 0, target.remote(), 2 * mtu, part(0));
    target.deregister();
    give(write_last, 1, part(1));
    EXPECT_EQ(sent(), words{"nak2 1"});
    EXPECT_TRUE(all_zero(target.bytes(mtu, mtu)));
}

TEST_F(protocol, packets_that_do_not_make_a_message_are_invalid) {
    const std::vector<std::pair<ib::operation, std::uint32_t>> after_first{
        {write_first, mtu},    {write_middle, mtu}, {write_last, mtu - 1},
        {write_last, mtu + 4}, {send_last, mtu},    {read_request, 0}};
    for (const auto& [kind, length] : after_first) {
        link();
        give_rdma(write_first, 0, memory.remote(), 2 * mtu, part(0));
        give_rdma(kind, 1, memory.remote(), 2 * mtu, part(1, length));
        EXPECT_EQ(sent(), words{"nak1 1"}) << word_for(kind) << length;
        EXPECT_TRUE(raises(hca, IBV_EVENT_QP_REQ_ERR, qp.get()));
        EXPECT_TRUE(all_zero(memory.bytes(mtu, page_bytes)));
    }
}

TEST_F(protocol, uc_drops_a_message_with_a_gap_and_uses_its_receive_for_the_next) {
    for (ibv_srq* shared : {static_cast<ibv_srq*>(nullptr), srq.get()}) {
        link({.type = IBV_QPT_UC, .srq = shared});
        if (shared != nullptr) {
            srq.receive({memory.whole()}, 1);
        } else {
            qp.receive({memory.whole()}, 1);
        }
        give(send_first, 0, part(1));
        give(send_last, 2, part(1));
        EXPECT_TRUE(stays_empty(cq));
        give(send_only, 9, part(0, 5));
        const ibv_wc completion = cq.next();
        EXPECT_EQ(completion.wr_id, 1);
        EXPECT_EQ(completion.byte_len, 5);
        EXPECT_EQ(sent(), words{});
    }
}

TEST_F(protocol, messages_of_two_qps_interleave_on_one_srq) {
    link({.srq = srq.get()});
    const queue_pair other{hca.pd(), cq.get(), cq.get(), {.srq = srq.get()}};
    bench.connect(other);
    srq.receive({memory.piece(0, page_bytes)}, 1);
    srq.receive({memory.piece(page_bytes, page_bytes)}, 2);
    give(send_first, 0, part(0));
    bench.give(bench.to(other, send_first, 0), part(2));
    bench.give(bench.to(other, send_last, 1), part(3));
    give(send_last, 1, part(1));
    EXPECT_TRUE(completes(cq, IBV_WC_SUCCESS, 2, other.number()));
    EXPECT_TRUE(completes(cq, IBV_WC_SUCCESS, 1, qp.number()));
    EXPECT_TRUE(same_bytes(memory.bytes(0, 2 * std::size_t{mtu}), part(0, 2 * std::size_t{mtu})));
    EXPECT_TRUE(
        same_bytes(memory.bytes(page_bytes, 2 * std::size_t{mtu}), part(2, 2 * std::size_t{mtu})));
}

TEST_F(protocol, a_requester_cuts_at_the_mtu_and_goes_back_to_a_nak) {
    link();
    fill(memory.bytes(0, message.size()), 1);
    bench.post(qp,
               {asking(IBV_WR_RDMA_WRITE_WITH_IMM, (2 * mtu) + 3, 1), asking(IBV_WR_SEND, 1, 2)});
    ASSERT_EQ(sent(),
              (words{"write first 0", "write middle 1", "write last imm 2", "send only 3"}));
    EXPECT_EQ(last[0].headers.dma_length, (2 * mtu) + 3);
    EXPECT_TRUE(same_bytes(last[2].payload, part(2, 3)));
    give_refusal(answer::nak, nak_code::sequence, 1);
    EXPECT_EQ(sent(), (words{"write middle 1", "write last imm 2", "send only 3"}));
    give(acknowledge, 4); // of a packet that was never sent
    EXPECT_EQ(sent(), words{});
    EXPECT_TRUE(stays_empty(cq));
    give(acknowledge, 3);
    EXPECT_EQ(sent(), words{});
    EXPECT_TRUE(completes(cq, IBV_WC_SUCCESS, 1));
    EXPECT_TRUE(completes(cq, IBV_WC_SUCCESS, 2));
}

TEST_F(protocol, a_requester_asks_again_for_the_part_of_a_read_that_is_missing) {
    link();
    bench.post(qp, {asking(IBV_WR_RDMA_READ, 3 * std::size_t{mtu})});
    EXPECT_EQ(sent(), words{"read 0"});
    give(read_response_first, 0, part(0));
    give(read_response_last, 2, part(2));
    ASSERT_EQ(sent(), words{"read 1"});
    EXPECT_EQ(last[0].headers.address, 0x1000 + mtu);
    EXPECT_EQ(last[0].headers.dma_length, 2 * mtu);
    give(read_response_first, 1, part(1));
    give(read_response_last, 2, part(2));
    EXPECT_EQ(sent(), words{});
    EXPECT_TRUE(completes(cq));
    EXPECT_TRUE(holds_pattern(memory.bytes(0, 3 * std::size_t{mtu}), 1));
}

TEST_F(protocol, reads_obey_their_limit_and_a_fence_waits_for_them) {
    link({}, {.initiator_reads = 2});
    const request read = asking(IBV_WR_RDMA_READ, 8);
    bench.post(
        qp, {read, read, read, asking(IBV_WR_SEND, 8), asking(IBV_WR_SEND, 8, 0, IBV_SEND_FENCE)});
    EXPECT_EQ(sent(), (words{"read 0", "read 1"}));
    give(read_response_only, 0, part(0, 8));
    EXPECT_EQ(sent(), (words{"read 2", "send only 3"}));
    give(read_response_only, 1, part(0, 8));
    EXPECT_EQ(sent(), words{});
    give(read_response_only, 2, part(1, 8));
    ASSERT_EQ(sent(), words{"send only 4"});
    EXPECT_TRUE(same_bytes(last[0].payload, part(1, 8)));
}

TEST_F(protocol, an_error_nak_completes_what_came_before_and_flushes_what_follows) {
    for (const auto& [code, status] : {std::pair{nak_code::invalid_request, IBV_WC_REM_INV_REQ_ERR},
                                       {nak_code::remote_access, IBV_WC_REM_ACCESS_ERR},
                                       {nak_code::remote_operation, IBV_WC_REM_OP_ERR}}) {
        link();
        bench.post(
            qp, {asking(IBV_WR_SEND, 8, 1), asking(IBV_WR_SEND, 8, 2), asking(IBV_WR_SEND, 8, 3)});
        EXPECT_EQ(sent().size(), 3);
        give_refusal(answer::nak, code, 1);
        EXPECT_EQ(sent(), words{});
        EXPECT_TRUE(completes(cq, IBV_WC_SUCCESS, 1));
        EXPECT_TRUE(completes(cq, status, 2));
        EXPECT_TRUE(completes(cq, IBV_WC_WR_FLUSH_ERR, 3));
    }
}

TEST_F(protocol, a_response_cannot_write_more_than_was_asked_for_nor_into_a_sends_buffer) {
    for (const request& asked : {asking(IBV_WR_RDMA_READ, 8), asking(IBV_WR_SEND, 12)}) {
        link();
        bench.post(qp, {asked});
        EXPECT_EQ(sent().size(), 1);
        give(read_response_only, 0, part(0, 12));
        EXPECT_EQ(sent(), words{});
        EXPECT_TRUE(completes(cq, IBV_WC_BAD_RESP_ERR));
        EXPECT_TRUE(all_zero(memory.bytes()));
    }
}

// A peer on another machine may send anything. Keys are all that stands in its way.
class any_packets : public protocol {
protected:
    static constexpr std::byte secret{0xa5};

    any_packets() {
        std::ranges::fill(memory.bytes(), secret);
        std::ranges::fill(readable.bytes(), std::byte{});
    }

    template <typename T>
    T one_of(std::initializer_list<T> choices) {
        return std::data(choices)[random() % choices.size()];
    }

    void give_one() {
        const auto kind = static_cast<ib::operation>(random() % 21);
        const std::uint32_t expected =
            ib::is_response(kind) ? 0 : ib::psn_distance(test_bench::peer.psn, qp.query().rq_psn);
        ib::packet_headers headers =
            bench.to(qp, kind, expected + one_of({0U, 0U, 0U, 0U, 1U, 2U, ~0U, ~2U, 1U << 23}));
        const remote_memory target =
            one_of({writable.remote(), writable.remote(), readable.remote(), hidden.remote()});
        headers.rkey = target.key ^ one_of({0U, 0U, 0U, 0U, 0U, 1U, 1U << 8});
        headers.address =
            target.address + one_of<std::uint64_t>({0, 0, 8, 2048, 4088, 4095, ~0ULL});
        headers.dma_length =
            one_of({0U, 8U, mtu, mtu, 2 * mtu, 2 * mtu, 4096U, 4097U, 1U << 31, ~0U});
        headers.has_grh = random() % 8 == 0;
        headers.grh.destination = std::bit_cast<ib::gid>(hca.gid());
        headers.verdict = static_cast<answer>(one_of({0, 0, 0, 1, 2, 3}));
        headers.verdict_code = one_of<std::uint8_t>({0, 0, 1, 31});
        headers.swap_or_add = 1;
        const bool has_payload = kind < acknowledge && kind != read_request;
        const std::uint32_t length = one_of({0U, 8U, mtu, mtu, mtu, mtu, mtu + 1, 4096U});
        bench.give(headers, std::vector(has_payload ? length : 0, std::byte{1}));
    }

    [[nodiscard]] verdict keeps_secrets() {
        for (const sent_packet& each : bench.take()) {
            ++answers;
            if (std::ranges::count(each.payload, secret) != 0 ||
                static_cast<std::byte>(each.headers.original_value >> 56) == secret) {
                return testing::AssertionFailure() << "a packet holds bytes that no key offers";
            }
        }
        return testing::AssertionSuccess();
    }

    [[nodiscard]] std::span<std::byte> page(std::size_t index) const {
        return memory.bytes(index * page_bytes, page_bytes);
    }

    std::mt19937_64 random{seed()};
    region writable{hca.pd(), page(1), IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE};
    region readable{hca.pd(), page(3), IBV_ACCESS_REMOTE_READ};
    region hidden{hca.pd(), page(5), IBV_ACCESS_LOCAL_WRITE};
    std::size_t answers = 0;
};

TEST_F(any_packets, touch_only_what_keys_receives_and_reads_offer) {
    const ibv_sge inbox = memory.piece(7 * page_bytes, page_bytes);
    for (int round = 0; round < (long_run() ? 20'000 : 600); ++round) {
        const ibv_qp_type type =
            one_of({IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD});
        link({.type = type});
        qp.receive({inbox});
        qp.receive({inbox});
        if (type == IBV_QPT_RC) {
            bench.post(qp, {{.opcode = IBV_WR_RDMA_READ, .pieces = {inbox}},
                            {.pieces = {readable.whole()}}});
        }
        for (int packet = 0; packet < 30 && qp.state() == IBV_QPS_RTS; ++packet) {
            give_one();
            ASSERT_TRUE(keeps_secrets()) << round;
        }
    }
    EXPECT_GT(answers, 1000);
    EXPECT_TRUE(all_zero(readable.bytes()));
    for (std::size_t index = 0; index < memory.bytes().size() / page_bytes; ++index) {
        const bool is_intact = std::ranges::count(page(index), secret) == page_bytes;
        EXPECT_EQ(is_intact, index != 1 && index != 3 && index != 7) << "page " << index;
    }
}

} // namespace
} // namespace uhca::test
