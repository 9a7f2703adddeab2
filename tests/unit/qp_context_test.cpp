// The QP context that modify_qp stores: its bytes, and that the device works from them. Offsets and
// values are written out here, so that they check lib/hw rather than repeat it.

#include "support/expect.h"
#include "unit/fabric_file.h"

namespace uhca::test {
namespace {

class qp_context : public testing::Test {
protected:
    [[nodiscard]] std::span<unsigned char, 256> stored(const queue_pair& qp) {
        // The device looks again at what admits a request only when told, as the driver tells it.
        _fabric.state().forget_routes();
        hw::qp_context& context = _fabric.find(hca::host_id{0})->qp_at(qp.number()).context;
        return std::span<unsigned char, 256>{reinterpret_cast<unsigned char*>(&context), 256};
    }

    [[nodiscard]] std::uint32_t word(const queue_pair& qp, std::size_t offset) {
        const auto bytes = stored(qp).subspan(offset, 4);
        return (std::uint32_t{bytes[0]} << 24) | (bytes[1] << 16) | (bytes[2] << 8) | bytes[3];
    }

    void flip(const queue_pair& qp, std::size_t offset, std::uint32_t bits) {
        for (std::size_t byte = 0; byte < 4; ++byte) {
            stored(qp)[offset + byte] ^= static_cast<unsigned char>(bits >> (24 - (8 * byte)));
        }
    }

    void link() { connect(sender.qp, receiver.qp, {.timeout = 4, .retries = 1}); }

    [[nodiscard]] verdict write_ends_with(ibv_wc_status status, std::size_t length = 8) const {
        sender.qp.post({.opcode = IBV_WR_RDMA_WRITE,
                        .pieces = {sender.memory.piece(0, length)},
                        .remote = receiver.memory.remote()});
        return completes(sender.cq, status);
    }

    [[nodiscard]] bool is_arbel() const { return hca.chip() == hw::chip::arbel; }

    device hca;
    endpoint sender{hca};
    endpoint receiver{hca};

private:
    hca::fabric_memory _fabric{fabric_file()};
};

TEST_F(qp_context, holds_each_attribute_of_a_reliable_qp_where_the_card_expects_it) {
    const queue_pair qp{hca.pd(),
                        sender.cq.get(),
                        receiver.cq.get(),
                        {.capacity = {64, 16, 4, 1, 0}, .signal_all = true}};
    const link_options link{.port = 2,
                            .pkey_index = 5,
                            .access = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
                            .mtu = IBV_MTU_2048,
                            .responder_reads = 3,
                            .rnr_timer = 0x13,
                            .timeout = 0x11,
                            .retries = 6,
                            .rnr_retries = 5,
                            .initiator_reads = 16};
    const qp_address other{.lid = 0x1234, .qpn = 0xabcdef, .psn = 0x654321};
    qp.modify(qp.step_to(IBV_QPS_INIT, other, link));
    EXPECT_EQ(word(qp, 0x00), 0x10001900U);
    EXPECT_EQ(stored(qp)[0x08], 0) << "mtu_msgmax is written only with the path MTU";
    EXPECT_EQ(word(qp, 0x90), 0x00000008U)
        << "no read or atomic rights without responder resources";

    qp_change ready = qp.step_to(IBV_QPS_RTR, other, link);
    ready.attributes.ah_attr = {
        .grh = {.dgid = {.raw = {0xfe, 0x80, 0, 0, 0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8}},
                .flow_label = 0x9abcd,
                .sgid_index = 7,
                .hop_limit = 0x40,
                .traffic_class = 0x5a},
        .dlid = 0x1234,
        .sl = 0xc,
        .src_path_bits = 0x15,
        .static_rate = IBV_RATE_5_GBPS,
        .is_global = 1,
        .port_num = 2};
    qp.modify(ready);
    qp_change sending = qp.step_to(IBV_QPS_RTS, other, link);
    sending.attributes.sq_psn = 0x123456;
    qp.modify(sending);

    const std::vector<std::pair<std::size_t, std::uint32_t>> expected{
        {0x00, 0x30001900},
        // 16 receives of 64 bytes, and 64 sends of 128
        {0x08, is_arbel() ? 0x9f223300 : 0x9f000000},
        {0x10, qp.number()},
        {0x14, 0x00abcdef},
        {0x20, 0x02000005},
        {0x24, 0xa0951234},
        {0x28, 0x88070340},
        {0x2c, 0xc5a9abcd},
        {0x30, 0xfe800000},
        {0x38, 0x01020304},
        {0x3c, 0x05060708},
        {0x60, 0},
        {0x64, hca.pd()->handle},
        {0x68, 0},
        {0x70, 0xa986e008},
        {0x78, 0x00123456},
        {0x7c, sender.cq.get()->handle},
        {0x80, is_arbel() ? 1024 : 0},
        {0x90, 0x0040a008},
        {0x94, 0x13654321},
        {0x9c, receiver.cq.get()->handle},
        {0xa0, 0},
        {0xac, 0}};
    for (const auto& [offset, value] : expected) {
        EXPECT_EQ(word(qp, offset), value) << "at offset 0x" << std::hex << offset;
    }
}

TEST_F(qp_context, mtu_msgmax_follows_the_path_mtu) {
    for (const auto& [mtu, byte] :
         std::vector<std::pair<ibv_mtu, unsigned>>{{IBV_MTU_256, 0x3f},
                                                   {IBV_MTU_512, 0x5f},
                                                   {IBV_MTU_1024, 0x7f},
                                                   {IBV_MTU_2048, 0x9f}}) {
        sender.qp.connect(receiver.qp.address(), {.mtu = mtu});
        EXPECT_EQ(stored(sender.qp)[0x08], byte);
        sender.qp.move_to(IBV_QPS_RESET);
    }
}

TEST_F(qp_context, of_a_datagram_qp_has_its_fixed_mtu_its_qkey_and_its_srq) {
    const shared_receive_queue srq{hca.pd()};
    const queue_pair qp{
        hca.pd(), sender.cq.get(), sender.cq.get(), {.type = IBV_QPT_UD, .srq = srq.get()}};
    qp.connect({}, {.qkey = 0x0badcafe});
    EXPECT_EQ(word(qp, 0x00), 0x30031900U);
    EXPECT_EQ(stored(qp)[0x08], 0x8b);
    EXPECT_EQ(word(qp, 0x90), 0x00000018U);
    EXPECT_EQ(word(qp, 0xa8), 0x0badcafeU);
    EXPECT_EQ(word(qp, 0xac), 0x01000000U | srq.get()->handle);
}

TEST_F(qp_context, numbers_sqe_before_sqd_unlike_verbs) {
    link();
    sender.qp.move_to(IBV_QPS_SQD);
    EXPECT_EQ(word(sender.qp, 0x00) >> 28, 5U);
    flip(sender.qp, 0x00, 0x10000000);
    EXPECT_EQ(sender.qp.state(), IBV_QPS_SQE);
}

TEST_F(qp_context, a_lower_msgmax_refuses_longer_messages) {
    link();
    ASSERT_TRUE(write_ends_with(IBV_WC_SUCCESS, 513));
    stored(sender.qp)[0x08] = (IBV_MTU_1024 << 5) | 9;
    EXPECT_TRUE(write_ends_with(IBV_WC_SUCCESS, 512));
    EXPECT_TRUE(write_ends_with(IBV_WC_LOC_LEN_ERR, 513));
}

TEST_F(qp_context, the_mtu_decides_how_many_psns_a_message_takes) {
    link();
    const std::uint32_t first = sender.qp.query().sq_psn;
    ASSERT_TRUE(write_ends_with(IBV_WC_SUCCESS, 2049));
    EXPECT_EQ((sender.qp.query().sq_psn - first) & 0xffffff, 3U);
    stored(sender.qp)[0x08] = stored(receiver.qp)[0x08] = 0x3f;
    ASSERT_TRUE(write_ends_with(IBV_WC_SUCCESS, 2049));
    EXPECT_EQ((sender.qp.query().sq_psn - first) & 0xffffff, 3U + 9U);
}

TEST_F(qp_context, the_signal_all_bit_completes_unsignalled_requests) {
    link();
    const request quiet{.opcode = IBV_WR_RDMA_WRITE, .flags = 0};
    sender.qp.post(quiet);
    EXPECT_FALSE(sender.cq.poll());
    flip(sender.qp, 0x70, 1U << 3);
    sender.qp.post(quiet);
    EXPECT_TRUE(completes(sender.cq));
}

struct alteration {
    const char* name;
    bool at_receiver;
    std::size_t offset;
    std::uint32_t bits;
    ibv_wc_status status;
};

class altered_context : public qp_context, public testing::WithParamInterface<alteration> {};

TEST_P(altered_context, changes_what_becomes_of_a_write) {
    link();
    ASSERT_TRUE(write_ends_with(IBV_WC_SUCCESS));
    const alteration& change = GetParam();
    flip(change.at_receiver ? receiver.qp : sender.qp, change.offset, change.bits);
    EXPECT_TRUE(write_ends_with(change.status, 600));
}

INSTANTIATE_TEST_SUITE_P(
    field, altered_context,
    testing::Values(alteration{"state", false, 0x00, 0x50000000, IBV_WC_WR_FLUSH_ERR},
                    alteration{"mtu", false, 0x08, 0x40000000, IBV_WC_REM_INV_REQ_ERR},
                    alteration{"remote_qpn", false, 0x14, 0x00800000, IBV_WC_RETRY_EXC_ERR},
                    alteration{"pkey_index", false, 0x20, 0x00000001, IBV_WC_RETRY_EXC_ERR},
                    alteration{"lid", false, 0x24, 0x00000100, IBV_WC_RETRY_EXC_ERR},
                    alteration{"pd", false, 0x64, 0x00000100, IBV_WC_LOC_PROT_ERR},
                    alteration{"may_write", false, 0x70, 1U << 14, IBV_WC_LOC_QP_OP_ERR},
                    alteration{"responder_port", true, 0x20, 0x03000000, IBV_WC_RETRY_EXC_ERR},
                    alteration{"responder_pd", true, 0x64, 0x00000100, IBV_WC_REM_ACCESS_ERR},
                    alteration{"accepts_writes", true, 0x90, 1U << 14, IBV_WC_REM_INV_REQ_ERR}),
    [](const auto& each) { return each.param.name; });

} // namespace
} // namespace uhca::test
