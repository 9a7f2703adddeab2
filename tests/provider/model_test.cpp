// What our provider has and libmthca lacks, on the software HCA.
#include "hw/cqe.h"
#include "hw/doorbell.h"
#include "provider/extended.h"
#include "support/expect.h"
#include "support/settings.h"

#include <array>
#include <atomic>
#include <cstring>
#include <map>
#include <rdma/ib_user_ioctl_verbs.h>
#include <uhca/uhcadv.h>

namespace uhca::test {
namespace {

constexpr std::uint32_t message_bytes = 48;

// Two QPs that take the ibv_wr_ calls and are connected, each with a CQ.
struct extended_pair {
    explicit extended_pair(const device& hca, const qp_options& options = {})
        : from(hca.pd(), page_bytes), to(hca.pd(), page_bytes), sent(hca), received(hca),
          sender(extended_qp(hca.pd(), sent.get(), options)),
          receiver(extended_qp(hca.pd(), received.get(), options)) {
        connect(sender, receiver);
        fill(from.bytes(), 1);
    }

    [[nodiscard]] ibv_qp_ex* builder() const { return ibv_qp_to_qp_ex(sender.get()); }
    [[nodiscard]] request send(std::uint64_t id) const {
        return {.pieces = {from.piece(0, message_bytes)}, .id = id};
    }

    buffer from;
    buffer to;
    completion_queue sent;
    completion_queue received;
    queue_pair sender;
    queue_pair receiver;
};

owned<ibv_cq> extended_cq(const device& hca, ibv_cq_init_attr_ex wanted) {
    return own(ibv_cq_ex_to_cq(ibv_create_cq_ex(hca.context(), &wanted)));
}

ibv_cq_ex* as_extended(const owned<ibv_cq>& cq) {
    return reinterpret_cast<ibv_cq_ex*>(cq.get());
}

int try_start_poll(ibv_cq_ex* cq) {
    ibv_poll_cq_attr attributes{};
    return ibv_start_poll(cq, &attributes);
}

[[nodiscard]] bool starts_poll(ibv_cq_ex* cq) {
    return wait_until([&] { return try_start_poll(cq) == 0; });
}

uhcadv_wc next_with_port(const completion_queue& cq) {
    uhcadv_wc completion{};
    EXPECT_TRUE(wait_until([&] { return uhcadv_poll_cq(cq.get(), 1, &completion) == 1; }));
    return completion;
}

TEST(DirectVerbs, DescribeTheDevice) {
    const device hca;
    uhcadv_device_attr found{};
    ASSERT_EQ(uhcadv_query_device(hca.context(), &found), 0);
    EXPECT_EQ(found.chip, hca.chip() == hw::chip::arbel ? UHCADV_CHIP_ARBEL : UHCADV_CHIP_TAVOR);
    EXPECT_EQ(found.flags, UHCADV_DEVICE_MODEL);
    EXPECT_EQ(found.uar != nullptr, doorbells_trapped());
}

TEST(DirectVerbs, EveryCompletionHasItsQpAndPort) {
    const device hca;
    const buffer memory{hca.pd(), page_bytes};
    const completion_queue cq{hca};
    const queue_pair first{hca.pd(), cq.get(), cq.get()};
    const queue_pair second{hca.pd(), cq.get(), cq.get()};
    first.connect(second.address(2), {.port = 1});
    second.connect(first.address(1), {.port = 2});

    const auto ports_of_next_two = [&](ibv_wc_status status) {
        std::map<std::uint32_t, int> ports;
        for (const uhcadv_wc& completion : {next_with_port(cq), next_with_port(cq)}) {
            EXPECT_EQ(completion.wc.status, status);
            ports[completion.wc.qp_num] = completion.port_num;
        }
        return ports;
    };
    const std::map<std::uint32_t, int> expected{{first.number(), 1}, {second.number(), 2}};
    second.receive({memory.whole()});
    first.post({.pieces = {memory.piece(0, 8)}});
    EXPECT_EQ(ports_of_next_two(IBV_WC_SUCCESS), expected);

    first.move_to(IBV_QPS_ERR);
    second.move_to(IBV_QPS_ERR);
    second.receive({memory.whole()});
    first.post({});
    EXPECT_EQ(ports_of_next_two(IBV_WC_WR_FLUSH_ERR), expected);
}

TEST(DirectVerbs, AreEnoughToSendAndPollByHand) {
    const device hca;
    const extended_pair pair{hca};
    uhcadv_qp queues{};
    uhcadv_cq completions{};
    ASSERT_EQ(uhcadv_query_qp(pair.sender.get(), &queues), 0);
    ASSERT_EQ(uhcadv_query_cq(pair.sent.get(), &completions), 0);
    EXPECT_EQ(queues.sq.wqe_cnt, pair.sender.granted().max_send_wr);
    EXPECT_EQ(queues.sq.offset, queues.rq.wqe_cnt * queues.rq.stride);
    EXPECT_EQ(completions.cqe_cnt, pair.sent.get()->cqe + 1);
    pair.receiver.receive({pair.to.whole()});

    const ibv_sge piece = pair.from.piece(0, message_bytes);
    auto* const wqe = static_cast<hw::next_segment*>(queues.sq.buf);
    wqe->flags = hw::be32{hw::next_segment::signalled(true) | hw::next_segment::is_send(true)};
    *reinterpret_cast<hw::data_segment*>(wqe + 1) = {hw::be32{piece.length}, hw::be32{piece.lkey},
                                                     hw::be64{piece.addr}};
    namespace bell = hw::send_doorbell;
    std::uint32_t position = queues.sq.offset;
    if (hca.chip() == hw::chip::arbel) {
        *queues.sq.dbrec = hw::be32{1}.stored();
        position = bell::arbel_count(1);
    }
    ASSERT_EQ(uhcadv_ring_doorbell(hca.context(), queues.sq.doorbell,
                                   position | bell::first_opcode(hw::opcode::send),
                                   bell::qpn(pair.sender.number()) | bell::first_units(2)),
              0);

    EXPECT_TRUE(completes(pair.received));
    EXPECT_TRUE(holds_pattern(pair.to.bytes(0, message_bytes), 1));
    auto& entry = *static_cast<hw::cqe*>(completions.buf);
    ASSERT_TRUE(wait_until([&] { return std::atomic_ref{entry.owner} != hw::cqe::device_owns; }));
    EXPECT_EQ(entry.local_qpn.value(), pair.sender.number());
    EXPECT_EQ(entry.wqe.value() & hw::cqe::wqe_offset_mask, queues.sq.offset);
}

TEST(DirectVerbs, RefuseBadArguments) {
    const device hca;
    const endpoint one{hca};
    uhcadv_qp queues{};
    uhcadv_wc completion{};
    EXPECT_FALSE(uhcadv_is_supported(nullptr));
    EXPECT_EQ(uhcadv_query_device(hca.context(), nullptr), EINVAL);
    EXPECT_EQ(uhcadv_query_qp(nullptr, &queues), EINVAL);
    EXPECT_EQ(uhcadv_query_cq(one.cq.get(), nullptr), EINVAL);
    EXPECT_EQ(uhcadv_poll_cq(nullptr, 1, &completion), -EINVAL);
    EXPECT_EQ(uhcadv_poll_cq(one.cq.get(), -1, &completion), -EINVAL);
    EXPECT_EQ(uhcadv_ring_doorbell(hca.context(), UHCADV_DOORBELL_NONE, 0, 0), EINVAL);
}

TEST(ExtendedCq, ReadsEveryFieldOfADatagram) {
    const device hca;
    const owned<ibv_cq> cq = extended_cq(hca, {.cqe = 4, .wc_flags = IBV_WC_STANDARD_FLAGS});
    const endpoint sender{hca, {.type = IBV_QPT_UD}};
    const queue_pair receiver{hca.pd(), cq.get(), cq.get(), {.type = IBV_QPT_UD}};
    sender.qp.connect({});
    receiver.connect({}, {.port = 2});
    ibv_ah_attr path{.dlid = hca.lid(2), .sl = 5, .port_num = 1};
    const owned<ibv_ah> ah = own(ibv_create_ah(hca.pd(), &path));

    ibv_cq_ex* const reader = as_extended(cq);
    EXPECT_EQ(try_start_poll(reader), ENOENT);
    receiver.receive({sender.memory.piece(page_bytes, page_bytes)}, 77);
    sender.qp.post({.opcode = IBV_WR_SEND_WITH_IMM,
                    .pieces = {sender.memory.piece(0, message_bytes)},
                    .to = {ah.get(), receiver.number()},
                    .immediate = 0xfeedbeef});
    ASSERT_TRUE(starts_poll(reader));
    EXPECT_EQ(reader->status, IBV_WC_SUCCESS);
    EXPECT_EQ(reader->wr_id, 77);
    EXPECT_EQ(ibv_wc_read_opcode(reader), IBV_WC_RECV);
    EXPECT_EQ(ibv_wc_read_vendor_err(reader), 0);
    EXPECT_EQ(ibv_wc_read_byte_len(reader), grh_bytes + message_bytes);
    EXPECT_EQ(ibv_wc_read_wc_flags(reader), IBV_WC_WITH_IMM);
    EXPECT_EQ(ibv_wc_read_imm_data(reader), 0xfeedbeef);
    EXPECT_EQ(ibv_wc_read_qp_num(reader), receiver.number());
    EXPECT_EQ(ibv_wc_read_src_qp(reader), sender.qp.number());
    EXPECT_EQ(ibv_wc_read_slid(reader), hca.lid(1));
    EXPECT_EQ(ibv_wc_read_sl(reader), 5);
    EXPECT_EQ(ibv_wc_read_dlid_path_bits(reader), 0);
    EXPECT_EQ(ibv_wc_read_completion_ts(reader), 0);
    EXPECT_EQ(uhcadv_wc_read_port_num(reader), 2);
    EXPECT_EQ(ibv_next_poll(reader), ENOENT);
    ibv_end_poll(reader);
}

TEST(ExtendedCq, IteratesInOrderOverManyLapsAndMayBeArmedMeanwhile) {
    std::jthread{[] {}}.join(); // from here on the provider takes its locks
    const device hca;
    const owned<ibv_cq> cq = extended_cq(hca, {.cqe = 3});
    const queue_pair qp{hca.pd(), cq.get(), cq.get()};
    qp.connect({}, {}, IBV_QPS_INIT);
    qp.move_to(IBV_QPS_ERR);

    ibv_cq_ex* const reader = as_extended(cq);
    for (std::uint64_t next = 0; next < 30;) {
        const std::array<request, 3> list{{{.id = next}, {.id = next + 1}, {.id = next + 2}}};
        ASSERT_EQ(qp.try_post(list).error, 0);
        while (next <= list.back().id) {
            ASSERT_TRUE(starts_poll(reader));
            do {
                EXPECT_EQ(reader->wr_id, next++);
                EXPECT_EQ(reader->status, IBV_WC_WR_FLUSH_ERR);
                EXPECT_EQ(ibv_wc_read_qp_num(reader), qp.number());
            } while (ibv_next_poll(reader) == 0);
            EXPECT_EQ(ibv_req_notify_cq(cq.get(), 0), 0);
            ibv_end_poll(reader);
        }
    }
}

TEST(ExtendedCq, RefusesWhatTheCardLacks) {
    const device hca;
    const auto error = [&](ibv_cq_init_attr_ex wanted) {
        return error_of(ibv_cq_ex_to_cq(ibv_create_cq_ex(hca.context(), &wanted)));
    };
    EXPECT_EQ(error({.cqe = 1, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP}), EOPNOTSUPP);
    EXPECT_EQ(error({.cqe = 1, .wc_flags = IBV_WC_EX_WITH_FLOW_TAG}), EOPNOTSUPP);
    EXPECT_EQ(error({.cqe = 1, .comp_mask = 1 << 9}), EOPNOTSUPP);
    EXPECT_EQ(error({.cqe = 1, .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS, .flags = 1 << 9}),
              EOPNOTSUPP);
    EXPECT_EQ(error({.cqe = 0}), EINVAL);
    EXPECT_EQ(error({.cqe = ~0U}), EINVAL);
    EXPECT_EQ(error({.cqe = 1, .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD}), EINVAL);
    EXPECT_EQ(error({.cqe = 1, .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD, .parent_domain = hca.pd()}),
              EINVAL);
}

TEST(ExtendedQp, RunsEveryOperationInOneBatch) {
    const device hca;
    const extended_pair pair{hca};
    const buffer results{hca.pd(), page_bytes};
    const ibv_sge piece = pair.from.piece(0, message_bytes);
    pair.receiver.receive({pair.to.piece(0, 64)});
    pair.receiver.receive({pair.to.piece(64, 64)});
    pair.receiver.receive({});
    constexpr std::size_t word = 512;
    const std::vector<std::pair<request, ibv_wc_opcode>> steps{
        {{.pieces = {piece}}, IBV_WC_SEND},
        {{.opcode = IBV_WR_SEND_WITH_IMM,
          .pieces = {pair.from.piece(0, 5), pair.from.piece(5, message_bytes - 5)},
          .flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE,
          .immediate = 11},
         IBV_WC_SEND},
        {{IBV_WR_RDMA_WRITE, {piece}, pair.to.remote(128)}, IBV_WC_RDMA_WRITE},
        {{.opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
          .pieces = {piece},
          .remote = pair.to.remote(192),
          .immediate = 22},
         IBV_WC_RDMA_WRITE},
        {{IBV_WR_RDMA_READ, {results.piece(0, message_bytes)}, pair.to.remote(192)},
         IBV_WC_RDMA_READ},
        {{.opcode = IBV_WR_ATOMIC_CMP_AND_SWP,
          .pieces = {results.piece(64, 8)},
          .remote = pair.to.remote(word),
          .swap = 40},
         IBV_WC_COMP_SWAP},
        {{.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
          .pieces = {results.piece(64, 8)},
          .remote = pair.to.remote(word),
          .compare_add = 2},
         IBV_WC_FETCH_ADD}};

    ibv_wr_start(pair.builder());
    for (const auto& step : steps) {
        build(pair.builder(), step.first);
    }
    EXPECT_TRUE(stays_empty(pair.received));
    ASSERT_EQ(ibv_wr_complete(pair.builder()), 0);

    for (const auto& step : steps) {
        const ibv_wc completion = pair.sent.next();
        EXPECT_EQ(completion.status, IBV_WC_SUCCESS);
        EXPECT_EQ(completion.opcode, step.second);
    }
    EXPECT_EQ(pair.received.next().wc_flags, 0);
    EXPECT_EQ(pair.received.next().imm_data, 11);
    EXPECT_EQ(pair.received.next().imm_data, 22);
    for (std::size_t offset = 0; offset < 256; offset += 64) {
        EXPECT_TRUE(holds_pattern(pair.to.bytes(offset, message_bytes), 1));
    }
    EXPECT_TRUE(holds_pattern(results.bytes(0, message_bytes), 1));
    EXPECT_EQ(*reinterpret_cast<const std::uint64_t*>(&results.bytes()[64]), 40);
    EXPECT_EQ(*reinterpret_cast<const std::uint64_t*>(&pair.to.bytes()[word]), 42);
}

TEST(ExtendedQp, AnyErrorDropsTheWholeBatch) {
    const device hca;
    const extended_pair pair{hca, {.capacity = {4, 4, 1, 1, 0}}};
    const std::vector<ibv_sge> too_many(pair.sender.granted().max_send_sge + 1, pair.from.whole());
    const request too_long{.pieces = {pair.from.piece(0, pair.sender.granted().max_inline_data),
                                      pair.from.piece(0, 1)},
                           .flags = IBV_SEND_INLINE};
    ibv_qp_ex* const qp = pair.builder();
    const auto after_a_good_one = [&](auto mistake) {
        ibv_wr_start(qp);
        build(qp, pair.send(1));
        mistake();
        build(qp, pair.send(1));
        return ibv_wr_complete(qp);
    };
    pair.receiver.receive({pair.to.whole()});

    EXPECT_EQ(after_a_good_one([&] { build(qp, {.pieces = too_many}); }), EINVAL);
    EXPECT_EQ(after_a_good_one([&] { build(qp, too_long); }), EINVAL);
    EXPECT_EQ(after_a_good_one([&] { ibv_wr_set_sge_list(qp, 1, nullptr); }), EINVAL);
    EXPECT_EQ(after_a_good_one([&] { ibv_wr_set_ud_addr(qp, nullptr, 0, 0); }), EINVAL);
    EXPECT_EQ(after_a_good_one([&] { ibv_wr_local_inv(qp, 0); }), EOPNOTSUPP);
    EXPECT_EQ(post_extended(pair.sender, std::vector(5, pair.send(1))), ENOMEM);
    ibv_wr_start(qp);
    ibv_wr_set_sge(qp, 0, 0, 0);
    EXPECT_EQ(ibv_wr_complete(qp), EINVAL);
    ibv_wr_start(qp);
    build(qp, pair.send(1));
    ibv_wr_abort(qp);
    EXPECT_TRUE(stays_empty(pair.received));

    pair.sender.post(pair.send(2));
    EXPECT_TRUE(completes(pair.sent, IBV_WC_SUCCESS, 2));
    EXPECT_TRUE(completes(pair.received));
}

TEST(ExtendedQp, DatagramNeedsItsAddress) {
    const device hca;
    const extended_pair pair{hca, {.type = IBV_QPT_UD}};
    const owned<ibv_ah> ah = hca.address_handle(hca.lid());
    pair.receiver.receive({pair.to.whole()});
    std::array list{pair.send(0)};
    EXPECT_EQ(post_extended(pair.sender, list), EINVAL);
    list[0].to = {ah.get(), pair.receiver.number()};
    EXPECT_EQ(post_extended(pair.sender, list), 0);
    EXPECT_TRUE(completes(pair.received));
    EXPECT_TRUE(holds_pattern(pair.to.bytes(grh_bytes, message_bytes), 1));
}

TEST(ExtendedQp, CreationRefusesWhatTheCardLacks) {
    const device hca;
    const endpoint classic{hca};
    EXPECT_EQ(ibv_qp_to_qp_ex(classic.qp.get()), nullptr);

    const auto error = [&](ibv_qp_type type, std::uint32_t mask, std::uint64_t operations) {
        ibv_qp_init_attr_ex wanted{.send_cq = classic.cq.get(),
                                   .recv_cq = classic.cq.get(),
                                   .qp_type = type,
                                   .comp_mask = mask | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                                   .pd = hca.pd(),
                                   .create_flags = IBV_QP_CREATE_SCATTER_FCS,
                                   .send_ops_flags = operations};
        return error_of(ibv_create_qp_ex(hca.context(), &wanted));
    };
    constexpr std::uint32_t pd = IBV_QP_INIT_ATTR_PD;
    EXPECT_EQ(error(IBV_QPT_RC, pd, IBV_QP_EX_WITH_SEND), 0);
    EXPECT_EQ(error(IBV_QPT_RC, 0, IBV_QP_EX_WITH_SEND), EINVAL);
    EXPECT_EQ(error(IBV_QPT_RC, pd, IBV_QP_EX_WITH_SEND_WITH_INV), EOPNOTSUPP);
    EXPECT_EQ(error(IBV_QPT_RC, pd, IBV_QP_EX_WITH_BIND_MW), EOPNOTSUPP);
    EXPECT_EQ(error(IBV_QPT_UC, pd, IBV_QP_EX_WITH_RDMA_READ), EOPNOTSUPP);
    EXPECT_EQ(error(IBV_QPT_UD, pd, IBV_QP_EX_WITH_RDMA_WRITE), EOPNOTSUPP);
    EXPECT_EQ(error(IBV_QPT_RAW_PACKET, pd, IBV_QP_EX_WITH_SEND), EOPNOTSUPP);
    EXPECT_EQ(error(IBV_QPT_RC, pd | IBV_QP_INIT_ATTR_CREATE_FLAGS, 0), EOPNOTSUPP);
    EXPECT_EQ(error(IBV_QPT_RC, pd | IBV_QP_INIT_ATTR_MAX_TSO_HEADER, 0), EOPNOTSUPP);
}

TEST(ExtendedQp, MayBlockItsOwnMulticast) {
    const device hca;
    const endpoint other{hca, {.type = IBV_QPT_UD}};
    const completion_queue received{hca};
    ibv_qp_init_attr_ex wanted{.send_cq = other.cq.get(),
                               .recv_cq = received.get(),
                               .cap = {1, 1, 1, 1, 0},
                               .qp_type = IBV_QPT_UD,
                               .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS,
                               .pd = hca.pd(),
                               .create_flags = IBV_QP_CREATE_BLOCK_SELF_MCAST_LB};
    const queue_pair blocking{own(ibv_create_qp_ex(hca.context(), &wanted)), wanted.cap};
    ibv_ah_attr group{
        .grh = {.dgid = {{0xff, 0x12}}}, .dlid = 0xc001, .is_global = 1, .port_num = 1};
    const owned<ibv_ah> ah = own(ibv_create_ah(hca.pd(), &group));
    for (const queue_pair* member : {&blocking, &other.qp}) {
        member->connect({});
        member->receive({other.memory.whole()});
        ASSERT_EQ(ibv_attach_mcast(member->get(), &group.grh.dgid, group.dlid), 0);
    }

    const request to_all{.to = {ah.get(), 0xffffff}, .flags = 0};
    blocking.post(to_all);
    EXPECT_EQ(other.cq.next().src_qp, blocking.number());
    other.qp.post(to_all);
    EXPECT_EQ(received.next().src_qp, other.qp.number());
    for (const queue_pair* member : {&blocking, &other.qp}) {
        EXPECT_EQ(ibv_detach_mcast(member->get(), &group.grh.dgid, group.dlid), 0);
    }
}

struct thread_domain {
    explicit thread_domain(const device& hca) {
        ibv_td_init_attr attributes{};
        td = ibv_alloc_td(hca.context(), &attributes);
        must(td == nullptr ? -1 : 0, "ibv_alloc_td");
    }
    ~thread_domain() { EXPECT_EQ(ibv_dealloc_td(td), 0); }
    thread_domain(const thread_domain&) = delete;
    thread_domain& operator=(const thread_domain&) = delete;

    ibv_td* td;
};

ibv_pd* try_parent_domain(const device& hca, ibv_parent_domain_init_attr wanted) {
    return ibv_alloc_parent_domain(hca.context(), &wanted);
}

// Whether a post from another thread returns while this one is inside ibv_wr_start's region.
bool posts_without_the_lock(ibv_pd* pd, const completion_queue& cq, clock::duration watch) {
    const queue_pair qp = extended_qp(pd, cq.get());
    std::atomic<bool> returned = false;
    ibv_wr_start(ibv_qp_to_qp_ex(qp.get()));
    const std::jthread other{[&] {
        EXPECT_EQ(qp.try_post(request{}), EINVAL); // in RESET, so that it changes nothing
        returned = true;
    }};
    const bool overtaken = wait_until([&] { return returned.load(); }, watch);
    ibv_wr_abort(ibv_qp_to_qp_ex(qp.get()));
    return overtaken;
}

TEST(Domains, OnlyAThreadDomainDropsTheLocks) {
    const device hca;
    const completion_queue cq{hca};
    const thread_domain thread{hca};
    const owned<ibv_pd> plain = own(try_parent_domain(hca, {.pd = hca.pd()}));
    const owned<ibv_pd> lockless = own(try_parent_domain(hca, {.pd = hca.pd(), .td = thread.td}));
    EXPECT_FALSE(posts_without_the_lock(hca.pd(), cq, 5 * glance));
    EXPECT_FALSE(posts_without_the_lock(plain.get(), cq, 5 * glance));
    EXPECT_TRUE(posts_without_the_lock(lockless.get(), cq, patience));
}

TEST(Domains, AreBusyWhileAnythingUsesThem) {
    const device hca;
    const completion_queue cq{hca};
    const thread_domain thread{hca};
    const owned<ibv_pd> pd = own(ibv_alloc_pd(hca.context()));
    const owned<ibv_pd> parent = own(try_parent_domain(hca, {.pd = pd.get(), .td = thread.td}));
    EXPECT_EQ(ibv_dealloc_td(thread.td), EBUSY);
    EXPECT_EQ(ibv_dealloc_pd(pd.get()), EBUSY);

    const auto error_with = [&](const auto& /*user*/) { return ibv_dealloc_pd(parent.get()); };
    ibv_ah_attr path{.dlid = 1, .port_num = 1};
    ASSERT_EQ(error_with(buffer{parent.get(), page_bytes}), EBUSY);
    ASSERT_EQ(error_with(queue_pair{parent.get(), cq.get(), cq.get()}), EBUSY);
    ASSERT_EQ(error_with(shared_receive_queue{parent.get()}), EBUSY);
    ASSERT_EQ(error_with(own(ibv_create_ah(parent.get(), &path))), EBUSY);
    ASSERT_EQ(error_with(own(ibv_alloc_mw(parent.get(), IBV_MW_TYPE_1))), EBUSY);
    ASSERT_EQ(
        error_with(extended_cq(
            hca, {.cqe = 1, .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD, .parent_domain = parent.get()})),
        EBUSY);
}

TEST(Domains, RefuseBadAttributes) {
    const device hca;
    const device other;
    const thread_domain foreign{other};
    const owned<ibv_pd> parent = own(try_parent_domain(hca, {.pd = hca.pd()}));
    for (const ibv_parent_domain_init_attr& wanted : std::vector<ibv_parent_domain_init_attr>{
             {},
             {.pd = other.pd()},
             {.pd = parent.get()},
             {.pd = hca.pd(), .td = foreign.td},
             {.pd = hca.pd(), .comp_mask = 1 << 9},
             {.pd = hca.pd(), .comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS}}) {
        EXPECT_EQ(error_of(try_parent_domain(hca, wanted)), EINVAL);
    }
    ibv_td_init_attr unknown{.comp_mask = 1};
    EXPECT_EQ(ibv_alloc_td(hca.context(), &unknown), nullptr);
    EXPECT_EQ(errno, EINVAL);
}

// Hands out pages that are not zeroed, or whatever `answer` says.
struct allocator {
    [[nodiscard]] owned<ibv_pd> domain(const device& hca) {
        return own(try_parent_domain(hca, {.pd = hca.pd(),
                                           .comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS |
                                                        IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
                                           .alloc = allocate,
                                           .free = release,
                                           .pd_context = this}));
    }

    static void* allocate(ibv_pd* /*pd*/, void* context, std::size_t size, std::size_t alignment,
                          std::uint64_t type) {
        auto& self = *static_cast<allocator*>(context);
        EXPECT_EQ(type >> 32, RDMA_DRIVER_MTHCA);
        self.types.push_back(static_cast<std::uint32_t>(type));
        if (self.answer) {
            return *self.answer;
        }
        void* const memory = std::memset(std::aligned_alloc(alignment, size), 0xa5, size);
        self.lent[memory] = type;
        return memory;
    }

    static void release(ibv_pd* /*pd*/, void* context, void* memory, std::uint64_t type) {
        auto& self = *static_cast<allocator*>(context);
        ++self.releases;
        if (const auto found = self.lent.extract(memory)) {
            EXPECT_EQ(found.mapped(), type);
            std::free(memory);
        }
    }

    std::optional<void*> answer;
    std::vector<std::uint32_t> types;
    std::map<void*, std::uint64_t> lent;
    int releases = 0;
};

TEST(Domains, QueuesWorkInTheProgramsOwnMemory) {
    const device hca;
    allocator heap;
    {
        const owned<ibv_pd> parent = heap.domain(hca);
        const owned<ibv_cq> cq = extended_cq(
            hca, {.cqe = 1, .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD, .parent_domain = parent.get()});
        const shared_receive_queue srq{parent.get()};
        const queue_pair receiver{parent.get(), cq.get(), cq.get(), {.srq = srq.get()}};
        ASSERT_EQ(ibv_resize_cq(cq.get(), 500), 0);
        EXPECT_EQ(heap.types, (std::vector<std::uint32_t>{UHCADV_RES_TYPE_CQ, UHCADV_RES_TYPE_SRQ,
                                                          UHCADV_RES_TYPE_QP, UHCADV_RES_TYPE_CQ}));
        uhcadv_cq ring{};
        ASSERT_EQ(uhcadv_query_cq(cq.get(), &ring), 0);
        EXPECT_TRUE(heap.lent.contains(ring.buf));

        // A parent domain's QP takes the keys of the PD that it stands for.
        const endpoint sender{hca};
        connect(sender.qp, receiver);
        fill(sender.memory.bytes(0, message_bytes), 2);
        srq.receive({sender.memory.piece(page_bytes, page_bytes)}, 9);
        sender.qp.post({.pieces = {sender.memory.piece(0, message_bytes)}});
        ASSERT_TRUE(starts_poll(as_extended(cq)));
        EXPECT_EQ(as_extended(cq)->wr_id, 9);
        ibv_end_poll(as_extended(cq));
        EXPECT_TRUE(holds_pattern(sender.memory.bytes(page_bytes, message_bytes), 2));
    }
    EXPECT_EQ(heap.releases, 4);
    EXPECT_TRUE(heap.lent.empty());
}

TEST(Domains, AllocatorMayDeclineOrFail) {
    const device hca;
    allocator heap;
    const owned<ibv_pd> parent = heap.domain(hca);
    const auto error_for = [&](void* answer) {
        heap.answer = answer;
        ibv_srq_init_attr wanted{.attr = {.max_wr = 1}};
        return error_of(ibv_create_srq(parent.get(), &wanted));
    };
    EXPECT_EQ(error_for(IBV_ALLOCATOR_USE_DEFAULT), 0);
    EXPECT_EQ(error_for(nullptr), ENOMEM);
    EXPECT_EQ(heap.releases, 0);
    const pages memory{2 * page_bytes};
    EXPECT_EQ(error_for(&memory.span()[64]), EINVAL);
    EXPECT_EQ(heap.releases, 1);
}

} // namespace
} // namespace uhca::test
