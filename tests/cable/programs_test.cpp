// Debian's programs across a cable, between two fabrics in network namespaces that a veth pair
// joins.

#include "cable/machine.h"
#include "support/network.h"
#include "support/opensm.h"
#include "support/perftest.h"

#include <regex>

namespace uhca::test {
namespace {

constexpr const char* left_ip = "10.9.0.1";
constexpr const char* right_ip = "10.9.0.2";

class two_machines : public testing::Test {
protected:
    void SetUp() override {
        left_net.connect("wire", left_ip + std::string{"/24"}, right_net,
                         right_ip + std::string{"/24"});
        ASSERT_TRUE(succeeded(right.connect(left.listen(key, left_ip + std::string{":0"}), key)));
        ASSERT_TRUE(are_joined());
    }

    // Each finds a path to the other's port.
    verdict are_joined() {
        for (const auto& [from, to] : {std::pair{&left, &right}, std::pair{&right, &left}}) {
            const std::string guid = run(to->program({"/usr/sbin/ibstat", "-p"})).out.substr(0, 18);
            outcome last{};
            if (!wait_until([&] {
                    return (last =
                                run(from->program({"/usr/sbin/smpquery", "-G", "nodedesc", guid})))
                               .status == 0;
                })) {
                return verdict{false} << last << from->ask({"events"});
            }
        }
        return verdict{true};
    }

    verdict perftest(const arguments& words, const std::string& figures) {
        return perftest_reports(left.program(words + arguments{"-F"}),
                                right.program(words + arguments{"-F", left_ip}), figures);
    }

    // What the left host's first port has received.
    std::uint64_t bytes_received() {
        return 4 *
               std::stoull(
                   run(left.program(
                           {"cat", "/sys/class/infiniband/mthca0/ports/1/counters/port_rcv_data"}))
                       .out);
    }

    key_files keys;
    std::string key = keys.make("key");
    network_namespace left_net;
    network_namespace right_net = left_net.sibling();
    machine left{"left", left_net.inside({})};
    machine right{"right", right_net.inside({})};
};

TEST_F(two_machines, ibnetdiscover_shows_one_subnet_from_either_side) {
    for (const machine* side : {&left, &right}) {
        const outcome found = run(side->program({"/usr/sbin/ibnetdiscover", "--ports"}));
        ASSERT_TRUE(succeeded(found));
        EXPECT_TRUE(contains(found.out, "'left ") && contains(found.out, "'right ")) << found;
        std::set<std::string> lids;
        const std::regex line{R"((?:CA|SW) +(\d+) )"};
        for (std::sregex_iterator each{found.out.begin(), found.out.end(), line};
             each != std::sregex_iterator{}; ++each) {
            lids.insert((*each)[1]);
        }
        EXPECT_EQ(lids.size(), 6U) << found;
    }
}

TEST_F(two_machines, perftest_runs) {
    EXPECT_TRUE(perftest({"ib_send_bw", "-n", "100"}, " 65536      100 "));
    EXPECT_GE(bytes_received(), 100U * 65536);
    EXPECT_TRUE(perftest({"ib_write_bw", "-n", "100", "-b"}, " 65536      100 "));
    EXPECT_TRUE(perftest({"ib_read_bw", "-n", "100"}, " 65536      100 "));
    EXPECT_TRUE(perftest({"ib_atomic_bw", "-n", "100"}, " 8          100 "));
    EXPECT_TRUE(
        perftest({"ib_send_bw", "-c", "UD", "-g", "-s", "512", "-n", "100"}, " 512        100 "));
}

TEST_F(two_machines, rping_connects_by_the_far_machines_address) {
    const arguments ping{"-V", "-a", left_ip, "-C", "50", "-S", "20000"};
    command server{left.program(arguments{"rping", "-s"} + ping)};
    outcome client{};
    // Until the server listens, a client is rejected at once.
    EXPECT_TRUE(wait_until([&] {
        client = run(right.program(arguments{"rping", "-c"} + ping));
        return !contains(client.err, "REJECTED") || !server.process().running();
    }));
    ASSERT_TRUE(succeeded(client)) << server.err() << left.ask({"events"}) << right.ask({"events"});
    EXPECT_TRUE(succeeded(server.finish()));
    EXPECT_GE(bytes_received(), 50U * 20'000);
}

TEST_F(two_machines, an_open_mpi_job_has_a_rank_on_each) {
    // In place of ssh. Open MPI takes two machines with one host name for one.
    const scratch_folder home;
    const std::string agent = home.path() / "agent";
    std::ofstream script{agent};
    script << "#!/bin/sh\nshift\nexec";
    for (const std::string& word : right.program({"unshare", "--uts", "sh", "-c"})) {
        if (word != "--user") { // mpirun is in that namespace already
            script << " '" << word << "'";
        }
    }
    script << " \"hostname right; $*\"\n";
    script.close();
    std::filesystem::permissions(agent, std::filesystem::perms::owner_all);

    const outcome job = run(left.program({"env",
                                          "HOME=" + home.path().native(),
                                          "TMPDIR=" + home.path().native(),
                                          "mpirun",
                                          "--allow-run-as-root",
                                          "--bind-to",
                                          "none",
                                          "--host",
                                          left_ip + std::string{","} + right_ip,
                                          "--mca",
                                          "plm_rsh_agent",
                                          agent,
                                          "--mca",
                                          "mpi_warn_on_fork",
                                          "0",
                                          "--mca",
                                          "mpi_yield_when_idle",
                                          "1",
                                          "--mca",
                                          "pml",
                                          "ob1",
                                          "--mca",
                                          "btl",
                                          "openib,self",
                                          "--mca",
                                          "btl_openib_allow_ib",
                                          "1",
                                          "--mca",
                                          "btl_openib_if_include",
                                          "mthca0:1",
                                          MPI_EXCHANGE}),
                            4 * patience);
    ASSERT_TRUE(succeeded(job));
    std::smatch total;
    ASSERT_TRUE(std::regex_search(job.out, total, std::regex{R"(2 ranks checked (\d+) bytes)"}))
        << job;
    EXPECT_GE(bytes_received(), std::stoull(total[1]) / 2);
    EXPECT_TRUE(left.has_cable("active"));
}

TEST_F(two_machines, a_cable_that_dies_silently_goes_down_and_comes_back) {
    const auto lids = [this] {
        return run(left.program({"/usr/sbin/ibaddr"})).out +
               run(right.program({"/usr/sbin/ibaddr"})).out;
    };
    const auto knows_left = [this] {
        return run(right.program({uhca_binary(), "addr", left_ip})).status == 0;
    };
    const std::string before = lids();
    ASSERT_TRUE(knows_left());

    left_net.ip({"link", "set", "wire", "down"});
    for (const machine* side : {&left, &right}) {
        EXPECT_TRUE(side->has_cable("down"));
        EXPECT_TRUE(side->logs("is cut: the peer has been silent"));
        EXPECT_TRUE(side->shows({"status"}, "manager: master"));
    }
    EXPECT_FALSE(knows_left());

    left_net.ip({"link", "set", "wire", "up"});
    ASSERT_TRUE(are_joined());
    EXPECT_TRUE(wait_until(knows_left));
    EXPECT_EQ(lids(), before);
    EXPECT_TRUE(perftest({"ib_write_bw", "-n", "50"}, " 65536      50 "));
}

TEST_F(two_machines, opensm_on_one_manages_both) {
    opensm manager{{.host = "right", .launcher = right.launcher()}};
    ASSERT_TRUE(manager.brings_subnet_up());
    for (const machine* side : {&left, &right}) {
        EXPECT_TRUE(side->shows({"status"}, "manager: standby"));
    }
    EXPECT_TRUE(left.shows({"run", "--node", "late", "--", "/usr/sbin/ibstat", "mthca0", "1"},
                           "State: Active"));
    EXPECT_TRUE(perftest({"ib_send_bw", "-n", "50"}, " 65536      50 "));
}

TEST_F(two_machines, a_third_machines_addresses_are_passed_on_until_it_leaves) {
    const network_namespace third_net = left_net.sibling();
    right_net.connect("far", "10.9.1.1/24", third_net, "10.9.1.2/24");
    const auto knows_third = [this] {
        return run(left.program({uhca_binary(), "addr", "10.9.1.2"})).status == 0;
    };
    {
        const machine third{"third", third_net.inside({})};
        // Two cables make a ring, in which an address might go round for ever.
        for (int cables = 0; cables < 2; ++cables) {
            ASSERT_TRUE(succeeded(third.connect(right.listen(key, "10.9.1.1:0"), key)));
        }
        EXPECT_TRUE(wait_until(knows_third));
    }
    EXPECT_TRUE(wait_until([&] { return !knows_third(); }));
}

} // namespace
} // namespace uhca::test
