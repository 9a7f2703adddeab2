// The built-in manager with Debian's programs: OpenSM, the diagnostics and perftest.

#include "support/opensm.h"
#include "support/perftest.h"
#include "support/settings.h"
#include "support/status.h"

#include <algorithm>
#include <fcntl.h>

namespace uhca::test {
namespace {

std::string output_of(const std::string& tool, const arguments& words = {}) {
    return run(arguments{"/usr/sbin/" + tool} + words).out;
}

int lid_of(const std::string& host) {
    const fabric_status now = status();
    return std::ranges::find(now.hosts, host, &host_status::name)->ports.front().lid;
}

// As this host finds it.
verdict master_becomes(int lid) {
    std::string answer;
    return verdict{wait_until([&] {
               answer = output_of("sminfo");
               return contains(answer, "sm lid " + std::to_string(lid) + " ") &&
                      contains(answer, "SMINFO_MASTER");
           })}
           << answer << run_uhca({"events"});
}

verdict has_role(const std::string& role) {
    const std::string text = run_uhca({"status"});
    return verdict{contains(text, "built-in manager: " + role)} << text;
}

verdict new_host_is_active(const std::string& name) {
    const std::string text =
        run_uhca({"run", "--node", name, "--", "/usr/sbin/ibstat", "mthca0", "1"});
    return verdict{contains(text, "State: Active")} << text;
}

verdict multicast_runs() {
    const arguments words{"ib_send_bw", "-c", "UD", "-g", "-F", "-s", "512", "-n", "300"};
    return perftest_reports(arguments{uhca_binary(), "run", "--node", "server", "--"} + words,
                            words + arguments{"127.0.0.1"}, " 512        300 ");
}

TEST(manager, perftest_joins_a_group_and_leaves_none_behind) {
    const std::string before = output_of("saquery", {"-g"});
    EXPECT_TRUE(contains(before, "ff12:401b:ffff::ffff:ffff")) << before;
    EXPECT_TRUE(multicast_runs());
    EXPECT_EQ(output_of("saquery", {"-g"}), before);
}

TEST(manager, it_hands_over_to_opensm_and_takes_over_when_that_is_killed) {
    const device hca;
    const endpoint sender{hca};
    const endpoint receiver{hca};
    sender.qp.connect(receiver.qp.address(2), {.port = 1});
    receiver.qp.connect(sender.qp.address(1), {.port = 2});
    const auto connection_works = [&] {
        receiver.qp.receive({receiver.memory.whole()});
        sender.qp.post({.pieces{sender.memory.piece(0, 64)}});
        return completes(sender.cq) && completes(receiver.cq);
    };
    ASSERT_TRUE(master_becomes(1));

    opensm other{{.host = "opensm"}};
    ASSERT_TRUE(other.brings_subnet_up());
    EXPECT_TRUE(other.logs("Entering STANDBY state")); // so it was handed the subnet
    EXPECT_TRUE(master_becomes(lid_of("opensm")));
    EXPECT_TRUE(has_role("standby"));
    EXPECT_TRUE(connection_works());
    EXPECT_TRUE(multicast_runs());

    other.process().kill();
    EXPECT_TRUE(master_becomes(1));
    EXPECT_TRUE(has_role("master"));
    EXPECT_TRUE(connection_works());
    EXPECT_TRUE(new_host_is_active("after"));
    EXPECT_TRUE(contains(
        output_of("saquery", {"-p", "--slid", "2", "--dlid", std::to_string(lid_of("after"))}),
        "PathRecord"));
}

TEST(manager, a_standby_opensm_comes_before_it) {
    opensm first{{.words{"--priority", "5"}, .host = "first"}};
    ASSERT_TRUE(first.brings_subnet_up());
    opensm second{{.host = "second"}};
    ASSERT_TRUE(second.logs("Entering STANDBY state"));
    first.process().kill();
    EXPECT_TRUE(second.brings_subnet_up());
    EXPECT_TRUE(master_becomes(lid_of("second")));
    EXPECT_TRUE(has_role("standby"));
    second.process().kill();
    EXPECT_TRUE(master_becomes(1));
}

TEST(manager, it_gives_way_to_an_opensm_that_ignores_it_for_its_key) {
    opensm other{{.words{"--smkey", "7"}, .host = "opensm"}};
    ASSERT_TRUE(other.brings_subnet_up());
    EXPECT_TRUE(wait_until([] { return bool{has_role("standby")}; }));
    EXPECT_TRUE(master_becomes(lid_of("opensm")));
    other.process().kill();
    EXPECT_TRUE(master_becomes(1));
}

TEST(manager, it_stands_in_while_opensm_is_stopped) {
    opensm other{{.host = "opensm"}};
    ASSERT_TRUE(other.brings_subnet_up());
    other.process().stop();
    EXPECT_TRUE(wait_until([] { return bool{has_role("master")}; }));
    EXPECT_TRUE(new_host_is_active("meanwhile"));
    other.process().resume();
    EXPECT_TRUE(master_becomes(lid_of("opensm")));
    other.process().kill();
    EXPECT_TRUE(master_becomes(1));
}

TEST(manager, a_port_that_only_claims_to_have_a_manager_changes_nothing) {
    const os::unique_fd claim = os::open_file("/dev/infiniband/issm0", O_RDONLY);
    ASSERT_TRUE(claim);
    EXPECT_TRUE(new_host_is_active("claimed"));
    EXPECT_TRUE(master_becomes(1));
}

} // namespace
} // namespace uhca::test
