// `uhca fault` and its C API, with perfquery as the witness of the counters.

#include "faults/rig.h"

#include <regex>
#include <uhca/fault.h>

namespace uhca::test {
namespace {

// Loss costs a time-out now and then. Seven in a row, of 17 ms each, are not to be feared.
constexpr link_options brisk{.timeout = 12};

class fault : public two_ports {
protected:
    // At the sender's port, since the last test.
    [[nodiscard]] std::uint64_t counted(const std::string& counter) const {
        const outcome own = run({"perfquery", std::to_string(hca.lid()), "1"});
        std::smatch found;
        if (!std::regex_search(own.out, found, std::regex{counter + R"(:\.+(\d+))"})) {
            throw std::runtime_error{"perfquery: " + own.out + own.err};
        }
        return std::stoull(found[1]);
    }

    // Which of 30 numbered datagrams arrive, in order.
    [[nodiscard]] std::vector<std::uint32_t> arrivals(const uhca_link_fault& wanted) {
        constexpr std::uint32_t count = 30;
        link(IBV_QPT_UD);
        const std::int64_t id = uhca_fault_link(&wanted);
        EXPECT_GT(id, 0) << uhca_last_error();
        request work = to_receiver(IBV_WR_SEND_WITH_IMM);
        for (std::uint32_t each = 0; each < (2 * count) + 1; ++each) {
            receiver.qp.receive({receiver.memory.whole()});
        }
        for (work.immediate = 0; work.immediate < count; ++work.immediate) {
            EXPECT_TRUE(ends_in(work, IBV_WC_SUCCESS));
        }
        hits = uhca_fault_hits(id);
        EXPECT_EQ(uhca_fault_clear(id), 0);
        EXPECT_TRUE(ends_in(work, IBV_WC_SUCCESS)); // marks the end
        std::vector<std::uint32_t> arrived;
        for (std::uint32_t next = 0; (next = receiver.cq.next().imm_data) != count;) {
            arrived.push_back(next);
        }
        return arrived;
    }

    void TearDown() override {
        // Some of the counters stop at 15 or 255.
        EXPECT_TRUE(succeeded(run({"perfquery", "-R", std::to_string(hca.lid()), "1"})));
    }

    std::int64_t hits = 0;
};

uhca_link_fault on_first_link(uhca_link_fault_kind kind, double share, std::uint64_t seed = 0) {
    return {.link = "node0:1",
            .kind = kind,
            .traffic = UHCA_TRAFFIC_DATA,
            .share = share,
            .seed = seed};
}

TEST_F(fault, a_seed_picks_the_same_packets_each_time) {
    const std::uint64_t before = counted("PortXmitDiscards");
    const auto first = arrivals(on_first_link(UHCA_FAULT_DROP, 0.5, 7));
    EXPECT_EQ(std::ssize(first) + hits, 30);
    EXPECT_NEAR(static_cast<double>(hits), 15, 9);
    EXPECT_EQ(counted("PortXmitDiscards") - before, hits);
    EXPECT_EQ(times_logged({name_of(sender.qp), "drops a packet on the link at node0:1"}), hits);

    EXPECT_EQ(arrivals(on_first_link(UHCA_FAULT_DROP, 0.5, 7)), first);
    EXPECT_NE(arrivals(on_first_link(UHCA_FAULT_DROP, 0.5, 8)), first);
}

TEST_F(fault, shares_of_0_and_1_mean_none_and_all) {
    EXPECT_EQ(arrivals(on_first_link(UHCA_FAULT_DROP, 0)).size(), 30);
    EXPECT_EQ(arrivals(on_first_link(UHCA_FAULT_DROP, 1)).size(), 0);
    uhca_link_fault management = on_first_link(UHCA_FAULT_DROP, 1);
    management.traffic = UHCA_TRAFFIC_MANAGEMENT;
    EXPECT_EQ(arrivals(management).size(), 30);
}

TEST_F(fault, duplicated_datagrams_arrive_twice) {
    auto arrived = arrivals(on_first_link(UHCA_FAULT_DUPLICATE, 0.3));
    EXPECT_GT(hits, 0);
    EXPECT_EQ(std::ssize(arrived), 30 + hits);
    EXPECT_EQ(std::ranges::unique(arrived).size(), hits);
    EXPECT_EQ(counted("LinkErrorRecoveryCounter"), hits);
    EXPECT_TRUE(logs({name_of(sender.qp), "duplicates a packet"}));
}

TEST_F(fault, corrupted_datagrams_never_arrive) {
    uhca_link_fault wanted = on_first_link(UHCA_FAULT_CORRUPT, 0.3);
    wanted.link = "node0:2";
    const auto arrived = arrivals(wanted);
    EXPECT_GT(hits, 0);
    EXPECT_EQ(std::ssize(arrived), 30 - hits);
    const outcome counters = run({"perfquery", std::to_string(hca.lid(2)), "2"});
    EXPECT_TRUE(
        std::regex_search(counters.out, std::regex{fmt::format(R"(PortRcvErrors:\.+{}\n)", hits)}))
        << counters;
    EXPECT_TRUE(logs({name_of(sender.qp), "flips a bit", "node0:2"}));
}

TEST_F(fault, rc_survives_loss_corruption_and_duplicates_together) {
    link(IBV_QPT_RC, brisk);
    for (const char* kind : {"drop", "corrupt", "duplicate"}) {
        add_fault({kind, "node0", "--share", "1%", "--seed", "3"});
    }
    for (std::uint64_t round = 0; round < 10; ++round) {
        ASSERT_TRUE(carries(60'000, round));
    }
    const std::vector listed = lines_of(run_uhca({"fault", "list"}));
    ASSERT_EQ(listed.size(), 3);
    EXPECT_TRUE(contains(listed[0], "node0: drops 1% of packets, with seed 3; hits: "))
        << listed[0];
    for (const std::string& line : listed) {
        EXPECT_FALSE(line.ends_with("hits: 0")) << line;
    }
}

TEST_F(fault, management_packets_can_be_dropped_too) {
    const arguments query{"smpquery", "-t", "50", "nodedesc", std::to_string(hca.lid(2))};
    const std::string id = add_fault({"drop", "node0:2", "--only", "management"});
    EXPECT_FALSE(succeeded(run(query)));
    run_uhca({"fault", "clear", id});
    EXPECT_TRUE(succeeded(run(query)));
}

TEST_F(fault, a_mad_that_is_lost_by_itself_is_explained) {
    EXPECT_FALSE(succeeded(run({"smpquery", "-t", "10", "nodeinfo", "4322"})));
    EXPECT_TRUE(logs({"node0: QP 0x0 to QP 0x0 at LID 4322", "no route to LID 4322"}));
    EXPECT_FALSE(succeeded(run({"smpquery", "-t", "10", "-D", "nodeinfo", "0,1,2,1"})));
    EXPECT_TRUE(logs({"its directed route cannot go on from node0:2 by port 1"}));
}

// Only lower bounds, which no load can break.
TEST_F(fault, a_delay_holds_each_direction_back) {
    link(IBV_QPT_RC, {.timeout = 18});
    add_fault({"delay", "node0:1", "--time", "40ms", "--only", "data"});
    const clock::time_point start = clock::now();
    ASSERT_TRUE(carries(100));
    EXPECT_GE(clock::now() - start, 80ms);
    EXPECT_EQ(counted("PortXmitWait"), 2);
    EXPECT_TRUE(logs({name_of(sender.qp), "delays a packet"}));
}

TEST_F(fault, a_rate_limit_slows_a_transfer_and_loses_nothing) {
    link(IBV_QPT_RC, {.timeout = 18});
    add_fault({"rate", "node0:1", "--limit", "4M", "--only", "data"});
    const clock::time_point start = clock::now();
    ASSERT_TRUE(carries(50'000));
    EXPECT_GE(clock::now() - start, 100ms);
    EXPECT_GT(counted("PortXmitWait"), 0);
    EXPECT_EQ(counted("PortXmitDiscards"), 0);
    EXPECT_TRUE(logs({"limits data packets to 4 Mbit/s"}));
}

TEST_F(fault, the_nth_request_fails_with_each_status_and_has_no_effect) {
    for (int number = IBV_WC_LOC_LEN_ERR; number <= IBV_WC_GENERAL_ERR; ++number) {
        const auto status = static_cast<ibv_wc_status>(number);
        if (status == IBV_WC_FATAL_ERR || status == IBV_WC_RESP_TIMEOUT_ERR) {
            continue;
        }
        SCOPED_TRACE(ibv_wc_status_str(status));
        link(IBV_QPT_RC);
        ASSERT_TRUE(carries(8)); // before the count
        const std::int64_t id = uhca_fault_fail_request(sender.qp.get(), 3, status);
        ASSERT_GT(id, 0) << uhca_last_error();
        fill(sender.memory.bytes(), 1);
        std::vector<request> list;
        for (std::uint64_t each = 1; each <= 4; ++each) {
            list.push_back(to_receiver(IBV_WR_RDMA_WRITE));
            list.back().remote = receiver.memory.remote(8 * each);
            list.back().id = each;
        }
        must(sender.qp.try_post(list).error, "ibv_post_send");
        EXPECT_TRUE(completes(sender.cq, IBV_WC_SUCCESS, 1));
        EXPECT_TRUE(completes(sender.cq, IBV_WC_SUCCESS, 2));
        EXPECT_TRUE(completes(sender.cq, status, 3));
        EXPECT_TRUE(completes(sender.cq, IBV_WC_WR_FLUSH_ERR, 4));
        EXPECT_TRUE(holds_pattern(receiver.memory.bytes(16, 8), 1));
        EXPECT_TRUE(all_zero(receiver.memory.bytes(24, 16)));
        EXPECT_EQ(sender.qp.state(), IBV_QPS_ERR);
        EXPECT_EQ(uhca_fault_hits(id), 1);
    }
    EXPECT_EQ(counted("PortXmitDiscards"), 19);
    EXPECT_TRUE(logs({name_of(sender.qp), "an injected fault", "IBV_WC_GENERAL_ERR"}));
}

TEST_F(fault, a_failure_without_a_qp_waits_for_later_ones_until_it_is_cleared) {
    const std::string id = add_fault({"fail", "node0", "--nth", "2", "--status", "LOC_LEN_ERR"});
    link(IBV_QPT_UC);
    EXPECT_TRUE(ends_in(to_receiver(IBV_WR_RDMA_WRITE), IBV_WC_SUCCESS));
    EXPECT_TRUE(ends_in(to_receiver(IBV_WR_RDMA_WRITE), IBV_WC_LOC_LEN_ERR));
    EXPECT_EQ(sender.qp.state(), IBV_QPS_SQE);

    link(IBV_QPT_RC);
    EXPECT_EQ(uhca_fault_hits(std::stoll(id)), 1);
    EXPECT_EQ(uhca_fault_fail_request(sender.qp.get(), 1, IBV_WC_LOC_LEN_ERR), -1);
    EXPECT_EQ(errno, EEXIST);
    EXPECT_TRUE(carries(8, 1));
    run_uhca({"fault", "clear", id});
    EXPECT_TRUE(carries(8, 2));
    EXPECT_TRUE(carries(8, 3));
}

TEST_F(fault, an_overrun_fails_its_cq_and_the_qps_on_it_but_no_others) {
    link(IBV_QPT_RC);
    ASSERT_GT(uhca_fault_overrun_cq(sender.cq.get()), 0) << uhca_last_error();
    EXPECT_TRUE(raises(hca, IBV_EVENT_CQ_ERR, sender.cq.get()));
    EXPECT_TRUE(raises(hca, IBV_EVENT_QP_FATAL, sender.qp.get()));
    EXPECT_EQ(receiver.qp.state(), IBV_QPS_RTS);
    sender.qp.post(to_receiver(IBV_WR_SEND));
    EXPECT_TRUE(stays_empty(sender.cq));
    EXPECT_EQ(counted("ExcessiveBufferOverrunErrors"), 1);
    EXPECT_TRUE(logs({"CQ " + hex(sender.cq.get()->handle), "has overrun", "injected"}));

    add_fault({"overrun", "node0", "--qp", hex(receiver.qp.number())});
    EXPECT_TRUE(raises(hca, IBV_EVENT_CQ_ERR, receiver.cq.get()));
}

TEST_F(fault, a_fatal_error_flushes_all_work_and_clearing_it_brings_the_device_back) {
    link(IBV_QPT_RC);
    sender.qp.post(to_receiver(IBV_WR_SEND)); // would wait for ever
    sender.qp.receive({sender.memory.whole()});
    const std::int64_t id = uhca_fault_fatal(nullptr);
    ASSERT_GT(id, 0) << uhca_last_error();

    EXPECT_EQ(hca.next_event().value().event_type, IBV_EVENT_DEVICE_FATAL);
    EXPECT_TRUE(completes(sender.cq, IBV_WC_WR_FLUSH_ERR));
    EXPECT_TRUE(completes(sender.cq, IBV_WC_WR_FLUSH_ERR));
    EXPECT_TRUE(ends_in(to_receiver(IBV_WR_RDMA_WRITE), IBV_WC_WR_FLUSH_ERR));
    EXPECT_EQ(error_of(ibv_alloc_pd(hca.context())), EIO);
    EXPECT_THROW(device{}, std::exception);
    EXPECT_EQ(uhca_fault_fatal("node0"), -1);
    EXPECT_TRUE(logs({"node0", "gives the HCA a fatal error"}));

    ASSERT_EQ(uhca_fault_clear(id), 0);
    EXPECT_EQ(error_of(ibv_alloc_pd(hca.context())), EIO);
    device reopened;
    ASSERT_TRUE(wait_until([&] {
        return reopened.port(1).state == IBV_PORT_ACTIVE &&
               reopened.port(2).state == IBV_PORT_ACTIVE;
    }));
    // The old objects must let themselves be released.
    second_port = reopened.address_handle(reopened.lid(2));
    std::swap(hca, reopened);
    link(IBV_QPT_RC);
    EXPECT_TRUE(carries(100));
    EXPECT_EQ(counted("LinkDownedCounter"), 1);
}

TEST_F(fault, the_example_prints_what_it_promises) {
    const outcome result = run({UHCA_EXAMPLE});
    ASSERT_TRUE(succeeded(result));
    EXPECT_TRUE(contains(result.out, "request 4: success\nrequest 5: remote access error\n"
                                     "request 6: Work Request Flushed Error\n"))
        << result;
    EXPECT_FALSE(contains(result.out, "\n0 packets")) << result;
    EXPECT_EQ(run_uhca({"fault", "list", "--json"}), "[]\n");
}

TEST_F(fault, bad_arguments_get_their_cause_and_add_nothing) {
    const std::vector<std::pair<arguments, std::string>> cases{
        {{"drop", "nobody"}, "there is no node 'nobody'"},
        {{"drop", "node0:3"}, "port 3"},
        {{"drop", "node0", "--share", "5"}, "a share lies between 0 and 1"},
        {{"drop", "node0", "--share", "nan"}, "a share lies between 0 and 1"},
        {{"drop", "node0", "--share", "half"}, "'half' is not a share"},
        {{"drop", "node0", "--seed", "-1"}, "negative"},
        {{"drop", "node0", "--time", "1s"}, "--time"},
        {{"delay", "node0"}, "--time"},
        {{"delay", "node0", "--time", "5"}, "'5' is not a time"},
        {{"delay", "node0", "--time", "61s"}, "at most 60 s"},
        {{"rate", "node0", "--limit", "0"}, "at least 1000 bit/s"},
        {{"fail", "node0", "--nth", "0"}, "requests count from 1"},
        {{"fail", "node0", "--qp", "0x100000400"}, "has no QP 0x100000400"},
        {{"fail", "node0", "--status", "SUCCESS"}, "none of the statuses"},
        {{"fatal", "\x1b[2J"}, "no host '\\x1b[2J'"}};
    for (const auto& [words, cause] : cases) {
        const outcome result = uhca(arguments{"fault", "add"} + words);
        EXPECT_TRUE(result.status != 0 && contains(result.err, cause)) << cause << result;
    }
    EXPECT_TRUE(contains(uhca({"fault", "clear", "9999"}).err, "there is no fault 9999"));

    const auto refuses = [](std::int64_t result, int error, const char* cause) {
        return verdict{result == -1 && errno == error && contains(uhca_last_error(), cause)}
               << uhca_last_error();
    };
    const uhca_link_fault wrong_kind{.kind = 99};
    EXPECT_TRUE(refuses(uhca_fault_link(&wrong_kind), EINVAL, "kind"));
    EXPECT_TRUE(refuses(uhca_fault_link(nullptr), EINVAL, "NULL"));
    EXPECT_TRUE(refuses(uhca_fault_fail_request(sender.qp.get(), 1, IBV_WC_SUCCESS), EINVAL,
                        "never fail a request with status 0"));
    EXPECT_TRUE(refuses(uhca_fault_hits(-1), ENOENT, "there is no fault"));
    EXPECT_EQ(run_uhca({"fault", "list"}), "");
}

} // namespace
} // namespace uhca::test
