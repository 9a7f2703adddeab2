// Our provider on a mock card: what only a card can show, and libmthca's ten defects. Where it is
// safe to, a defect's test also shows libmthca having it, which proves that the test can see it.
#include "provider/extended.h"
#include "provider/mock_card.h"
#include "support/expect.h"

#include <atomic>
#include <uhca/uhcadv.h>

namespace uhca::test {
namespace {

using hw::chip;
using next = hw::next_segment;

constexpr ibv_sge some_piece{0x1000, 8, 0x4200};
const request small_send{.pieces = {some_piece}};

qp_options small_qp(ibv_qp_type type = IBV_QPT_RC) {
    return {.type = type, .capacity = {4, 4, 1, 1, 0}};
}

// A QP in RTS.
struct rig {
    explicit rig(const card_options& options, const qp_options& shape = small_qp())
        : card(options), cq(card.hca, 7),
          qp(options.driver == provider::ours
                 ? extended_qp(card.hca.pd(), cq.get(), shape)
                 : queue_pair{card.hca.pd(), cq.get(), cq.get(), shape}),
          state(card.qps.at(qp.number())), sq(state.sq), rq(state.rq) {
        qp.connect({});
    }

    // Posts a receive and completes it, with this wr_id.
    void deliver(std::uint64_t id, std::uint32_t immediate = 0) {
        qp.receive({some_piece}, id);
        hw::cqe entry = receive_cqe(qp.number(), rq.address(_receives++ % rq.shape.depth),
                                    hw::last_packet::send_only_immediate);
        entry.immediate = hw::be32{immediate};
        card.complete(cq.get(), entry);
    }

    mock_card card;
    completion_queue cq;
    queue_pair qp;
    mock_driver::qp& state;
    const mock_driver::ring& sq;
    const mock_driver::ring& rq;

private:
    std::uint32_t _receives = 0;
};

class on_both_chips : public testing::TestWithParam<chip> {
protected:
    static card_options ours() { return {.chip = GetParam()}; }
    static card_options stock() { return {.chip = GetParam(), .driver = provider::stock}; }
    static bool is_arbel() { return GetParam() == chip::arbel; }
};

std::string chip_name(const testing::TestParamInfo<chip>& tested) {
    return tested.param == chip::arbel ? "Arbel" : "Tavor";
}

using Card = on_both_chips;
using Defect = on_both_chips;
INSTANTIATE_TEST_SUITE_P(Mock, Card, testing::Values(chip::tavor, chip::arbel), chip_name);
INSTANTIATE_TEST_SUITE_P(Mock, Defect, testing::Values(chip::tavor, chip::arbel), chip_name);

TEST_P(Defect, 1RefusedRequestDoesNotBecomeThePredecessor) {
    const std::vector<ibv_sge> too_many(4, some_piece);
    const auto send_link = [&](const card_options& card) {
        const rig test{card};
        test.qp.post(small_send);
        EXPECT_NE(test.qp.try_post({.pieces = too_many}), 0);
        test.qp.post(small_send);
        return next::next_units.of(test.sq.at(0).link_size.value());
    };
    EXPECT_EQ(send_link(ours()), 2);
    EXPECT_EQ(send_link(stock()), 0);

    const auto receive_link = [&](provider driver) {
        const rig test{{.chip = chip::tavor, .driver = driver}};
        test.qp.receive({some_piece});
        EXPECT_NE(test.qp.try_receive(too_many), 0);
        test.qp.receive({some_piece});
        return next::next_units.of(test.rq.at(0).link_size.value());
    };
    EXPECT_EQ(receive_link(provider::ours), 2);
    EXPECT_EQ(receive_link(provider::stock), 0);
}

TEST_P(Defect, 2EmptyPiecesAreDroppedAndTwoGibibytesIsZero) {
    const std::vector<ibv_sge> pieces{{0x1000, 0, 0x11}, {0x2000, hw::max_message_bytes, 0x22}};
    const rig test{ours()};
    test.qp.post({.pieces = pieces});
    EXPECT_EQ(hw::send_doorbell::first_units.of(test.card.doorbells.at(0).word1), 2);
    test.qp.receive(pieces);
    for (const mock_driver::ring* ring : {&test.sq, &test.rq}) {
        EXPECT_EQ(ring->at<hw::data_segment>(0, 1).lkey.value(), 0x22);
        EXPECT_EQ(ring->at<hw::data_segment>(0, 1).byte_count.value(), 0);
    }
    const ibv_sge too_long{0x2000, hw::max_message_bytes + 1, 0x22};
    EXPECT_EQ(test.qp.try_post({.pieces = {too_long}}), EINVAL);
    EXPECT_EQ(test.qp.try_receive({too_long}), EINVAL);

    const rig referee{stock()};
    referee.qp.post({.pieces = pieces});
    EXPECT_EQ(referee.sq.at<hw::data_segment>(0, 1).lkey.value(), 0x11);
    EXPECT_TRUE(
        hw::data_segment::is_inline.of(referee.sq.at<hw::data_segment>(0, 2).byte_count.value()));
}

TEST(ArbelDefect, 3ReceiveLinksCoverAllGrantedPieces) {
    const auto link_units = [](provider driver) {
        const rig test{{.driver = driver}};
        EXPECT_EQ(test.qp.granted().max_recv_sge, 3);
        return test.rq.at(0).link_size.value();
    };
    EXPECT_EQ(link_units(provider::ours), 4);
    EXPECT_EQ(link_units(provider::stock), 2);
}

TEST_P(Defect, 4MalformedRequestsNeverReachTheCard) {
    std::uint64_t word = 0;
    const ibv_sge real_piece{reinterpret_cast<std::uintptr_t>(&word), sizeof word, 0};
    struct malformed {
        ibv_qp_type type;
        ibv_qp_state state;
        request work;
    };
    const std::vector<malformed> cases{
        {IBV_QPT_UC, IBV_QPS_RTS, {.opcode = IBV_WR_RDMA_READ, .pieces = {some_piece}}},
        {IBV_QPT_UC, IBV_QPS_RTS, {.opcode = IBV_WR_ATOMIC_CMP_AND_SWP, .pieces = {some_piece}}},
        {IBV_QPT_RC,
         IBV_QPS_RTS,
         {.opcode = IBV_WR_RDMA_READ, .pieces = {real_piece}, .flags = IBV_SEND_INLINE}},
        {IBV_QPT_RC,
         IBV_QPS_RTS,
         {.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .pieces = {real_piece}, .flags = IBV_SEND_INLINE}},
        {IBV_QPT_RC,
         IBV_QPS_RTS,
         {.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .pieces = {some_piece, some_piece}}},
        {IBV_QPT_RC, IBV_QPS_RTS, {.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD}},
        {IBV_QPT_RC, IBV_QPS_RESET, small_send},
        {IBV_QPT_RC, IBV_QPS_INIT, small_send},
        {IBV_QPT_RC, IBV_QPS_RTR, small_send},
    };
    for (const malformed& one : cases) {
        SCOPED_TRACE(&one - cases.data());
        const rig test{ours(), small_qp(one.type)};
        const rig referee{stock(), small_qp(one.type)};
        for (const rig* each : {&test, &referee}) {
            each->qp.move_to(IBV_QPS_RESET);
            each->qp.connect({}, {}, one.state);
        }
        EXPECT_EQ(test.qp.try_post(one.work), EINVAL);
        EXPECT_EQ(post_extended(test.qp, {&one.work, 1}), EINVAL);
        EXPECT_TRUE(test.card.doorbells.empty());
        EXPECT_EQ(referee.qp.try_post(one.work), 0);
    }
}

// The vector that a datagram to this path would carry.
hw::address_vector vector_for(const card_options& card, ibv_ah_attr path) {
    const rig test{card, small_qp(IBV_QPT_UD)};
    const owned<ibv_ah> ah = own(ibv_create_ah(test.card.hca.pd(), &path));
    test.qp.post({.to = {ah.get()}});
    if (card.chip == chip::arbel) {
        return test.sq.at<hw::arbel_datagram_segment>(0, 1).vector;
    }
    return *reinterpret_cast<const hw::address_vector*>(
        test.sq.at<hw::tavor_datagram_segment>(0, 1).vector_address.value());
}

TEST_P(Defect, 5RatesAreTranslatedAndGidTablesMeasured) {
    const auto code = [](const card_options& card, ibv_rate rate) {
        const ibv_ah_attr path{.static_rate = static_cast<std::uint8_t>(rate), .port_num = 1};
        return hw::address_vector::rate.of(vector_for(card, path).route.value());
    };
    // The port runs at 20 Gb/s.
    EXPECT_EQ(code(ours(), IBV_RATE_2_5_GBPS), is_arbel() ? 2 : 1);
    EXPECT_EQ(code(ours(), IBV_RATE_5_GBPS), is_arbel() ? 1 : 3);
    EXPECT_EQ(code(ours(), IBV_RATE_10_GBPS), is_arbel() ? 3 : 2);
    EXPECT_EQ(code(ours(), IBV_RATE_20_GBPS), 0);
    EXPECT_EQ(code(ours(), IBV_RATE_100_GBPS), 0);
    EXPECT_EQ(code(stock(), IBV_RATE_20_GBPS), IBV_RATE_20_GBPS);

    const auto gid_index = [](card_options card) {
        card.gids_per_port = 8;
        const ibv_ah_attr path{.grh = {.sgid_index = 3}, .is_global = 1, .port_num = 2};
        return hw::address_vector::gid_index.of(vector_for(card, path).route.value());
    };
    EXPECT_EQ(gid_index(ours()), 8 + 3);
    EXPECT_EQ(gid_index(stock()), 32 + 3);
}

TEST_P(Defect, 6FailuresAreErrnoValues) {
    const auto errors = [](const card_options& card) {
        const rig test{card};
        const device& hca = test.card.hca;
        ibv_qp_init_attr qp{.send_cq = test.cq.get(),
                            .recv_cq = test.cq.get(),
                            .cap = {.max_send_wr = 1 << 20},
                            .qp_type = IBV_QPT_RC};
        ibv_srq_init_attr srq{.attr = {.max_wr = 1 << 20}};
        const auto fresh = [](auto create) {
            errno = EDOM;
            return error_of(create());
        };
        return std::vector{test.qp.try_post(std::vector(5, small_send)).error,
                           test.qp.try_receive(std::vector<receive_request>(5)).error,
                           fresh([&] { return ibv_create_qp(hca.pd(), &qp); }),
                           fresh([&] { return ibv_create_srq(hca.pd(), &srq); }), fresh([&] {
                               return ibv_create_cq(hca.context(), 1 << 20, nullptr, nullptr, 0);
                           })};
    };
    EXPECT_EQ(errors(ours()), (std::vector{ENOMEM, ENOMEM, EINVAL, EINVAL, EINVAL}));
    EXPECT_EQ(errors(stock()), (std::vector{-1, -1, EDOM, EDOM, EDOM}));
}

TEST_P(Defect, 7UnknownQpnLosesNoOtherCompletion) {
    std::array<ibv_wc, 4> found{};
    const auto poll_past_strangers = [&](const card_options& card) {
        rig test{card};
        test.deliver(1);
        test.card.complete(test.cq.get(), receive_cqe(test.qp.number() + 1, 0));
        test.card.complete(test.cq.get(), receive_cqe(test.qp.number() + hw::qp_table.entries, 0));
        test.deliver(2);
        return ibv_poll_cq(test.cq.get(), found.size(), found.data());
    };
    ASSERT_EQ(poll_past_strangers(ours()), 2);
    EXPECT_EQ(found[0].wr_id, 1);
    EXPECT_EQ(found[1].wr_id, 2);
    EXPECT_EQ(poll_past_strangers(stock()), -2);
}

TEST_P(Defect, 8ImmediateIsNoPkeyIndexAndErrorsPrintNothing) {
    const auto observe = [](const card_options& card) {
        rig test{card};
        test.deliver(1, 0x00070000);
        const std::uint16_t pkey_index = test.cq.next().pkey_index;

        test.qp.post(small_send);
        test.card.complete(test.cq.get(), failed(send_cqe(test.qp.number(), test.sq.address(0)),
                                                 hw::syndrome::local_qp_operation));
        testing::internal::CaptureStdout();
        const ibv_wc_status status = test.cq.next().status;
        const bool printed = !testing::internal::GetCapturedStdout().empty();
        EXPECT_EQ(status, IBV_WC_LOC_QP_OP_ERR);
        return std::pair{int{pkey_index}, printed};
    };
    EXPECT_EQ(observe(ours()), std::pair(0, false));
    EXPECT_EQ(observe(stock()), std::pair(7, true));
}

// One thread is held between its arm record and its doorbell, while another arms.
TEST(ArbelDefect, 9OneArmRequestCannotOvertakeAnother) {
    const auto overtakes = [](provider driver, clock::duration watch) {
        rig test{{.driver = driver}};
        std::atomic<int> ringing = 0;
        std::atomic<bool> released = false;
        test.card.on_doorbell = [&](const rung&) {
            if (ringing++ == 0) {
                EXPECT_TRUE(wait_until([&] { return released.load(); }));
            }
        };
        const auto arm = [&] { EXPECT_EQ(ibv_req_notify_cq(test.cq.get(), 0), 0); };
        const std::jthread first{arm};
        EXPECT_TRUE(wait_until([&] { return ringing == 1; }));
        const std::jthread second{arm};
        const bool overtaken = wait_until([&] { return ringing == 2; }, watch);
        released = true;
        EXPECT_TRUE(wait_until([&] { return ringing == 2; }));
        return overtaken;
    };
    EXPECT_FALSE(overtakes(provider::ours, 5 * glance));
    EXPECT_TRUE(overtakes(provider::stock, patience));
}

TEST_P(Defect, 10CqCannotShrinkBelowItsUnreadEntries) {
    const auto shrink = [](rig& test) {
        for (std::uint64_t id = 0; id < 3; ++id) {
            test.deliver(id);
        }
        return ibv_resize_cq(test.cq.get(), 1);
    };
    rig test{ours()};
    EXPECT_EQ(shrink(test), EINVAL);
    EXPECT_EQ(ibv_resize_cq(test.cq.get(), 3), 0);
    for (std::uint64_t id = 0; id < 3; ++id) {
        EXPECT_TRUE(completes(test.cq, IBV_WC_SUCCESS, id));
    }

    // Were this to succeed, libmthca would go on to lose completions, and could loop for ever.
    rig referee{stock()};
    referee.card.refusals[IB_USER_VERBS_CMD_RESIZE_CQ] = EDOM;
    EXPECT_EQ(shrink(referee), EDOM);
}

TEST(PciIds, BothVendorsCardsAreClaimedInTheRightMode) {
    const std::map<std::uint16_t, chip> modes{{0x5a44, chip::tavor},
                                              {0x6278, chip::tavor},
                                              {0x6282, chip::arbel},
                                              {0x6274, chip::arbel},
                                              {0x5e8c, chip::arbel}};
    for (const std::uint16_t vendor : std::array<std::uint16_t, 2>{0x15b3, 0x1867}) {
        for (const auto& [id, mode] : modes) {
            SCOPED_TRACE(testing::Message() << std::hex << vendor << ':' << id);
            const mock_card card{{.chip = mode, .vendor = vendor, .device_id = id}};
            uhcadv_device_attr found{};
            ASSERT_EQ(uhcadv_query_device(card.hca.context(), &found), 0);
            EXPECT_EQ(found.chip, mode == chip::arbel ? UHCADV_CHIP_ARBEL : UHCADV_CHIP_TAVOR);
            EXPECT_EQ(found.flags, 0);
            EXPECT_NE(found.uar, nullptr);
            EXPECT_STREQ(card.hca.attributes().fw_ver, "5.1.400");
        }
    }
}

TEST(PciIds, OtherCardsAreLeftAlone) {
    for (const card_options& other :
         {card_options{.device_id = 0x5a46}, card_options{.vendor = 0x8086}}) {
        const mock_driver card{other};
        int count = -1;
        ibv_free_device_list(ibv_get_device_list(&count));
        EXPECT_EQ(count, 0);
    }
}

TEST_P(Card, TakesQueuesAsRegionsAtAddressZero) {
    const rig test{ours()};
    ASSERT_EQ(test.card.regions.size(), 2);
    const mock_driver::region& cq = test.card.regions.begin()->second;
    const mock_driver::region& qp = test.card.regions.rbegin()->second;
    EXPECT_EQ(cq.iova | qp.iova, 0);
    EXPECT_EQ(cq.access, IBV_ACCESS_LOCAL_WRITE);
    EXPECT_EQ(qp.access, 0);
    EXPECT_EQ(qp.pd, test.card.hca.pd()->handle);
}

TEST_P(Card, RefusedCreationLeavesNoRegion) {
    rig test{ours()};
    const std::size_t before = test.card.regions.size();
    test.card.refusals = {{IB_USER_VERBS_CMD_CREATE_CQ, EDOM},
                          {IB_USER_VERBS_CMD_RESIZE_CQ, EDOM},
                          {IB_USER_VERBS_CMD_CREATE_SRQ, EDOM},
                          {IB_USER_VERBS_CMD_CREATE_QP, EDOM}};
    ibv_qp_init_attr qp{.send_cq = test.cq.get(), .recv_cq = test.cq.get(), .qp_type = IBV_QPT_RC};
    ibv_srq_init_attr srq{.attr = {.max_wr = 1}};
    EXPECT_EQ(error_of(ibv_create_qp(test.card.hca.pd(), &qp)), EDOM);
    EXPECT_EQ(error_of(ibv_create_srq(test.card.hca.pd(), &srq)), EDOM);
    EXPECT_EQ(error_of(ibv_create_cq(test.card.hca.context(), 1, nullptr, nullptr, 0)), EDOM);
    EXPECT_EQ(ibv_resize_cq(test.cq.get(), 100), EDOM);
    EXPECT_EQ(test.card.regions.size(), before);
}

TEST_P(Card, RefusedDestructionLeavesTheObjectWhole) {
    rig test{ours()};
    test.deliver(1);
    test.card.refusals = {{IB_USER_VERBS_CMD_DESTROY_CQ, EBUSY},
                          {IB_USER_VERBS_CMD_DESTROY_QP, EBUSY}};
    EXPECT_EQ(ibv_destroy_qp(test.qp.get()), EBUSY);
    EXPECT_EQ(ibv_destroy_cq(test.cq.get()), EBUSY);
    test.card.refusals.clear();
    test.deliver(2);
    EXPECT_TRUE(completes(test.cq, IBV_WC_SUCCESS, 1));
    EXPECT_TRUE(completes(test.cq, IBV_WC_SUCCESS, 2));
}

TEST_P(Card, RefusedOpenReportsTheDriversErrno) {
    for (const auto command : {IB_USER_VERBS_CMD_GET_CONTEXT, IB_USER_VERBS_CMD_ALLOC_PD}) {
        mock_driver card{ours()};
        card.refusals[command] = EDOM;
        ibv_device** const devices = ibv_get_device_list(nullptr);
        EXPECT_EQ(error_of(ibv_open_device(*devices)), EDOM);
        ibv_free_device_list(devices);
    }
}

TEST_P(Card, DestroyingAQpKeepsTheOthersCompletionsInOrder) {
    rig test{ours()};
    queue_pair doomed{test.card.hca.pd(), test.cq.get(), test.cq.get(), small_qp()};
    // Three laps, so that some moves cross the end of the ring.
    for (std::uint64_t id = 0; id < 12; id += 3) {
        for (std::uint64_t offset = 0; offset < 3; ++offset) {
            test.deliver(id + offset);
            test.card.complete(test.cq.get(), receive_cqe(doomed.number(), 0));
        }
        doomed = {test.card.hca.pd(), test.cq.get(), test.cq.get(), small_qp()};
        for (std::uint64_t offset = 0; offset < 3; ++offset) {
            EXPECT_TRUE(completes(test.cq, IBV_WC_SUCCESS, id + offset));
        }
        EXPECT_FALSE(test.cq.poll());
    }
}

TEST_P(Card, AbortedRequestsLeaveNoLinkAndRingNothing) {
    const rig test{ours()};
    test.qp.post(small_send);
    ibv_qp_ex* const qp = ibv_qp_to_qp_ex(test.qp.get());
    ibv_wr_start(qp);
    build(qp, small_send);
    build(qp, small_send);
    ibv_wr_abort(qp);
    EXPECT_EQ(test.sq.at(0).link_size.value(), 0);
    EXPECT_EQ(test.card.doorbells.size(), 1);
    EXPECT_EQ(test.qp.try_post(std::vector(4, small_send)), (posted{ENOMEM, 3}));
}

TEST_P(Card, BindsAWindowUnderANewKeyWithTheSameIndex) {
    const rig test{ours()};
    const buffer memory{test.card.hca.pd(), page_bytes};
    const owned<ibv_mw> window = own(ibv_alloc_mw(test.card.hca.pd(), IBV_MW_TYPE_1));
    ASSERT_EQ(window->rkey, 0xff0012ff);
    ibv_mw_bind bind{.bind_info = {memory.get(), 0x1234, 0x56,
                                   IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC}};
    ASSERT_EQ(ibv_bind_mw(test.qp.get(), window.get(), &bind), 0);

    EXPECT_EQ(window->rkey, is_arbel() ? 0xff001200 : 0x000012ff);
    const auto& words = test.sq.at<std::array<hw::be32, 8>>(0, 1);
    const std::array<std::uint32_t, 8> expected{0xa0000000, 0, window->rkey, memory.get()->lkey, 0,
                                                0x1234,     0, 0x56};
    EXPECT_TRUE(std::ranges::equal(words, expected, {}, &hw::be32::value));
    EXPECT_EQ(test.card.doorbells.at(0).word0 & 0x3f, 0x18);
    EXPECT_EQ(test.card.doorbells.at(0).word1, test.qp.number() << 8 | 3);
}

TEST_P(Card, QpThatFailedBeforeItCouldSendAcceptsSends) {
    const rig test{ours()};
    test.qp.move_to(IBV_QPS_RESET);
    test.qp.connect({}, {}, IBV_QPS_RTR);
    EXPECT_EQ(test.qp.try_post(small_send), EINVAL);
    test.state.state = IBV_QPS_ERR;
    EXPECT_EQ(test.qp.try_post(small_send), 0);
}

TEST_P(Card, PortFollowsAPathMigration) {
    rig test{ours()};
    const auto port_of_next = [&] {
        test.deliver(0);
        uhcadv_wc completion{};
        EXPECT_EQ(uhcadv_poll_cq(test.cq.get(), 1, &completion), 1);
        return completion.port_num;
    };
    EXPECT_EQ(port_of_next(), 1);
    test.state.port = 2;
    test.card.raise_async_event(IBV_EVENT_PATH_MIG, test.qp.get());
    ibv_async_event event{};
    ASSERT_EQ(ibv_get_async_event(test.card.hca.context(), &event), 0);
    EXPECT_EQ(port_of_next(), 2);
}

TEST(TavorCard, OneErrorCqeFlushesTheDoorbellsThatItCounts) {
    rig test{{.chip = chip::tavor}, {.capacity = {8, 1, 1, 1, 0}}};
    for (std::uint64_t id = 0; id < 6; id += 2) {
        const std::array<request, 2> pair{{{.id = id}, {.id = id + 1}}};
        ASSERT_EQ(test.qp.try_post(pair).error, 0);
    }
    test.card.complete(test.cq.get(), failed(send_cqe(test.qp.number(), test.sq.address(0)),
                                             hw::syndrome::remote_access, 1));
    EXPECT_TRUE(completes(test.cq, IBV_WC_REM_ACCESS_ERR, 0));
    for (std::uint64_t id = 1; id < 4; ++id) {
        EXPECT_TRUE(completes(test.cq, IBV_WC_WR_FLUSH_ERR, id));
    }
    EXPECT_FALSE(test.cq.poll());
}

TEST(ArbelCard, NegativeAddressMeansTheLastReceiveSlot) {
    rig test{{}};
    for (std::uint64_t id = 0; id < 4; ++id) {
        test.qp.receive({}, id);
    }
    test.card.complete(test.cq.get(), failed(receive_cqe(test.qp.number(), -test.rq.shape.stride),
                                             hw::syndrome::flushed));
    EXPECT_TRUE(completes(test.cq, IBV_WC_WR_FLUSH_ERR, 3));
}

TEST(ArbelCard, RecordGroupsGrowTowardsEachOtherButNeverMeet) {
    const mock_card card{{.record_pages = 5}};
    std::vector<owned<ibv_cq>> cqs;
    const auto create = [&] { return ibv_create_cq(card.hca.context(), 1, nullptr, nullptr, 0); };
    while (cqs.size() < 2 * hw::records_per_page) {
        cqs.push_back(own(create()));
    }
    EXPECT_EQ(error_of(create()), ENOMEM);

    std::vector<int> uses(5 * hw::records_per_page);
    for (const auto& [number, cq] : card.cqs) {
        EXPECT_LT(cq.arm.index, 2 * hw::records_per_page);
        EXPECT_GE(cq.consumer.index, 3 * hw::records_per_page);
        EXPECT_EQ(++uses.at(cq.arm.index) * ++uses.at(cq.consumer.index), 1);
    }
    const hw::doorbell_record* const freed = card.cqs.rbegin()->second.arm.words;
    cqs.pop_back();
    EXPECT_EQ(freed->identity.value(), 0);
    EXPECT_EQ(error_of(create()), 0);
}

} // namespace
} // namespace uhca::test
