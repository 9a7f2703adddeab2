// Requests that fail on RC and UC connections: the status, event and QP state at both ends.
#include "support/command.h"
#include "verbs/fixtures.h"

namespace uhca::test {
namespace {

using microseconds = std::chrono::duration<double, std::micro>;

constexpr std::array remote_opcodes{IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
                                    IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_CMP_AND_SWP};

unsigned right_for(ibv_wr_opcode opcode) {
    switch (opcode) {
    case IBV_WR_RDMA_WRITE:
        return IBV_ACCESS_REMOTE_WRITE;
    case IBV_WR_RDMA_READ:
        return IBV_ACCESS_REMOTE_READ;
    default:
        return IBV_ACCESS_REMOTE_ATOMIC;
    }
}

// A requester gives up after its first try and each retry have timed out.
constexpr link_options impatient{.timeout = 10, .retries = 2};
constexpr microseconds time_to_give_up{3 * 4.096 * (1 << 10)};

class failure : public two_ends {
protected:
    void SetUp() override { fill(here.memory.bytes(), 1); }

    void relink(const link_options& ours = {}, const link_options& theirs = {}) {
        create({});
        link(ours, theirs);
    }

    // The request fails with `status`, signalled or not. What was queued behind it flushes in
    // order, and so does a receive. Our memory is as it was.
    void expect_failure(request work, ibv_wc_status status) {
        work.flags &= ~IBV_SEND_SIGNALED;
        work.compare_add = work.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? 1 : 0;
        work.swap = 1;
        const completion_queue& cq = here.cq;
        here.qp.receive({here.memory.whole()}, 100);
        post_all(here.qp, {work, to_them(IBV_WR_RDMA_WRITE, 8, 1)});
        here.qp.post(to_them(IBV_WR_RDMA_WRITE, 8, 2));

        // The two queues' completions may interleave.
        std::vector<std::pair<std::uint64_t, ibv_wc_status>> sends;
        for (int each = 0; each < 4; ++each) {
            const ibv_wc done = cq.next();
            EXPECT_EQ(done.qp_num, here.qp.number());
            if (done.wr_id == 100) {
                EXPECT_EQ(done.status, IBV_WC_WR_FLUSH_ERR);
            } else {
                sends.emplace_back(done.wr_id, done.status);
            }
        }
        EXPECT_EQ(sends, (decltype(sends){
                             {0, status}, {1, IBV_WC_WR_FLUSH_ERR}, {2, IBV_WC_WR_FLUSH_ERR}}));
        EXPECT_TRUE(here.rests_in(IBV_QPS_ERR));
        EXPECT_TRUE(holds_pattern(here.memory.bytes(), 1));
    }

    // The responder rejects the request: it raises `event`, flushes, and keeps its memory.
    void expect_rejection(const request& work, ibv_wc_status status, ibv_event_type event) {
        receive_there(memory_bytes, 7);
        expect_failure(work, status);
        there([event](side& end) {
            EXPECT_TRUE(raises(end.hca, event, end.qp.get()));
            EXPECT_TRUE(end.completes(IBV_WC_WR_FLUSH_ERR, 7));
        });
        expect_untouched_there(IBV_QPS_ERR);
    }

    void expect_access_error(const request& work) {
        expect_rejection(work, IBV_WC_REM_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR);
    }

    void expect_invalid_request(const request& work) {
        expect_rejection(work, IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_REQ_ERR);
    }

    void expect_untouched_there(ibv_qp_state state) {
        there([state](side& end) {
            EXPECT_TRUE(end.rests_in(state));
            EXPECT_TRUE(all_zero(end.memory.bytes()));
            EXPECT_TRUE(!end.extra || all_zero(end.extra->bytes()));
        });
    }

    // The receive there fails, and the one behind it flushes.
    void expect_failed_receive(ibv_wc_status status) {
        there([status](side& end) {
            EXPECT_TRUE(end.completes(status, 0));
            EXPECT_TRUE(end.completes(IBV_WC_WR_FLUSH_ERR, 1));
            EXPECT_TRUE(end.rests_in(IBV_QPS_ERR));
        });
    }

    void expect_retries_exceeded() {
        const clock::time_point start = clock::now();
        post_all(here.qp, numbered(3, to_them(IBV_WR_SEND)));
        EXPECT_TRUE(here.completes(IBV_WC_RETRY_EXC_ERR, 0));
        EXPECT_GE(clock::now() - start, time_to_give_up);
        EXPECT_TRUE(complete_in_order(here.cq, 2, IBV_WC_WR_FLUSH_ERR, 1));
        EXPECT_TRUE(here.rests_in(IBV_QPS_ERR));
    }

    // The first message, of 8 bytes, arrives once.
    void expect_one_arrival() {
        EXPECT_TRUE(here.completes());
        there([](side& end) {
            EXPECT_TRUE(end.completes());
            EXPECT_TRUE(holds_pattern(end.memory.bytes(0, 8), 1));
            end.qp.receive({end.memory.whole()});
            EXPECT_TRUE(end.rests_in(IBV_QPS_RTS));
        });
        EXPECT_TRUE(here.rests_in(IBV_QPS_RTS));
    }
};

class no_receive : public failure {};
INSTANTIATE_FOR(no_receive, some_settings());

TEST_P(no_receive, send_waits_for_a_later_receive_and_arrives_once) {
    link();
    here.qp.post(to_them(IBV_WR_SEND));
    EXPECT_TRUE(stays_empty(here.cq));
    receive_there();
    expect_one_arrival();
}

TEST_P(no_receive, write_with_immediate_waits_too) {
    link();
    here.qp.post(to_them(IBV_WR_RDMA_WRITE_WITH_IMM));
    EXPECT_TRUE(stays_empty(here.cq));
    receive_there();
    expect_one_arrival();
}

TEST_P(no_receive, send_arrives_while_its_owner_makes_no_call) {
    link();
    here.qp.post(to_them(IBV_WR_SEND));
    receive_there();
    there([](side& end) { EXPECT_TRUE(end.completes()); });
}

TEST_P(no_receive, requests_behind_a_waiting_send_wait_too) {
    link();
    post_all(here.qp, {to_them(IBV_WR_SEND, 8, 0), to_them(IBV_WR_RDMA_WRITE, 100, 1)});
    here.qp.post(to_them(IBV_WR_RDMA_WRITE, 200, 2));
    expect_untouched_there(IBV_QPS_RTS);
    receive_there();
    EXPECT_TRUE(complete_in_order(here.cq, 3));
    there([](side& end) { EXPECT_TRUE(holds_pattern(end.memory.bytes(0, 200), 1)); });
}

TEST_P(no_receive, other_qps_go_on) {
    link();
    here.qp.post(to_them(IBV_WR_SEND));
    const queue_pair second{here.hca.pd(), here.cq.get(), here.cq.get()};
    second.connect(second.address());
    second.post({IBV_WR_RDMA_WRITE, {here.memory.piece(0, 8)}, here.memory.remote(8)});
    EXPECT_TRUE(completes(here.cq, IBV_WC_SUCCESS, 0, second.number()));
}

TEST_P(no_receive, send_without_retries_fails) {
    link({.rnr_retries = 0});
    expect_failure(to_them(IBV_WR_SEND), IBV_WC_RNR_RETRY_EXC_ERR);
    expect_untouched_there(IBV_QPS_RTS);
}

TEST_P(no_receive, send_fails_after_the_time_that_the_responders_timer_means) {
    struct wait {
        std::uint8_t code;
        microseconds each;
        std::uint8_t retries;
    };
    for (const wait& given : {wait{0, microseconds{655360}, 1}, wait{20, microseconds{10240}, 6},
                              wait{25, microseconds{61440}, 2}}) {
        relink({.rnr_retries = given.retries}, {.rnr_timer = given.code});
        const clock::time_point start = clock::now();
        here.qp.post(to_them(IBV_WR_SEND));
        EXPECT_TRUE(here.completes(IBV_WC_RNR_RETRY_EXC_ERR));
        EXPECT_GE(clock::now() - start, given.retries * given.each);
        EXPECT_EQ(here.qp.state(), IBV_QPS_ERR);
    }
}

TEST_P(no_receive, send_with_few_retries_takes_a_receive_posted_in_time) {
    link({.rnr_retries = 6}, {.rnr_timer = 30}); // 328 ms
    here.qp.post(to_them(IBV_WR_SEND));
    receive_there();
    expect_one_arrival();
}

TEST_P(no_receive, uc_send_is_lost_and_the_next_arrives) {
    create({.type = IBV_QPT_UC});
    link();
    here.qp.post(to_them(IBV_WR_SEND, 3000));
    EXPECT_TRUE(here.completes());
    expect_untouched_there(IBV_QPS_RTS);
    receive_there();
    here.qp.post(to_them(IBV_WR_SEND));
    expect_one_arrival();
}

// An order, since a loaded machine allows no upper bound on a time.
TEST_F(loopback, shorter_timers_expire_first) {
    const auto stalled = [&](const link_options& path, std::uint64_t id, bool answered) {
        queue_pair qp{hca.pd(), sender.cq.get(), sender.cq.get()};
        qp.connect(answered ? qp.address() : receiver.qp.address(), path);
        qp.post({.id = id});
        return qp;
    };
    const queue_pair slowest = stalled({.timeout = 31}, 3, false);
    const queue_pair slow = stalled({.rnr_timer = 0, .rnr_retries = 6}, 2, true);
    const queue_pair quick = stalled({.rnr_timer = 1, .rnr_retries = 6}, 1, true);
    EXPECT_TRUE(completes(sender.cq, IBV_WC_RNR_RETRY_EXC_ERR, 1));
    const queue_pair unanswered = stalled({.timeout = 1}, 0, false);
    EXPECT_TRUE(completes(sender.cq, IBV_WC_RETRY_EXC_ERR, 0));
}

class no_answer : public failure {
protected:
    using mistake = void (*)(qp_address&);

    // Readies the other end with a receive and a wrong idea of our address.
    void connect_there_mistaken(mistake make) {
        qp_address ours = here.qp.address();
        make(ours);
        there([ours](side& end) { end.qp.connect(ours); });
        receive_there();
    }
};
INSTANTIATE_FOR(no_answer, some_settings());

TEST_P(no_answer, send_is_retried_until_the_peer_is_ready) {
    here.qp.connect(their_address(), {.timeout = 16}); // 268 ms a try
    here.qp.post(to_them(IBV_WR_SEND));
    connect_there({}, IBV_QPS_INIT);
    receive_there();
    EXPECT_TRUE(stays_empty(here.cq));
    connect_there();
    EXPECT_TRUE(here.completes());
    there([](side& end) {
        EXPECT_TRUE(end.completes());
        EXPECT_TRUE(holds_pattern(end.memory.bytes(0, 8), 1));
    });
}

TEST_P(no_answer, timeout_zero_waits_for_ever) {
    here.qp.connect(their_address(), {.timeout = 0, .retries = 0});
    here.qp.post(to_them(IBV_WR_SEND));
    EXPECT_TRUE(stays_empty(here.cq, 100ms));
    here.qp.move_to(IBV_QPS_ERR);
    EXPECT_TRUE(here.completes(IBV_WC_WR_FLUSH_ERR));
}

TEST_P(no_answer, from_a_wrong_lid_or_qpn_exceeds_the_retries) {
    for (const mistake make : std::initializer_list<mistake>{
             [](qp_address& to) { to.lid = 0x7777; },
             [](qp_address& to) { ++to.lid; }, // the host's other port
             [](qp_address& to) { to.qpn ^= 0x8000; },
             [](qp_address& to) { to.qpn ^= 0x800000; }, // the same entry of the QP table
         }) {
        create({});
        connect_there();
        receive_there();
        qp_address address = their_address();
        make(address);
        here.qp.connect(address, impatient);
        expect_retries_exceeded();
        expect_untouched_there(IBV_QPS_RTS);
    }
}

TEST_P(no_answer, from_a_peer_that_expects_another_psn_or_lid_exceeds_the_retries) {
    for (const mistake make : std::initializer_list<mistake>{
             [](qp_address& from) { from.psn -= 100; },
             [](qp_address& from) { from.lid = 0x7777; },
         }) {
        create({});
        connect_there_mistaken(make);
        here.qp.connect(their_address(), impatient);
        expect_retries_exceeded();
        expect_untouched_there(IBV_QPS_RTS);
    }
}

// An RC packet does not name its sender. On the packet path it is taken, and only its ACK strays.
TEST_P(no_answer, from_a_peer_that_expects_another_qpn_exceeds_the_retries) {
    create({});
    connect_there_mistaken([](qp_address& from) { from.qpn ^= 0x800000; });
    here.qp.connect(their_address(), impatient);
    expect_retries_exceeded();
    if (run_uhca({"packets"}) == "on\n") {
        there([](side& end) { EXPECT_TRUE(end.completes()); });
    } else {
        expect_untouched_there(IBV_QPS_RTS);
    }
}

TEST_P(no_answer, from_a_qp_that_left_exceeds_the_retries) {
    using departure = void (*)(side&);
    for (const departure leave : std::initializer_list<departure>{
             [](side& end) { end.qp.move_to(IBV_QPS_ERR); },
             [](side& end) { end.qp.move_to(IBV_QPS_RESET); },
             [](side& end) { end.qp.destroy(); },
         }) {
        relink(impatient);
        here.qp.post(to_them(IBV_WR_RDMA_READ));
        EXPECT_TRUE(here.completes());
        there(leave);
        expect_retries_exceeded();
    }
}

TEST_P(no_answer, from_a_qp_of_another_type_exceeds_the_retries) {
    create({.type = IBV_QPT_UC});
    here.qp = queue_pair{here.hca.pd(), here.cq.get(), here.cq.get()};
    link(impatient);
    receive_there();
    expect_retries_exceeded();
    expect_untouched_there(IBV_QPS_RTS);
}

TEST_P(no_answer, to_a_wrong_pkey_exceeds_the_retries_and_is_counted) {
    const auto count = [](side& end) { return end.hca.port().bad_pkey_cntr; };
    const std::uint32_t before = there(count);
    link(impatient, {.pkey_index = 1});
    receive_there();
    expect_retries_exceeded();
    expect_untouched_there(IBV_QPS_RTS);
    EXPECT_GT(there(count), before);
}

TEST_P(no_answer, does_not_trouble_a_uc_sender) {
    create({.type = IBV_QPT_UC});
    here.qp.connect(their_address());
    here.qp.post(to_them(IBV_WR_RDMA_WRITE));
    EXPECT_TRUE(here.completes());
    EXPECT_TRUE(here.rests_in(IBV_QPS_RTS));
    expect_untouched_there(IBV_QPS_RESET);
}

TEST_P(no_answer, is_not_what_a_wrong_psn_gets_on_uc) {
    create({.type = IBV_QPT_UC});
    connect_there_mistaken([](qp_address& from) { from.psn -= 100; });
    here.qp.connect(their_address());
    here.qp.post(to_them(IBV_WR_SEND));
    expect_one_arrival();
}

class killed_peer : public failure {};
INSTANTIATE_FOR(killed_peer, (std::vector<setting>{{place::other_process, memory_kind::whole_pages},
                                                   {place::other_chip, memory_kind::small_heap}}));

TEST_P(killed_peer, exceeds_the_retries) {
    link(impatient);
    there.process().kill();
    expect_retries_exceeded();
}

TEST_P(killed_peer, ends_endless_rnr_retries) {
    link(impatient);
    post_all(here.qp, numbered(3, to_them(IBV_WR_SEND)));
    EXPECT_TRUE(stays_empty(here.cq));
    there.process().kill();
    EXPECT_TRUE(here.completes(IBV_WC_RETRY_EXC_ERR, 0));
    EXPECT_TRUE(complete_in_order(here.cq, 2, IBV_WC_WR_FLUSH_ERR, 1));
    EXPECT_TRUE(here.rests_in(IBV_QPS_ERR));
}

TEST_P(killed_peer, goes_unnoticed_by_an_idle_qp) {
    link(impatient);
    here.qp.receive({here.memory.whole()});
    there.process().kill();
    EXPECT_TRUE(here.rests_in(IBV_QPS_RTS));
}

class remote_fault : public failure {};
INSTANTIATE_FOR(remote_fault, some_settings());

TEST_P(remote_fault, wrong_key_is_an_access_error) {
    for (const ibv_wr_opcode opcode : remote_opcodes) {
        relink();
        request work = to_them(opcode);
        work.remote.key ^= 0x80000000; // on both chips, the same entry of the key table
        expect_access_error(work);
    }
}

TEST_P(remote_fault, deregistered_key_is_an_access_error) {
    link();
    here.qp.post(to_them(IBV_WR_RDMA_READ));
    EXPECT_TRUE(here.completes());
    fill(here.memory.bytes(), 1);
    there([](side& end) { end.memory = region{end.hca.pd(), end.memory.bytes()}; });
    expect_access_error(to_them(IBV_WR_RDMA_WRITE));
}

TEST_P(remote_fault, range_outside_the_region_is_an_access_error) {
    const std::uint64_t size = here.memory.bytes().size();
    const std::array<std::tuple<ibv_wr_opcode, std::uint64_t, std::size_t>, 7> cases{{
        {IBV_WR_RDMA_WRITE, target.address - 1, 8},
        {IBV_WR_RDMA_WRITE, target.address + size - 7, 8},
        {IBV_WR_RDMA_WRITE, target.address + size - 2999, 3000},
        {IBV_WR_RDMA_WRITE, ~std::uint64_t{3}, 8}, // its end wraps round
        {IBV_WR_RDMA_READ, target.address + size - 7, 8},
        {IBV_WR_RDMA_READ, target.address + (1ULL << 32), 8},
        {IBV_WR_ATOMIC_FETCH_AND_ADD, target.address + size, 8},
    }};
    for (const auto& [opcode, address, length] : cases) {
        relink();
        request work = to_them(opcode, length);
        work.remote.address = address;
        expect_access_error(work);
    }
}

TEST_P(remote_fault, region_without_the_right_is_an_access_error) {
    for (const ibv_wr_opcode opcode : remote_opcodes) {
        relink();
        request work = to_them(opcode);
        work.remote = there([access = full_access & ~right_for(opcode)](side& end) {
            return end.extra.emplace(end.hca.pd(), page_bytes, access).remote();
        });
        expect_access_error(work);
    }
}

TEST_P(remote_fault, qp_without_the_right_is_an_invalid_request) {
    for (const ibv_wr_opcode opcode : remote_opcodes) {
        relink({}, {.access = remote_access & ~right_for(opcode)});
        expect_invalid_request(to_them(opcode));
    }
}

TEST_P(remote_fault, qp_without_responder_resources_is_an_invalid_request) {
    for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD}) {
        relink({}, {.responder_reads = 0});
        expect_invalid_request(to_them(opcode));
    }
}

TEST_P(remote_fault, misaligned_atomic_is_an_invalid_request) {
    for (const auto& [opcode, offset] :
         {std::pair{IBV_WR_ATOMIC_FETCH_AND_ADD, 4}, std::pair{IBV_WR_ATOMIC_CMP_AND_SWP, 1}}) {
        relink();
        request work = to_them(opcode);
        work.remote = target + offset;
        expect_invalid_request(work);
    }
}

TEST_P(remote_fault, packets_of_another_mtu_are_an_invalid_request) {
    for (const ibv_mtu theirs : {IBV_MTU_512, IBV_MTU_2048}) {
        relink({.mtu = IBV_MTU_1024}, {.mtu = theirs});
        here.qp.post({.opcode = IBV_WR_RDMA_WRITE}); // fits one packet of any size
        EXPECT_TRUE(here.completes());
        expect_invalid_request(to_them(IBV_WR_RDMA_WRITE, 3000));
    }
}

TEST_P(remote_fault, receive_one_byte_too_small_fails_at_both_ends) {
    for (const std::size_t length : {1, 100, 3000}) {
        relink();
        there([length](side& end) {
            std::vector<ibv_sge> pieces;
            if (length > 1) {
                pieces.push_back(end.memory.piece(0, length - 1));
            }
            post_all(end.qp, numbered(2, receive_request{pieces}));
        });
        expect_failure(to_them(IBV_WR_SEND, length), IBV_WC_REM_INV_REQ_ERR);
        expect_failed_receive(IBV_WC_LOC_LEN_ERR);
        there(
            [length](side& end) { EXPECT_TRUE(all_zero(end.memory.bytes().subspan(length - 1))); });
    }
}

TEST_P(remote_fault, receive_into_forbidden_memory_fails_at_both_ends) {
    using forbidden = ibv_sge (*)(side&);
    for (const forbidden piece : std::initializer_list<forbidden>{
             [](side& end) { return ibv_sge{end.memory.remote().address, 100, bad_key}; },
             [](side& end) { return end.memory.piece(end.memory.bytes().size() - 7, 8); },
             [](side& end) { return end.extra.emplace(end.hca.pd(), page_bytes, 0).whole(); },
         }) {
        relink();
        there([piece](side& end) { post_all(end.qp, numbered(2, receive_request{{piece(end)}})); });
        expect_failure(to_them(IBV_WR_SEND), IBV_WC_REM_OP_ERR);
        expect_failed_receive(IBV_WC_LOC_PROT_ERR);
        expect_untouched_there(IBV_QPS_ERR);
    }
}

TEST_P(remote_fault, requests_before_the_faulty_one_succeed) {
    link();
    request faulty = to_them(IBV_WR_RDMA_WRITE, 8, 2);
    faulty.remote.key = bad_key;
    request unsignalled = to_them(IBV_WR_RDMA_WRITE, 100, 1);
    unsignalled.flags = 0;
    post_all(here.qp,
             {to_them(IBV_WR_RDMA_WRITE), unsignalled, faulty, to_them(IBV_WR_RDMA_WRITE, 200, 3)});
    EXPECT_TRUE(here.completes(IBV_WC_SUCCESS, 0));
    EXPECT_TRUE(here.completes(IBV_WC_REM_ACCESS_ERR, 2));
    EXPECT_TRUE(here.completes(IBV_WC_WR_FLUSH_ERR, 3));
    there([](side& end) {
        EXPECT_TRUE(holds_pattern(end.memory.bytes(0, 100), 1));
        EXPECT_TRUE(all_zero(end.memory.bytes().subspan(100)));
    });
}

TEST_P(remote_fault, uc_write_with_a_wrong_key_is_dropped_silently) {
    create({.type = IBV_QPT_UC});
    link();
    request work = to_them(IBV_WR_RDMA_WRITE);
    work.remote.key = bad_key;
    here.qp.post(work);
    EXPECT_TRUE(here.completes());
    expect_untouched_there(IBV_QPS_RTS);
}

TEST_P(remote_fault, uc_receive_too_small_fails_only_there) {
    create({.type = IBV_QPT_UC});
    link();
    receive_there(7, 0);
    receive_there(7, 1);
    here.qp.post(to_them(IBV_WR_SEND));
    EXPECT_TRUE(here.completes());
    expect_failed_receive(IBV_WC_LOC_LEN_ERR);
    EXPECT_TRUE(here.rests_in(IBV_QPS_RTS));
}

class local_fault : public failure {
protected:
    void expect_protection_error(ibv_wr_opcode opcode, const std::vector<ibv_sge>& pieces) {
        relink();
        receive_there();
        expect_failure({opcode, pieces, target}, IBV_WC_LOC_PROT_ERR);
    }
};
INSTANTIATE_FOR(local_fault, some_settings());

TEST_P(local_fault, wrong_key_is_a_protection_error_that_the_peer_never_sees) {
    ibv_sge wrong = here.memory.piece(8, 8);
    wrong.lkey = bad_key;
    for (const ibv_wr_opcode opcode : {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
        expect_protection_error(opcode, {wrong});
        expect_untouched_there(IBV_QPS_RTS);
    }
    expect_protection_error(IBV_WR_SEND, {here.memory.piece(0, 8), wrong});
    expect_untouched_there(IBV_QPS_RTS);
}

TEST_P(local_fault, range_outside_the_region_is_a_protection_error) {
    expect_protection_error(IBV_WR_SEND, {here.memory.piece(-1, 8)});
    expect_protection_error(IBV_WR_RDMA_READ,
                            {here.memory.piece(here.memory.bytes().size() - 7, 8)});
    expect_untouched_there(IBV_QPS_RTS);
}

TEST_P(local_fault, result_for_a_region_without_local_write_is_a_protection_error) {
    const region read_only{here.hca.pd(), here.memory.bytes(), 0};
    expect_protection_error(IBV_WR_RDMA_READ, {read_only.piece(0, 8)});
    expect_protection_error(IBV_WR_ATOMIC_FETCH_AND_ADD, {read_only.piece(0, 8)});
}

TEST_P(local_fault, atomic_for_other_than_eight_bytes_is_a_length_error) {
    link();
    expect_failure(to_them(IBV_WR_ATOMIC_FETCH_AND_ADD, 4), IBV_WC_LOC_LEN_ERR);
    expect_untouched_there(IBV_QPS_RTS);
}

TEST_F(loopback, message_over_two_gibibytes_is_a_length_error) {
    constexpr std::uint32_t pieces = 27;
    link({.capacity = {1, 1, pieces, 1, 0}});
    const buffer part{hca.pd(), (1U << 31) / pieces + 1, 0};
    sender.qp.post({.pieces = std::vector(pieces, part.whole())});
    EXPECT_TRUE(completes(sender.cq, IBV_WC_LOC_LEN_ERR));
    EXPECT_EQ(sender.qp.state(), IBV_QPS_ERR);
    EXPECT_EQ(receiver.qp.state(), IBV_QPS_RTS);
}

} // namespace
} // namespace uhca::test
