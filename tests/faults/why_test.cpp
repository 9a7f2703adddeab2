// `uhca events` says why, on the direct path and on the packet path.

#include "faults/rig.h"
#include "support/peer.h"

namespace uhca::test {
namespace {

// Gives up after two attempts of 4 ms.
constexpr link_options impatient{.timeout = 10, .retries = 1};

enum class path : std::uint8_t { direct, packets };

class why : public two_ports, public testing::WithParamInterface<path> {
protected:
    why() {
        if (GetParam() == path::packets) {
            add_fault({"drop", "node0", "--share", "0"});
        }
    }

    // A line about both QPs.
    [[nodiscard]] verdict says(const arguments& parts) const {
        return logs(parts + arguments{name_of(sender.qp), "to " + name_of(receiver.qp)});
    }
    [[nodiscard]] verdict says_of_sender(const arguments& parts) const {
        return logs(parts + arguments{name_of(sender.qp)});
    }
    [[nodiscard]] request write_to(remote_memory target, std::size_t length = 8) const {
        request work = to_receiver(IBV_WR_RDMA_WRITE, length);
        work.remote = target;
        return work;
    }
};

INSTANTIATE_TEST_SUITE_P(, why, testing::Values(path::direct, path::packets),
                         [](const auto& chosen) {
                             return chosen.param == path::direct ? "direct" : "packets";
                         });

TEST_P(why, a_write_past_its_region_names_the_bytes_the_key_the_qps_and_the_process) {
    link(IBV_QPT_RC);
    const remote_memory target = receiver.memory.remote(receiver.memory.bytes().size() - 10);
    ASSERT_TRUE(ends_in(write_to(target, 11), IBV_WC_REM_ACCESS_ERR));
    EXPECT_TRUE(says({"refused", "a write of 11 bytes ends 1 byte past its region",
                      "rkey " + hex(target.key), fmt::format("(faults_test, pid {})", getpid())}));
    EXPECT_TRUE(says_of_sender({"a write completes with IBV_WC_REM_ACCESS_ERR", "enters ERR"}));

    ASSERT_TRUE(ends_in(to_receiver(IBV_WR_SEND), IBV_WC_WR_FLUSH_ERR));
    EXPECT_TRUE(says_of_sender({"flushed", "a send", "because the QP is in ERR"}));
}

TEST_P(why, each_rule_that_an_rkey_can_break) {
    const owned<ibv_pd> other_pd = own(ibv_alloc_pd(hca.context()));
    const buffer foreign{other_pd.get(), page_bytes};
    const buffer unwritable{hca.pd(), page_bytes, IBV_ACCESS_REMOTE_READ};
    const buffer fine{hca.pd(), page_bytes};
    const owned<ibv_mw> window = own(ibv_alloc_mw(hca.pd(), IBV_MW_TYPE_1));
    const remote_memory good = fine.remote();
    const std::vector<std::pair<remote_memory, std::string>> cases{
        {foreign.remote(), "uses a key of PD"},
        {unwritable.remote(), "needs IBV_ACCESS_REMOTE_WRITE, which its key does not have"},
        {{good.address - 3, good.key}, "starts 3 bytes before its region of 4096 bytes"},
        {good + 4100, "starts 4 bytes past its region"},
        {{good.address, good.key ^ 0x4000'0000}, "the one in its place is now " + hex(good.key)},
        {{good.address, 0x00ff'ffff}, "a key that its host never gave out"},
        {{good.address, window->rkey}, "a memory window that is not bound"}};
    for (const auto& [target, cause] : cases) {
        link(IBV_QPT_RC);
        ASSERT_TRUE(ends_in(write_to(target), IBV_WC_REM_ACCESS_ERR)) << cause;
        EXPECT_TRUE(says({cause, hex(target.key)}));
    }
}

TEST_P(why, a_key_that_was_deregistered) {
    link(IBV_QPT_UC);
    const remote_memory gone = buffer{hca.pd(), page_bytes}.remote();
    ASSERT_TRUE(ends_in(write_to(gone), IBV_WC_SUCCESS));
    EXPECT_TRUE(says({"dropped", "has been deregistered"}));
}

TEST_P(why, a_region_that_was_unmapped) {
    link(IBV_QPT_RC);
    std::optional<pages> memory{page_bytes};
    const region dangling{hca.pd(), memory->span()};
    memory.reset();
    ASSERT_TRUE(ends_in(write_to(dangling.remote()), IBV_WC_REM_ACCESS_ERR));
    EXPECT_TRUE(says({"has been unmapped"}));
}

TEST_P(why, a_local_buffer_outside_its_region) {
    link(IBV_QPT_RC);
    request work = to_receiver(IBV_WR_RDMA_READ);
    work.pieces = {sender.memory.piece(sender.memory.bytes().size() - 5, 7)};
    ASSERT_TRUE(ends_in(work, IBV_WC_LOC_PROT_ERR));
    EXPECT_TRUE(says_of_sender({"failed", "a read's buffer of 7 bytes ends 2 bytes past its region",
                                "lkey " + hex(work.pieces[0].lkey)}));
}

TEST_P(why, a_receive_that_is_too_small) {
    link(IBV_QPT_RC);
    receiver.qp.receive({receiver.memory.piece(0, 60), receiver.memory.piece(100, 39)});
    receiver.qp.receive({receiver.memory.whole()});
    ASSERT_TRUE(ends_in(to_receiver(IBV_WR_SEND, 100), IBV_WC_REM_INV_REQ_ERR));
    EXPECT_TRUE(says({"a send of 100 bytes does not fit the receive of 99 bytes"}));
    EXPECT_TRUE(logs({name_of(receiver.qp), "a receive completes with IBV_WC_LOC_LEN_ERR"}));
    EXPECT_TRUE(logs({name_of(receiver.qp), "a receive completes with IBV_WC_WR_FLUSH_ERR"}));
}

TEST_P(why, a_datagrams_receive_without_room_for_a_grh) {
    link(IBV_QPT_UD);
    receiver.qp.receive({receiver.memory.piece(0, 100)});
    ASSERT_TRUE(ends_in(to_receiver(IBV_WR_SEND, 100), IBV_WC_SUCCESS));
    EXPECT_TRUE(says({"100 bytes and the 40 bytes for a GRH do not fit the receive of 100"}));
}

TEST_P(why, a_receive_buffer_that_is_read_only) {
    link(IBV_QPT_RC);
    const buffer read_only{hca.pd(), page_bytes, 0};
    receiver.qp.receive({read_only.whole()});
    ASSERT_TRUE(ends_in(to_receiver(IBV_WR_SEND), IBV_WC_REM_OP_ERR));
    EXPECT_TRUE(says({"the receive buffer for a send", "needs IBV_ACCESS_LOCAL_WRITE"}));
}

TEST_P(why, no_receive_is_posted) {
    link(IBV_QPT_RC, {.rnr_retries = 2});
    ASSERT_TRUE(ends_in(to_receiver(IBV_WR_SEND), IBV_WC_RNR_RETRY_EXC_ERR));
    EXPECT_TRUE(says_of_sender({"no receive is posted for a send", "after number 3"}));

    link(IBV_QPT_UD);
    ASSERT_TRUE(ends_in(to_receiver(IBV_WR_SEND), IBV_WC_SUCCESS));
    EXPECT_TRUE(says({"dropped", "no receive is posted for a send"}));

    link(IBV_QPT_RC);
    sender.qp.post(to_receiver(IBV_WR_SEND));
    EXPECT_TRUE(says_of_sender({"waiting", "no receive is posted", "for ever"}));
}

TEST_P(why, the_peer_is_still_in_init) {
    link(IBV_QPT_RC, impatient, {}, IBV_QPS_INIT);
    ASSERT_TRUE(ends_in(to_receiver(IBV_WR_RDMA_WRITE), IBV_WC_RETRY_EXC_ERR));
    EXPECT_TRUE(logs({"to " + name_of(receiver.qp), "dropped", "the peer QP is still in INIT"}));
    EXPECT_TRUE(says_of_sender({"a write got no answer", "after number 2"}));
}

TEST_P(why, the_peer_has_failed_or_gone) {
    link(IBV_QPT_UC);
    receiver.qp.move_to(IBV_QPS_ERR);
    ASSERT_TRUE(ends_in(to_receiver(IBV_WR_RDMA_WRITE), IBV_WC_SUCCESS));
    EXPECT_TRUE(says({"the peer QP is in ERR"}));

    const std::string gone = name_of(receiver.qp);
    const request work = to_receiver(IBV_WR_RDMA_WRITE);
    receiver.qp.destroy();
    ASSERT_TRUE(ends_in(work, IBV_WC_SUCCESS));
    EXPECT_TRUE(logs({"to " + gone, "has no such QP"}));
}

TEST_P(why, a_wrong_psn_with_both_values) {
    renew(IBV_QPT_RC);
    qp_address ours = sender.qp.address();
    const std::uint32_t sent = std::exchange(ours.psn, (ours.psn - 7) & 0xffffff);
    sender.qp.connect(receiver.qp.address(2), impatient);
    receiver.qp.connect(ours, {.port = 2});
    ASSERT_TRUE(ends_in(to_receiver(IBV_WR_RDMA_WRITE), IBV_WC_RETRY_EXC_ERR));
    EXPECT_TRUE(says({"PSN " + hex(sent), "expects " + hex(ours.psn)}));
}

TEST_P(why, a_peer_of_another_type_or_port) {
    renew(IBV_QPT_UC);
    const endpoint reliable{hca};
    reliable.qp.connect(sender.qp.address(), {.port = 2});
    sender.qp.connect(reliable.qp.address(2));
    ASSERT_TRUE(ends_in(to_receiver(IBV_WR_SEND), IBV_WC_SUCCESS));
    EXPECT_TRUE(logs({"to " + name_of(reliable.qp), "it is UC, but the peer QP is RC"}));

    renew(IBV_QPT_UC);
    connect(sender.qp, receiver.qp);
    sender.qp.move_to(IBV_QPS_RESET);
    sender.qp.connect(receiver.qp.address(2));
    ASSERT_TRUE(ends_in(to_receiver(IBV_WR_SEND), IBV_WC_SUCCESS));
    EXPECT_TRUE(says({"it arrives at port 2, but the peer QP is on port 1"}));
}

TEST_P(why, a_peer_that_is_connected_elsewhere) {
    renew(IBV_QPT_RC);
    sender.qp.connect(receiver.qp.address(2), impatient);
    receiver.qp.connect(sender.qp.address(2), {.port = 2});
    ASSERT_TRUE(ends_in(to_receiver(IBV_WR_RDMA_WRITE), IBV_WC_RETRY_EXC_ERR));
    EXPECT_TRUE(says(
        {fmt::format("the peer QP is connected to {}at LID {}", name_of(sender.qp), hca.lid(2))}));
}

TEST_P(why, a_wrong_qkey_or_pkey) {
    link(IBV_QPT_UD, {}, {.qkey = 0x1234});
    ASSERT_TRUE(ends_in(to_receiver(IBV_WR_SEND), IBV_WC_SUCCESS));
    EXPECT_TRUE(says({"its Q_Key is " + hex(default_qkey) + ", but the peer QP's is 0x1234"}));

    link(IBV_QPT_UD, {}, {.pkey_index = 5});
    ASSERT_TRUE(ends_in(to_receiver(IBV_WR_SEND), IBV_WC_SUCCESS));
    EXPECT_TRUE(says({"its P_Key 0xffff does not match the peer QP's 0x0"}));
}

TEST_P(why, an_operation_that_the_peer_does_not_allow) {
    link(IBV_QPT_RC, {}, {.access = IBV_ACCESS_REMOTE_WRITE});
    ASSERT_TRUE(ends_in(to_receiver(IBV_WR_RDMA_READ), IBV_WC_REM_INV_REQ_ERR));
    EXPECT_TRUE(says({"a read needs IBV_ACCESS_REMOTE_READ in the peer's qp_access_flags"}));
}

TEST_P(why, a_misaligned_atomic) {
    link(IBV_QPT_RC);
    request work = to_receiver(IBV_WR_ATOMIC_FETCH_AND_ADD);
    work.remote = work.remote + 4;
    ASSERT_TRUE(ends_in(work, IBV_WC_REM_INV_REQ_ERR));
    EXPECT_TRUE(says({"a fetch-and-add at " + hex(work.remote.address) + " is not aligned"}));
}

TEST_P(why, path_mtus_that_differ) {
    link(IBV_QPT_RC, {.mtu = IBV_MTU_2048}, {.mtu = IBV_MTU_512});
    ASSERT_TRUE(ends_in(to_receiver(IBV_WR_RDMA_WRITE, 5000), IBV_WC_REM_INV_REQ_ERR));
    EXPECT_TRUE(says({"MTU", "2048", "512"}));
}

TEST_P(why, requests_of_a_wrong_length) {
    link(IBV_QPT_UD);
    ASSERT_TRUE(ends_in(to_receiver(IBV_WR_SEND, 5000), IBV_WC_LOC_LEN_ERR));
    EXPECT_TRUE(says_of_sender({"a send of 5000 bytes exceeds the 2048 bytes", "UD QP"}));

    link(IBV_QPT_RC);
    ASSERT_TRUE(ends_in(to_receiver(IBV_WR_ATOMIC_CMP_AND_SWP, 4), IBV_WC_LOC_LEN_ERR));
    EXPECT_TRUE(says_of_sender({"a compare-and-swap needs 8 bytes for its result, and has 4"}));
}

TEST_P(why, an_address_handle_of_another_port) {
    link(IBV_QPT_UD);
    const owned<ibv_ah> wrong = hca.address_handle(hca.lid(2), 2);
    request work = to_receiver(IBV_WR_SEND);
    work.to.ah = wrong.get();
    ASSERT_TRUE(ends_in(work, IBV_WC_LOC_QP_OP_ERR));
    EXPECT_TRUE(says_of_sender({"the address handle is for port 2", "the QP has port 1"}));
}

TEST_P(why, a_window_that_cannot_be_bound) {
    link(IBV_QPT_RC);
    const owned<ibv_mw> window = own(ibv_alloc_mw(hca.pd(), IBV_MW_TYPE_1));
    ibv_mw_bind bind{.send_flags = IBV_SEND_SIGNALED,
                     .bind_info = {sender.memory.get(), sender.memory.remote().address, 64,
                                   IBV_ACCESS_REMOTE_READ}};
    must(ibv_bind_mw(sender.qp.get(), window.get(), &bind), "ibv_bind_mw");
    ASSERT_TRUE(completes(sender.cq, IBV_WC_MW_BIND_ERR));
    EXPECT_TRUE(says_of_sender({"a window bind of 64 bytes needs IBV_ACCESS_MW_BIND"}));
}

TEST_P(why, a_lid_without_a_route) {
    link(IBV_QPT_UD);
    const owned<ibv_ah> nowhere = hca.address_handle(4321);
    request work = to_receiver(IBV_WR_SEND);
    work.to.ah = nowhere.get();
    ASSERT_TRUE(ends_in(work, IBV_WC_SUCCESS));
    EXPECT_TRUE(says_of_sender({"dropped", "no route to LID 4321"}));
}

TEST_P(why, a_link_that_is_down) {
    link(IBV_QPT_UD);
    run_uhca({"link", "down", "node0:1"});
    EXPECT_TRUE(ends_in(to_receiver(IBV_WR_SEND), IBV_WC_SUCCESS));
    EXPECT_TRUE(says_of_sender({"dropped", "the link at node0:1 is down"}));
    run_uhca({"link", "up", "node0:1"});
    EXPECT_TRUE(wait_until([&] { return hca.port().state == IBV_PORT_ACTIVE; }));
}

TEST_P(why, a_multicast_without_a_grh) {
    link(IBV_QPT_UD);
    const owned<ibv_ah> group = hca.address_handle(0xc001);
    request work = to_receiver(IBV_WR_SEND);
    work.to = {group.get(), 0xffffff};
    ASSERT_TRUE(ends_in(work, IBV_WC_SUCCESS));
    EXPECT_TRUE(says_of_sender({"to multicast LID 0xc001", "must be UD, with a GRH"}));
}

TEST_P(why, a_request_without_a_time_out) {
    link(IBV_QPT_RC, {.timeout = 0}, {}, IBV_QPS_INIT);
    sender.qp.post(to_receiver(IBV_WR_SEND));
    EXPECT_TRUE(logs({"to " + name_of(receiver.qp), "still in INIT"}));
}

TEST_P(why, a_cq_that_overruns) {
    const completion_queue small{hca, 3};
    const queue_pair qp{hca.pd(), small.get(), small.get(), {.type = IBV_QPT_UC}};
    qp.connect(qp.address());
    for (int each = 0; each <= small.get()->cqe; ++each) {
        qp.post(to_receiver(IBV_WR_RDMA_WRITE));
    }
    EXPECT_TRUE(raises(hca, IBV_EVENT_CQ_ERR, small.get()));
    const std::string cq = "CQ " + hex(small.get()->handle);
    EXPECT_TRUE(logs({cq, "has overrun", "all its 3 entries were unread"}));
    EXPECT_TRUE(logs({name_of(qp), "because its " + cq + " has overrun"}));
}

TEST_P(why, a_flood_is_counted_exactly_in_few_lines) {
    constexpr std::uint64_t flood = 20'000;
    link(IBV_QPT_UD, {}, {.qkey = 1});
    for (std::uint64_t each = 0; each < flood; ++each) {
        ASSERT_TRUE(ends_in(to_receiver(IBV_WR_SEND, 1 + (each % 100)), IBV_WC_SUCCESS));
    }
    const arguments parts{name_of(sender.qp), "Q_Key"};
    EXPECT_TRUE(wait_until([&] { return times_logged(parts) == flood; })) << times_logged(parts);
    EXPECT_LT(std::ranges::count_if(lines_of(run_uhca({"events"})),
                                    [&](const auto& line) { return contains(line, parts[0]); }),
              50);
}

TEST_P(why, a_process_that_is_killed_at_once_is_still_named) {
    peer doomed{[](const channel& parent) {
        const device own_hca;
        const endpoint alone{own_hca};
        alone.qp.connect(alone.qp.address());
        alone.qp.post({.opcode = IBV_WR_RDMA_WRITE, .pieces = {alone.memory.piece(0, 8)}});
        std::ignore = alone.cq.next();
        parent.notify();
        parent.await();
    }};
    doomed.await();
    doomed.kill();
    EXPECT_TRUE(logs({fmt::format("pid {})", doomed.pid()), "a write of 8 bytes uses a key"}));
}

TEST_P(why, what_goes_well_is_not_logged) {
    link(IBV_QPT_RC);
    ASSERT_TRUE(carries(10'000));
    receiver.qp.receive({receiver.memory.whole()});
    ASSERT_TRUE(ends_in(to_receiver(IBV_WR_SEND), IBV_WC_SUCCESS));
    EXPECT_EQ(times_logged({name_of(sender.qp)}), 0);
}

} // namespace
} // namespace uhca::test
