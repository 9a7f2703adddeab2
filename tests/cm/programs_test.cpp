// Debian's librdmacm programs and our benchmarks. The ports' counters show that the data crossed
// the device.

#include "support/connections.h"
#include "support/counters.h"
#include "support/network.h"
#include "support/opensm.h"
#include "support/scratch_folder.h"
#include "support/settings.h"
#include "support/status.h"

#include <iterator>
#include <list>
#include <set>

namespace uhca::test {
namespace {

constexpr auto run_limit = 2 * patience;

arguments words_of(const std::string& text) {
    std::istringstream stream{text};
    return {std::istream_iterator<std::string>{stream}, {}};
}

struct side {
    std::string host;
    std::string address;
    arguments prefix{};

    [[nodiscard]] arguments runs(const arguments& words) const {
        return prefix + arguments{uhca_binary(), "run", "--node", host, "--"} + words;
    }
    [[nodiscard]] arguments runs(const std::string& line) const { return runs(words_of(line)); }
};

enum class server_end { exits, runs_on };

class pair_of_sides {
public:
    pair_of_sides() = default;

    explicit pair_of_sides(const std::string& placement) {
        if (placement == "two_hosts") {
            server = {add_host("second", {"--model", "tavor"}), "127.0.0.2"};
        } else if (placement == "own_address") {
            _namespace.emplace().add_interface("own0", "10.9.0.1/24");
            client = server = {"own", "10.9.0.1", _namespace->inside({})};
            EXPECT_TRUE(succeeded(run(client.runs("true"))));
        }
    }

    side client{status().hosts.at(0).name, "127.0.0.1"};
    side server = client;

    [[nodiscard]] std::uint64_t bytes_at_server() const {
        return traffic_of(server.host).received_bytes;
    }

    // The server's address goes at the end of the client's line. Returns the client's output.
    // NOLINTNEXTLINE(modernize-use-nodiscard)
    std::string check(const std::string& server_line, const std::string& client_line,
                      std::uint64_t payload, server_end ending = server_end::exits) const {
        SCOPED_TRACE(client_line);
        cm_server listener{server.runs(server_line)};
        const std::uint64_t before = bytes_at_server();
        const outcome result = run(client.runs(client_line + " " + server.address), run_limit);
        EXPECT_TRUE(succeeded(result)) << listener.out() << listener.err();
        if (ending == server_end::exits && result.status == 0) {
            EXPECT_TRUE(succeeded(listener.finish()));
        }
        EXPECT_GE(bytes_at_server() - before, payload);
        return result.out;
    }

    // For programs whose ends take the same options.
    void check_both(const std::string& line, const std::string& client_option,
                    std::uint64_t payload) const {
        check(line, line + " " + client_option, payload);
    }

    void check_rping() const {
        const std::string options = "-V -C 50 -S 8000 ";
        check("rping -s " + options + "-a " + server.address, "rping -c " + options + "-a",
              50 * 8000);
    }

    void check_udaddy(const std::string& options = "") const {
        check_both("udaddy -c 3 -C 40 -S 1000 " + options, "-s", 3 * 40 * 1000);
    }

private:
    std::optional<network_namespace> _namespace;
};

// mckey sleeps for 3 s, so all run at once.
void check_mckey(const std::vector<const pair_of_sides*>& pairs) {
    std::list<command> running;
    std::map<std::string, std::uint64_t> expected;
    for (const pair_of_sides* ends : pairs) {
        expected.try_emplace(ends->server.host, ends->bytes_at_server()).first->second += 50 * 1000;
    }
    for (const pair_of_sides* ends : pairs) {
        const std::string line =
            "mckey -C 50 -S 1000 -m 239.1.1." + std::to_string(running.size() + 1) + " -b ";
        const std::size_t ids_before = cm_ids("addressed").size();
        running.emplace_back(ends->server.runs(line + ends->server.address));
        ASSERT_TRUE(wait_until([&] { return cm_ids("addressed").size() > ids_before; }));
        running.emplace_back(ends->client.runs(line + ends->client.address + " -s"));
        ASSERT_TRUE(wait_until([&] { return cm_ids("addressed").size() > ids_before + 1; }));
    }
    for (command& program : running) {
        const outcome result = program.finish(run_limit);
        EXPECT_TRUE(succeeded(result) && contains(result.out, "return status 0")) << result;
    }
    for (const auto& [host, least] : expected) {
        EXPECT_GE(traffic_of(host).received_bytes, least) << host;
    }
}

const arguments placements{"localhost", "own_address", "two_hosts"};

struct examples : testing::TestWithParam<std::string>, pair_of_sides {
    examples() : pair_of_sides(GetParam()) {}
};

TEST_P(examples, rping) {
    check_rping();
}

TEST_P(examples, ucmatose) {
    check_both("ucmatose -c 4 -C 20 -S 5000", "-s", 4 * 20 * 5000);
    check_both("ucmatose -m -P ib -t 32 -a 12 -C 20 -S 5000", "-s", 20 * 5000);
}

TEST_P(examples, udaddy) {
    check_udaddy();
}

TEST_P(examples, rdma_server_and_rdma_client) {
    EXPECT_TRUE(contains(check("rdma_server", "rdma_client -s", 16), "end 0"));
}

TEST_P(examples, rstream) {
    check_both("rstream -T v -S 20000 -C 5 -I 2", "-s", 20000 * 5 * 2);
}

TEST_P(examples, rcopy) {
    const scratch_folder folder;
    const std::string original = folder.path() / "original";
    const std::string copy = folder.path() / "copy";
    const std::vector<std::byte> bytes = pattern(1 << 20, 1);
    std::ofstream{original}.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
    const cm_server listener{server.runs("rcopy")};
    const std::uint64_t before = bytes_at_server();
    EXPECT_TRUE(
        succeeded(run(client.runs(arguments{"rcopy", original, server.address + ":" + copy}))));
    EXPECT_TRUE(file_text(copy) == file_text(original));
    EXPECT_GE(bytes_at_server() - before, bytes.size());
}

// It sends only MADs. For each connection the server gets a REQ, an RTU and a DREQ over a cable;
// or, on the client's own port, a path record.
TEST_P(examples, cmtime) {
    const std::string report =
        check("cmtime", "cmtime -c 100 -s", 100 * (client.host == server.host ? 1 : 3) * 256,
              server_end::runs_on);
    EXPECT_TRUE(contains(report, "us / conn") && !contains(report, "error")) << report;
}

INSTANTIATE_TEST_SUITE_P(placed, examples, testing::ValuesIn(placements),
                         [](const auto& test) { return test.param; });

TEST(multicast, mckey_in_each_placement) {
    const pair_of_sides localhost{placements[0]};
    const pair_of_sides own_address{placements[1]};
    const pair_of_sides two_hosts{placements[2]};
    check_mckey({&localhost, &own_address, &two_hosts});
}

TEST(addresses, ipv6_and_gids_work_too) {
    pair_of_sides ends;
    ends.server.address = "::1";
    ends.check_rping();
    std::istringstream{file_text("/sys/class/infiniband/mthca0/ports/1/gids/0")} >>
        ends.server.address;
    const std::string by_gid = "ucmatose -f gid -P ib -C 20 -S 5000";
    ends.check(by_gid + " -b " + ends.server.address, by_gid + " -s", 20 * 5000);
    ends.check("udaddy -f gid -C 40 -S 1000 -b " + ends.server.address,
               "udaddy -f gid -C 40 -S 1000 -s", 40 * 1000);
}

TEST(addresses, a_further_host_finds_its_own_server_on_localhost_unless_the_first_has_one) {
    pair_of_sides ends{"two_hosts"};
    const side first = ends.client;
    ends.server.address = "127.0.0.1";
    ends.client = ends.server;
    ends.check_rping();
    const cm_server bystander{ends.client.runs("rping -s -a 127.0.0.1")};
    ends.server = first;
    ends.check_rping();
}

TEST(managed_by_opensm, routes_lookups_and_groups_come_from_its_sa) {
    const pair_of_sides ends{"two_hosts"};
    opensm manager;
    ASSERT_TRUE(manager.brings_subnet_up());
    ends.check_rping();
    ends.check_udaddy();
    check_mckey({&ends});
    // With its SA silent there is no route, so the routes were its own.
    manager.process().stop();
    EXPECT_TRUE(contains(run(words_of("cmtime -c 1 -r 0 -t 20 -s 127.0.0.2")).out, "ROUTE_ERROR"));
}

struct benchmarks : testing::Test, pair_of_sides {
    benchmarks() : pair_of_sides("two_hosts") {}

    // Each end is "ib_" for perftest, or else ours.
    void check_tool(const std::string& server_program, const std::string& client_program,
                    const std::string& tool) const {
        const std::uint64_t size = tool.starts_with("atomic") ? 8 : 1000;
        const std::string options = tool + " -R -F -n 200" + (size == 8 ? "" : " -s 1000");
        // The payload of a read leaves the server, so there it is the requests that count.
        const std::string report = check(server_program + options, client_program + options,
                                         200 * (tool.starts_with("read") ? 16 : size));
        EXPECT_TRUE(contains(report, "rdma_cm QPs") &&
                    contains(report, "\n " + std::to_string(size) + " "))
            << report;
    }

    const std::string perftest = "ib_";
    const std::string ours = uhca_binary() + " bench ";
    const arguments all_tools{"send_bw -q 3",  "send_lat",       "write_bw",  "write_lat",
                              "read_bw",       "read_lat",       "atomic_bw", "atomic_lat",
                              "send_bw -c UD", "send_lat -c UD", "send_bw -b"};
};

TEST_F(benchmarks, perftest) {
    for (const std::string& tool : long_run() ? all_tools : arguments{"send_bw -q 3", "read_lat"}) {
        check_tool(perftest, perftest, tool);
    }
}

TEST_F(benchmarks, ours) {
    for (const std::string& tool : all_tools) {
        check_tool(ours, ours, tool + " --verify");
    }
    check_tool(ours, ours, "send_lat -c UD -e --use-srq --wr-api");
    EXPECT_TRUE(succeeded(run(words_of(ours + "write_bw -R --local --verify -n 100"))));
}

TEST_F(benchmarks, ours_against_perftest) {
    for (const std::string& tool :
         long_run() ? all_tools : arguments{"write_lat", "send_lat -c UD"}) {
        check_tool(perftest, ours, tool);
        check_tool(ours, perftest, tool);
    }
}

TEST_F(benchmarks, ours_say_what_is_wrong) {
    const auto complaint = [&](const std::string& options) {
        return run(words_of(ours + "send_bw -R " + options)).err;
    };
    EXPECT_TRUE(contains(complaint("192.0.2.77"), "ADDR_ERROR"));
    EXPECT_TRUE(contains(complaint("-c UC"), "only RC and UD"));
    const cm_server first{words_of(ours + "send_bw -R")};
    EXPECT_TRUE(contains(complaint(""), "cannot listen on rdma_cm port 18515"));
}

// Its ends meet over TCP, so it gets a namespace with ports of its own.
TEST(qperf, connects_through_the_cm) {
    const pair_of_sides ends{"own_address"};
    const command server{ends.server.runs("qperf")};
    for (const std::string test : {"rc_bw", "rc_rdma_write_lat"}) {
        const std::uint64_t before = ends.bytes_at_server();
        const outcome result = run(
            ends.client.runs("qperf 10.9.0.1 -ws 30 -cm1 -t 1 -m 4000 -n 500 " + test), run_limit);
        EXPECT_TRUE(succeeded(result) && contains(result.out, " = ")) << result;
        EXPECT_GE(ends.bytes_at_server() - before, 500U * 4000);
    }
}

} // namespace
} // namespace uhca::test
