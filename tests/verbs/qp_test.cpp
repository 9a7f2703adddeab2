// Creating QPs, their state machine, and what each state does with work.
#include "support/command.h"
#include "verbs/fixtures.h"

namespace uhca::test {
namespace {

class qp : public loopback {
protected:
    int error_of_creating(ibv_qp_init_attr wanted) {
        wanted.cap = qp_options{}.capacity;
        return error_of(ibv_create_qp(hca.pd(), &wanted));
    }

    // A request that fails before it leaves the QP.
    request faulty(std::uint64_t id = 0) {
        request work = to_receiver(IBV_WR_SEND);
        work.pieces.front().lkey = bad_key;
        work.id = id;
        return work;
    }

    // The sender's receive queue works.
    verdict sender_receives() {
        std::swap(sender, receiver);
        verdict result = link_works();
        std::swap(sender, receiver);
        return result;
    }
};

TEST_F(qp, of_another_type_is_unsupported) {
    for (const ibv_qp_type type : {IBV_QPT_RAW_PACKET, IBV_QPT_XRC_SEND, IBV_QPT_DRIVER}) {
        EXPECT_EQ(error_of_creating(
                      {.send_cq = sender.cq.get(), .recv_cq = sender.cq.get(), .qp_type = type}),
                  EOPNOTSUPP);
    }
}

TEST_F(qp, needs_both_cqs) {
    SKIP_IF_STOCK(hca, checks_no_cq);
    EXPECT_EQ(error_of_creating({.send_cq = sender.cq.get(), .qp_type = IBV_QPT_RC}), EINVAL);
    EXPECT_EQ(error_of_creating({.recv_cq = sender.cq.get(), .qp_type = IBV_QPT_RC}), EINVAL);
}

TEST_F(qp, is_granted_what_the_real_driver_grants) {
    const queue_pair made{hca.pd(),
                          sender.cq.get(),
                          sender.cq.get(),
                          {.capacity = {100, 5, 1, 1, 0}, .signal_all = true}};
    ibv_qp_attr attributes{};
    ibv_qp_init_attr creation{};
    ASSERT_EQ(ibv_query_qp(made.get(), &attributes, IBV_QP_CAP | IBV_QP_STATE, &creation), 0);
    EXPECT_EQ(attributes.qp_state, IBV_QPS_RESET);
    EXPECT_EQ(creation.sq_sig_all, 1);
    const bool tavor = hca.chip() == hw::chip::tavor;
    for (const ibv_qp_cap& granted : {made.granted(), attributes.cap, creation.cap}) {
        EXPECT_EQ(granted.max_send_wr, tavor ? 100U : 128U);
        EXPECT_EQ(granted.max_recv_wr, tavor ? 5U : 8U);
        EXPECT_EQ(granted.max_send_sge, 2U);
        EXPECT_EQ(granted.max_recv_sge, 3U);
        EXPECT_EQ(granted.max_inline_data, 28U);
    }
}

TEST_F(qp, does_not_get_the_number_of_one_just_destroyed) {
    const std::uint32_t old_number = sender.qp.number();
    link();
    EXPECT_NE(sender.qp.number(), old_number);
    EXPECT_LT(sender.qp.number(), 1U << 24);
}

TEST_F(qp, reports_the_attributes_that_it_was_given) {
    const link_options path{.port = 2,
                            .pkey_index = 63,
                            .access = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
                            .mtu = IBV_MTU_512,
                            .responder_reads = 2,
                            .rnr_timer = 19,
                            .timeout = 21,
                            .retries = 5,
                            .rnr_retries = 3,
                            .initiator_reads = 16};
    const qp_address other{.lid = 0x1234, .qpn = 0xabcdef, .psn = 0x654321};
    sender.qp.connect(other, path, IBV_QPS_INIT);
    qp_change ready = sender.qp.step_to(IBV_QPS_RTR, other, path);
    ibv_ah_attr& route = ready.attributes.ah_attr;
    route.sl = 9;
    route.is_global = 1;
    route.grh = {.dgid = hca.gid(), .flow_label = 0xabcde, .hop_limit = 7, .traffic_class = 0x5a};
    sender.qp.modify(ready);
    sender.qp.connect(other, path);

    const ibv_qp_attr got = sender.qp.query();
    EXPECT_EQ(got.qp_state, IBV_QPS_RTS);
    EXPECT_EQ(std::tie(got.port_num, got.pkey_index, got.qp_access_flags, got.path_mtu),
              std::tie(path.port, path.pkey_index, path.access, path.mtu));
    EXPECT_EQ(std::tie(got.min_rnr_timer, got.timeout, got.retry_cnt, got.rnr_retry),
              std::tie(path.rnr_timer, path.timeout, path.retries, path.rnr_retries));
    EXPECT_EQ(std::tie(got.max_dest_rd_atomic, got.max_rd_atomic),
              std::tie(path.responder_reads, path.initiator_reads));
    EXPECT_EQ(std::tie(got.ah_attr.dlid, got.dest_qp_num, got.rq_psn),
              std::tie(other.lid, other.qpn, other.psn));
    EXPECT_EQ(got.sq_psn, sender.qp.address().psn);
    const auto fields = [](const ibv_ah_attr& of) {
        return std::tuple{of.sl,
                          of.is_global,
                          of.port_num,
                          of.grh.flow_label,
                          of.grh.hop_limit,
                          of.grh.traffic_class,
                          of.grh.dgid.global.interface_id};
    };
    EXPECT_EQ(fields(got.ah_attr), fields(route));
}

TEST_F(qp, counts_a_psn_for_each_packet) {
    for (const ibv_mtu mtu : {IBV_MTU_256, IBV_MTU_512, IBV_MTU_1024, IBV_MTU_2048}) {
        link({}, {.mtu = mtu});
        sender.qp.post(to_receiver(IBV_WR_RDMA_WRITE, 4097));
        sender.qp.post(to_receiver(IBV_WR_RDMA_READ, 4096));
        sender.qp.post({.opcode = IBV_WR_RDMA_WRITE});
        for (int each = 0; each < 3; ++each) {
            EXPECT_TRUE(completes(sender.cq));
        }
        const std::uint32_t packets = 2 * (4096 / (128U << mtu)) + 2;
        const std::uint32_t next = (sender.qp.address().psn + packets) % (1U << 24);
        EXPECT_EQ(sender.qp.query().sq_psn, next);
        EXPECT_EQ(receiver.qp.query().rq_psn, next);
    }
}

TEST_F(qp, refuses_values_out_of_range_and_stays_as_it_was) {
    using mistake = void (*)(ibv_qp_attr&);
    const std::vector<std::pair<ibv_qp_state, mistake>> mistakes{
        {IBV_QPS_INIT, [](ibv_qp_attr& to) { to.port_num = 0; }},
        {IBV_QPS_INIT, [](ibv_qp_attr& to) { to.port_num = 3; }},
        {IBV_QPS_INIT, [](ibv_qp_attr& to) { to.pkey_index = 64; }},
        {IBV_QPS_INIT, [](ibv_qp_attr& to) { to.qp_state = IBV_QPS_UNKNOWN; }},
        {IBV_QPS_RTR, [](ibv_qp_attr& to) { to.path_mtu = ibv_mtu{}; }},
        {IBV_QPS_RTR, [](ibv_qp_attr& to) { to.path_mtu = IBV_MTU_4096; }},
        {IBV_QPS_RTR, [](ibv_qp_attr& to) { to.path_mtu = static_cast<ibv_mtu>(7); }},
        {IBV_QPS_RTR, [](ibv_qp_attr& to) { to.ah_attr.port_num = 3; }},
        {IBV_QPS_RTR, [](ibv_qp_attr& to) { to.ah_attr.sl = 16; }},
        {IBV_QPS_RTR, [](ibv_qp_attr& to) { to.dest_qp_num = 1U << 24; }},
        {IBV_QPS_RTR, [](ibv_qp_attr& to) { to.min_rnr_timer = 32; }},
        {IBV_QPS_RTR,
         [](ibv_qp_attr& to) {
             to.ah_attr.is_global = 1;
             to.ah_attr.grh.sgid_index = 32;
         }},
        {IBV_QPS_RTS, [](ibv_qp_attr& to) { to.timeout = 32; }},
        {IBV_QPS_RTS, [](ibv_qp_attr& to) { to.retry_cnt = 8; }},
        {IBV_QPS_RTS, [](ibv_qp_attr& to) { to.rnr_retry = 8; }},
    };
    int tried = 0;
    for (const auto& [next, make] : mistakes) {
        const auto present = static_cast<ibv_qp_state>(next - 1);
        sender.qp.connect(receiver.qp.address(), {}, present);
        qp_change change = sender.qp.step_to(next, receiver.qp.address());
        make(change.attributes);
        EXPECT_EQ(sender.qp.try_modify(change), EINVAL) << "mistake " << tried;
        ++tried;
        ASSERT_EQ(sender.qp.state(), present);
    }
    connect(sender.qp, receiver.qp);
    EXPECT_TRUE(link_works());
}

TEST_F(qp, obeys_rights_that_change_while_it_runs) {
    link({}, {.access = 0});
    receiver.qp.modify({{.qp_access_flags = IBV_ACCESS_REMOTE_WRITE}, IBV_QP_ACCESS_FLAGS});
    sender.qp.post(to_receiver(IBV_WR_RDMA_WRITE));
    EXPECT_TRUE(completes(sender.cq));
    receiver.qp.modify({{.qp_access_flags = 0}, IBV_QP_ACCESS_FLAGS});
    sender.qp.post(to_receiver(IBV_WR_RDMA_WRITE));
    EXPECT_TRUE(completes(sender.cq, IBV_WC_REM_INV_REQ_ERR));
}

TEST_F(qp, keeps_the_attributes_that_a_change_does_not_name) {
    link();
    receiver.qp.modify({{.min_rnr_timer = 5}, IBV_QP_MIN_RNR_TIMER});
    const ibv_qp_attr got = receiver.qp.query();
    EXPECT_EQ(got.min_rnr_timer, 5);
    EXPECT_EQ(got.qp_access_flags, remote_access);
    EXPECT_EQ(got.timeout, link_options{}.timeout);
    EXPECT_TRUE(link_works());
}

TEST_F(qp, talks_between_any_two_ports) {
    for (const auto& [from, to] : {std::pair<std::uint8_t, std::uint8_t>{1, 2}, {2, 1}, {2, 2}}) {
        sender.qp.move_to(IBV_QPS_RESET);
        receiver.qp.move_to(IBV_QPS_RESET);
        sender.qp.connect(receiver.qp.address(to), {.port = from});
        receiver.qp.connect(sender.qp.address(from), {.port = to});
        EXPECT_TRUE(link_works());
    }
}

TEST_F(qp, in_reset_refuses_all_work_and_before_rts_refuses_sends) {
    SKIP_IF_STOCK(hca, checks_no_request);
    EXPECT_EQ(sender.qp.try_receive(numbered(2, receive_request{})), (posted{EINVAL, 0}));
    for (const ibv_qp_state state : {IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR}) {
        sender.qp.connect(receiver.qp.address(), {}, state);
        EXPECT_EQ(sender.qp.try_post(numbered(2, request{})), (posted{EINVAL, 0}));
    }
    connect(sender.qp, receiver.qp);
    EXPECT_TRUE(link_works());

    sender.qp.move_to(IBV_QPS_RESET);
    EXPECT_EQ(sender.qp.try_post(request{}), EINVAL);
    EXPECT_EQ(sender.qp.try_receive({}, 0), EINVAL);
}

TEST_F(qp, in_rtr_receives_and_announces_the_first_message) {
    for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UC}) {
        link({.type = type});
        receiver.qp.move_to(IBV_QPS_RESET);
        receiver.qp.connect(sender.qp.address(), {}, IBV_QPS_RTR);
        EXPECT_TRUE(link_works());
        EXPECT_TRUE(raises(hca, IBV_EVENT_COMM_EST, receiver.qp.get()));
        EXPECT_TRUE(link_works());
        EXPECT_TRUE(raises_nothing(hca));
        EXPECT_EQ(receiver.qp.state(), IBV_QPS_RTR);
    }
}

TEST_F(qp, reset_forgets_its_work_and_can_be_connected_again) {
    for (int round = 0; round < 3; ++round) {
        connect(sender.qp, receiver.qp);
        EXPECT_TRUE(link_works());
        post_all(sender.qp, numbered(5, receive_request{}));
        post_all(sender.qp, numbered(5, request{}));
        sender.qp.move_to(IBV_QPS_RESET);
        receiver.qp.move_to(IBV_QPS_RESET);
    }
    connect(sender.qp, receiver.qp);
    EXPECT_TRUE(sender_receives());
    receiver.qp.receive({});
    EXPECT_TRUE(stays_empty(receiver.cq));
    EXPECT_TRUE(stays_empty(sender.cq));
}

TEST_F(qp, destroyed_while_a_send_waits_sends_nothing_later) {
    link();
    sender.qp.post({});
    sender.qp.destroy();
    receiver.qp.receive({});
    EXPECT_TRUE(stays_empty(receiver.cq));
    EXPECT_TRUE(stays_empty(sender.cq));
}

TEST_F(qp, in_sqd_holds_sends_but_still_receives) {
    for (const ibv_qp_type type : all_types) {
        link({.type = type});
        post_all(receiver.qp, numbered(3, receive_request{{receiver.memory.whole()}}));
        sender.qp.move_to(IBV_QPS_SQD);
        EXPECT_EQ(sender.qp.state(), IBV_QPS_SQD);
        post_all(sender.qp, numbered(2, to_receiver(IBV_WR_SEND)));
        post_all(sender.qp, numbered(1, to_receiver(IBV_WR_SEND), 2));
        EXPECT_TRUE(stays_empty(receiver.cq));
        EXPECT_TRUE(sender_receives());
        EXPECT_TRUE(raises_nothing(hca));

        sender.qp.move_to(IBV_QPS_RTS);
        EXPECT_TRUE(complete_in_order(receiver.cq, 3));
        EXPECT_TRUE(complete_in_order(sender.cq, 3));
    }
}

constexpr qp_change drain_and_tell{{.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1},
                                   IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY};

TEST_F(qp, entering_sqd_says_when_it_has_drained) {
    link();
    sender.qp.modify(drain_and_tell);
    EXPECT_TRUE(raises(hca, IBV_EVENT_SQ_DRAINED, sender.qp.get()));
    EXPECT_EQ(sender.qp.query().sq_draining, 0);
}

TEST_F(qp, entering_sqd_first_finishes_the_message_under_way) {
    link();
    sender.qp.post({.id = 0});
    sender.qp.modify(drain_and_tell);
    sender.qp.post({.id = 1});
    EXPECT_TRUE(raises_nothing(hca));
    EXPECT_EQ(sender.qp.query().sq_draining, 1);

    post_all(receiver.qp, numbered(2, receive_request{}));
    EXPECT_TRUE(raises(hca, IBV_EVENT_SQ_DRAINED, sender.qp.get()));
    EXPECT_TRUE(completes(sender.cq, IBV_WC_SUCCESS, 0));
    EXPECT_TRUE(stays_empty(sender.cq));
}

TEST_F(qp, in_sqd_can_be_given_a_new_path) {
    qp_address astray = receiver.qp.address();
    astray.lid = 0x7777;
    sender.qp.connect(astray);
    receiver.qp.connect(sender.qp.address());
    sender.qp.move_to(IBV_QPS_SQD);
    sender.qp.modify({sender.qp.step_to(IBV_QPS_SQD, receiver.qp.address()).attributes, IBV_QP_AV});
    sender.qp.move_to(IBV_QPS_RTS);
    EXPECT_TRUE(link_works());
}

TEST_F(qp, in_sqd_can_move_to_the_other_port) {
    sender.qp.connect(receiver.qp.address());
    receiver.qp.connect(sender.qp.address(2));
    sender.qp.move_to(IBV_QPS_SQD);
    sender.qp.modify({sender.qp.step_to(IBV_QPS_SQD, receiver.qp.address(), {.port = 2}).attributes,
                      IBV_QP_PORT | IBV_QP_AV});
    sender.qp.move_to(IBV_QPS_RTS);
    EXPECT_TRUE(link_works());
}

TEST_F(qp, in_sqe_flushes_sends_still_receives_and_can_resume) {
    for (const ibv_qp_type type : {IBV_QPT_UC, IBV_QPT_UD}) {
        link({.type = type});
        std::vector<request> list = numbered(3, to_receiver(IBV_WR_SEND));
        list[0] = faulty();
        post_all(sender.qp, list);
        EXPECT_TRUE(completes(sender.cq, IBV_WC_LOC_PROT_ERR, 0));
        EXPECT_EQ(sender.qp.state(), IBV_QPS_SQE);
        EXPECT_TRUE(complete_in_order(sender.cq, 2, IBV_WC_WR_FLUSH_ERR, 1));
        post_all(sender.qp, numbered(2, to_receiver(IBV_WR_SEND), 3));
        EXPECT_TRUE(complete_in_order(sender.cq, 2, IBV_WC_WR_FLUSH_ERR, 3));
        EXPECT_TRUE(sender_receives());

        sender.qp.move_to(IBV_QPS_RTS);
        EXPECT_TRUE(link_works());
        EXPECT_TRUE(raises_nothing(hca));
    }
}

// The attributes that each change of state may carry beyond those that it must.
// Sources: ibv_modify_qp(3), and Linux's table in drivers/infiniband/core/verbs.c.
std::optional<int> optional_mask(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to) {
    const auto by_type = [&](int rc_only, int connected, int datagram) {
        return type == IBV_QPT_UD ? datagram : connected | (type == IBV_QPT_RC ? rc_only : 0);
    };
    const auto is = [&](ibv_qp_state a, ibv_qp_state b) { return from == a && to == b; };
    constexpr int paths = IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE;

    if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET) ||
        is(IBV_QPS_RESET, IBV_QPS_INIT)) {
        return 0;
    }
    if (is(IBV_QPS_INIT, IBV_QPS_INIT)) {
        return IBV_QP_PKEY_INDEX | IBV_QP_PORT | by_type(0, IBV_QP_ACCESS_FLAGS, IBV_QP_QKEY);
    }
    if (is(IBV_QPS_INIT, IBV_QPS_RTR)) {
        return IBV_QP_PKEY_INDEX | by_type(0, IBV_QP_ACCESS_FLAGS | IBV_QP_ALT_PATH, IBV_QP_QKEY);
    }
    if (is(IBV_QPS_RTR, IBV_QPS_RTS) || is(IBV_QPS_RTS, IBV_QPS_RTS) ||
        is(IBV_QPS_SQD, IBV_QPS_RTS)) {
        return IBV_QP_CUR_STATE |
               by_type(IBV_QP_MIN_RNR_TIMER, IBV_QP_ACCESS_FLAGS | paths, IBV_QP_QKEY);
    }
    if (is(IBV_QPS_SQE, IBV_QPS_RTS)) {
        return IBV_QP_CUR_STATE | by_type(0, IBV_QP_ACCESS_FLAGS, IBV_QP_QKEY);
    }
    if (is(IBV_QPS_RTS, IBV_QPS_SQD)) {
        return IBV_QP_EN_SQD_ASYNC_NOTIFY;
    }
    if (is(IBV_QPS_SQD, IBV_QPS_SQD)) {
        return IBV_QP_PKEY_INDEX | by_type(IBV_QP_PORT | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                               IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC |
                                               IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
                                           IBV_QP_AV | IBV_QP_ACCESS_FLAGS | paths, IBV_QP_QKEY);
    }
    return std::nullopt;
}

class state_machine : public qp, public testing::WithParamInterface<ibv_qp_type> {
protected:
    using transition = std::pair<ibv_qp_state, ibv_qp_state>;

    void SetUp() override { link({.type = GetParam()}); }

    static std::vector<transition> transitions(bool legal) {
        constexpr std::array states{IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS,
                                    IBV_QPS_SQD,   IBV_QPS_SQE,  IBV_QPS_ERR};
        std::vector<transition> found;
        for (const ibv_qp_state from : states) {
            for (const ibv_qp_state to : states) {
                if ((from != IBV_QPS_SQE || GetParam() != IBV_QPT_RC) &&
                    optional_mask(GetParam(), from, to).has_value() == legal) {
                    found.emplace_back(from, to);
                }
            }
        }
        return found;
    }

    void enter(ibv_qp_state state) {
        if (sender.qp.state() == state) {
            return;
        }
        sender.qp.move_to(IBV_QPS_RESET);
        sender.qp.connect(_other, {}, std::min(state, IBV_QPS_RTS));
        if (state == IBV_QPS_SQE) {
            sender.qp.post(faulty());
            ASSERT_TRUE(completes(sender.cq, IBV_WC_LOC_PROT_ERR));
        } else if (state > IBV_QPS_RTS) {
            sender.qp.move_to(state);
        }
    }

    [[nodiscard]] int required_mask(const transition& step) const {
        const bool forward = step.second == step.first + 1;
        return forward ? sender.qp.step_to(step.second).mask : IBV_QP_STATE;
    }

    // Every attribute has a valid value, so the mask alone decides.
    void expect(const transition& step, int mask, bool accepted) {
        const auto [from, to] = step;
        SCOPED_TRACE(testing::Message() << from << " to " << to << ", mask 0x" << std::hex << mask);
        enter(from);
        ibv_qp_attr attributes = sender.qp.step_to(to, _other).attributes;
        attributes.cur_qp_state = from;
        attributes.cap = sender.qp.granted();
        attributes.alt_ah_attr = attributes.ah_attr;
        attributes.alt_port_num = attributes.port_num;
        EXPECT_EQ(sender.qp.try_modify({attributes, mask}), accepted ? 0 : EINVAL);
        EXPECT_EQ(sender.qp.state(), accepted ? to : from);
    }

private:
    qp_address _other = receiver.qp.address();
};

INSTANTIATE_FOR(state_machine, all_types);

TEST_P(state_machine, refuses_illegal_transitions) {
    for (const transition& step : transitions(false)) {
        expect(step, IBV_QP_STATE, false);
        expect(step, sender.qp.step_to(step.second).mask, false);
    }
}

TEST_P(state_machine, needs_each_required_attribute_and_allows_only_the_optional_ones) {
    for (const transition& step : transitions(true)) {
        const int required = required_mask(step);
        const int optional = optional_mask(GetParam(), step.first, step.second).value_or(0);
        expect(step, required, true);
        expect(step, required | optional, true);
        for (int bit = IBV_QP_CUR_STATE; bit <= IBV_QP_DEST_QPN; bit <<= 1) {
            expect(step, required ^ bit, (optional & bit) != 0);
        }
    }
}

TEST(large_mtu_host, allows_a_path_mtu_and_datagrams_of_4096) {
    const auto on_that_host = [](const channel&) {
        const device hca;
        EXPECT_EQ(hca.port().max_mtu, IBV_MTU_4096);
        EXPECT_EQ(hca.port().active_mtu, IBV_MTU_4096);
        const owned<ibv_ah> own_port = hca.address_handle(hca.lid());
        for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UD}) {
            const endpoint end{hca, {.type = type}};
            end.qp.connect(end.qp.address(), {.mtu = IBV_MTU_4096});
            EXPECT_EQ(end.qp.query().path_mtu, IBV_MTU_4096);
            const std::size_t header = type == IBV_QPT_UD ? grh_bytes : 0;
            fill(end.memory.bytes(0, 4096), 1);
            end.qp.receive({end.memory.piece(8192 - header, 4096 + header)});
            end.qp.post({.pieces = {end.memory.piece(0, 4096)},
                         .to = {type == IBV_QPT_UD ? own_port.get() : nullptr, end.qp.number()},
                         .flags = 0});
            EXPECT_TRUE(completes(end.cq));
            EXPECT_TRUE(holds_pattern(end.memory.bytes(8192, 4096), 1));
        }
    };
    for (const std::string model : {"arbel", "tavor"}) {
        peer{on_that_host, add_host("large-" + model, {"--model", model, "--mtu", "4096"})}.join();
    }
}

} // namespace
} // namespace uhca::test
