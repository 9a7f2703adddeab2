// Debian's RDMA programs, unmodified, between two processes.

#include "support/settings.h"
#include "support/status.h"
#include "support/text.h"

#include <algorithm>
#include <arpa/inet.h>
#include <filesystem>
#include <iomanip>
#include <iterator>
#include <sstream>
#include <sys/socket.h>

namespace uhca::test {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr auto run_limit = 4 * patience;
constexpr const char* loopback = "127.0.0.1";

arguments words_of(const std::string& text) {
    std::istringstream stream{text};
    return {std::istream_iterator<std::string>{stream}, {}};
}

// The words of each line whose first word is `first`.
std::vector<arguments> rows_of(const std::string& text, const std::string& first) {
    std::vector<arguments> rows;
    std::istringstream stream{text};
    for (std::string line; std::getline(stream, line);) {
        if (arguments words = words_of(line); !words.empty() && words.front() == first) {
            rows.push_back(std::move(words));
        }
    }
    return rows;
}

// What ctest chose for this variant.
std::string variant(const char* variable) {
    const char* value = std::getenv(variable);
    if (value == nullptr) {
        throw std::runtime_error(std::string{variable} + " is not set: run this through ctest");
    }
    return value;
}

bool stock() {
    return variant("UHCA_TEST_PROVIDER") == "stock";
}

// A TCP port that the kernel gives to nobody else while this lives. A server can still bind it,
// because both sockets allow reuse and ours never listens.
class reserved_port {
public:
    reserved_port() {
        const int yes = 1;
        setsockopt(_socket.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes));
        sockaddr_in address{.sin_family = AF_INET, .sin_addr{htonl(INADDR_LOOPBACK)}};
        auto* generic = reinterpret_cast<sockaddr*>(&address);
        socklen_t size = sizeof(address);
        os::checked(bind(_socket.get(), generic, size), "bind");
        os::checked(getsockname(_socket.get(), generic, &size), "getsockname");
        _number = ntohs(address.sin_port);
    }

    [[nodiscard]] std::string number() const { return std::to_string(_number); }

    // Connecting to find out would use up the server's only accept.
    [[nodiscard]] bool has_listener() const {
        const std::string tables = file_text("/proc/net/tcp") + file_text("/proc/net/tcp6");
        return std::ranges::any_of(std::array{8, 32}, [&](int address_digits) {
            std::ostringstream row;
            row << ':' << std::uppercase << std::hex << std::setfill('0') << std::setw(4) << _number
                << ' ' << std::string(address_digits, '0') << ":0000 0A";
            return contains(tables, row.str());
        });
    }

private:
    os::unique_fd _socket{os::checked(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket")};
    std::uint16_t _number = 0;
};

// A program that listens, on a host of its own. Its clients run on the test's host.
class server : private reserved_port, public command {
public:
    explicit server(const arguments& words, const char* port_option = "-p")
        : command(arguments{uhca_binary(), "run", "--node", "server", "--model",
                            variant("UHCA_TEST_MODEL"), "--"} +
                  words + arguments{port_option, number()}),
          _client(words + arguments{port_option, number(), loopback}) {
        if (!wait_until([&] { return has_listener() || !process().running(); }) ||
            !has_listener()) {
            throw std::runtime_error("the server does not listen; it wrote:\n" + out() + err());
        }
    }

    [[nodiscard]] const arguments& client() const { return _client; }

private:
    arguments _client;
};

struct both_ends {
    outcome client;
    outcome server;
};

// Throws unless both ends succeed.
both_ends run_pair(const arguments& words) {
    server listener{words};
    const outcome client = run(listener.client(), run_limit);
    if (client.status != 0) {
        listener.process().kill();
    }
    both_ends ends{client, listener.finish()};
    if (ends.client.status != 0 || ends.server.status != 0) {
        std::ostringstream text;
        text << testing::PrintToString(words) << " failed\nclient: " << ends.client
             << "\nserver: " << ends.server;
        throw std::runtime_error(text.str());
    }
    return ends;
}

void check_pingpong(const std::string& line, const arguments& launcher = {}) {
    const both_ends ends = run_pair(launcher + words_of(line + " -c -n 1200"));
    for (const outcome& end : {ends.client, ends.server}) {
        EXPECT_TRUE(contains(end.out, "1200 iters in")) << line << end;
        EXPECT_FALSE(contains(end.out, "invalid data")) << line << end;
    }
}

// The figures themselves are not checked: perftest prints zeros when noise spoils its calibration.
verdict has_result(const outcome& end, std::size_t bytes, int iterations) {
    const auto rows = rows_of(end.out, std::to_string(bytes));
    // With several QPs it counts the iterations of all.
    return verdict{rows.size() == 1 && rows[0].size() >= 5 && std::stoi(rows[0][1]) >= iterations}
           << "no result for " << bytes << " bytes in " << end;
}

// Returns both ends' output.
both_ends check_perftest(const std::string& line, std::size_t bytes, int iterations,
                         const arguments& launcher = {}) {
    arguments words = launcher + words_of(line) + arguments{"-F", "-n", std::to_string(iterations)};
    if (line.starts_with("ib_atomic")) {
        bytes = sizeof(std::uint64_t);
    } else {
        words = words + arguments{"-s", std::to_string(bytes)};
    }
    both_ends ends = run_pair(words);
    EXPECT_TRUE(has_result(ends.client, bytes, iterations)) << line;
    return ends;
}

const arguments six_tools{"ib_send_bw",   "ib_send_lat", "ib_write_bw",
                          "ib_write_lat", "ib_read_bw",  "ib_read_lat"};

TEST(device, devinfo_shows_mthca0_with_two_active_infiniband_ports) {
    const outcome result = run({"ibv_devinfo", "-v"});
    ASSERT_TRUE(succeeded(result));
    EXPECT_EQ(result.err, "");
    const auto values = [&](const std::string& key) {
        arguments found;
        for (const arguments& row : rows_of(result.out, key + ":")) {
            found.push_back(row.at(1));
        }
        return found;
    };
    EXPECT_EQ(values("hca_id"), arguments{"mthca0"});
    EXPECT_EQ(values("vendor_part_id"),
              arguments{variant("UHCA_TEST_MODEL") == "tavor" ? "23108" : "25218"});
    EXPECT_EQ(values("state"), arguments(2, "PORT_ACTIVE"));
    EXPECT_EQ(values("link_layer"), arguments(2, "InfiniBand"));
    EXPECT_EQ(values("active_mtu"), arguments(2, "2048"));
}

TEST(device, is_taken_by_the_chosen_provider_though_debians_claims_it_too) {
    server waiting{{"ibv_rc_pingpong"}};
    const pid_t pid = waiting.process().pid();
    const fabric_status fabric = status();
    ASSERT_NE(fabric.process(pid), nullptr);
    EXPECT_EQ(fabric.process(pid)->contexts.at(0).provider, stock() ? "other" : "uhca");
    const std::string maps = file_text("/proc/" + std::to_string(pid) + "/maps");
    EXPECT_EQ(contains(maps, "libuhca-rdmav"), !stock());
    EXPECT_TRUE(!stock() || contains(maps, "libmthca-rdmav"));
}

TEST(pingpong, polling) {
    for (const std::string type : {"rc", "uc", "ud", "srq"}) {
        check_pingpong("ibv_" + type + "_pingpong");
    }
}

TEST(pingpong, with_events) {
    for (const std::string type : {"rc", "uc", "ud", "srq"}) {
        check_pingpong("ibv_" + type + "_pingpong -e");
    }
}

TEST(pingpong, small_and_large_messages_on_the_second_port) {
    check_pingpong("ibv_rc_pingpong -i 2 -s 1");
    check_pingpong("ibv_rc_pingpong -i 2 -s 100000");
}

TEST(pingpong, the_new_posting_calls_work_with_our_provider_only) {
    if (stock()) {
        EXPECT_TRUE(contains(run({"ibv_rc_pingpong", "-N", "-p", reserved_port{}.number()}).err,
                             "Couldn't create QP"));
    } else {
        check_pingpong("ibv_rc_pingpong -N");
        check_pingpong("ibv_rc_pingpong -N -e");
    }
}

TEST(perftest, all_eight_tools) {
    for (const std::string& tool : six_tools + arguments{"ib_atomic_bw", "ib_atomic_lat"}) {
        check_perftest(tool, 65536, 1200);
    }
}

TEST(perftest_sizes, from_2_bytes_to_8_mebibytes) {
    constexpr int iterations = 20;
    for (const std::string& tool : six_tools) {
        const both_ends ends = run_pair({tool, "-F", "-a", "-n", std::to_string(iterations)});
        for (std::size_t bytes = 2; bytes <= 8 << 20; bytes *= 2) {
            EXPECT_TRUE(has_result(ends.client, bytes, iterations)) << tool;
        }
    }
}

// Each option with every tool that accepts it.
void check_option(const std::string& option, const std::string& tools) {
    for (const std::string& tool : words_of(tools)) {
        check_perftest(std::string{"ib_"}.append(tool).append(" ").append(option), 1024, 800);
    }
}

constexpr const char* bandwidth_tools = "send_bw write_bw read_bw atomic_bw";

TEST(perftest_options, unreliable_connection) {
    check_option("-c UC", "send_bw send_lat write_bw write_lat");
}

TEST(perftest_options, unreliable_datagram) {
    check_option("-c UD", "send_bw send_lat");
}

TEST(perftest_options, bidirectional) {
    check_option("-b", bandwidth_tools);
}

TEST(perftest_options, several_qps) {
    check_option("-q 4", bandwidth_tools);
}

TEST(perftest_options, post_lists) {
    check_option("-l 16", bandwidth_tools);
}

TEST(perftest_options, events) {
    check_option("-e", "send_bw send_lat read_bw read_lat atomic_bw atomic_lat");
    // Long enough for surplus events to let one end run a whole receive queue ahead.
    check_perftest("ib_send_lat -e", 8, 6000);
}

TEST(perftest_options, shared_receive_queue) {
    check_option("--use-srq", "send_bw send_lat");
}

void check_qperf(const std::string& tests) {
    server listener{{"qperf"}, "-lp"};
    for (const std::string& name : words_of(tests)) {
        const outcome result = run(listener.client() + arguments{"-t", "1", name});
        EXPECT_TRUE(succeeded(result)) << name << listener.err();
        // Such as "rc_bw:", then "bw = 12 GB/sec". A figure of 0 is not printed.
        const arguments words = words_of(result.out);
        ASSERT_GE(words.size(), 5) << result;
        EXPECT_EQ(words[0], name + ":");
        EXPECT_GT(std::stod(words[3]), 0) << result;
    }
    EXPECT_TRUE(succeeded(run(listener.client() + arguments{"quit"})));
}

TEST(qperf, reliable_connection) {
    check_qperf("rc_bw rc_bi_bw rc_lat rc_rdma_read_bw rc_rdma_read_lat rc_rdma_write_bw "
                "rc_rdma_write_lat rc_rdma_write_poll_lat rc_compare_swap_mr rc_fetch_add_mr "
                "ver_rc_compare_swap ver_rc_fetch_add");
}

TEST(qperf, unreliable_connection) {
    check_qperf("uc_bw uc_bi_bw uc_lat uc_rdma_write_bw uc_rdma_write_lat uc_rdma_write_poll_lat");
}

TEST(qperf, unreliable_datagram) {
    check_qperf("ud_bw ud_bi_bw ud_lat");
}

struct activity {
    long switches = 0;
    bool asleep = true;

    bool operator==(const activity&) const = default;
};

// Over all threads of a process.
activity activity_of(pid_t pid) {
    activity sum;
    for (const auto& thread : fs::directory_iterator{"/proc/" + std::to_string(pid) + "/task"}) {
        const fs::path facts = thread.path() / "status";
        sum.switches += std::stol(field_of(facts, "voluntary_ctxt_switches")) +
                        std::stol(field_of(facts, "nonvoluntary_ctxt_switches"));
        sum.asleep = sum.asleep && field_of(facts, "State").starts_with('S');
    }
    return sum;
}

// The system calls of each end with all its threads, and how often the daemon ran.
std::array<long, 3> kernel_entries(const std::string& tool, std::size_t bytes, int iterations) {
    const pid_t daemon = status().daemon_pid;
    const long before = activity_of(daemon).switches;
    // perftest reads the time of day in a loop, which is a system call on some machines.
    const both_ends ends = check_perftest(tool, bytes, iterations,
                                          words_of("strace -f -c -U name,calls -e !gettimeofday"));
    const auto total = [](const outcome& end) {
        return std::stol(rows_of(end.err, "total").at(0).at(1));
    };
    return {total(ends.client), total(ends.server), activity_of(daemon).switches - before};
}

TEST(tuned_path, more_messages_take_no_more_system_calls) {
    constexpr int few = 100;
    constexpr int many = 50'000;
    for (const std::string& tool : six_tools) {
        const bool bandwidth = tool.ends_with("_bw");
        const std::string line = bandwidth ? tool + " --noPeak" : tool;
        const std::size_t bytes = bandwidth ? 65536 : 8;
        const auto base = kernel_entries(line, bytes, few);
        const auto loaded = kernel_entries(line, bytes, many);
        for (std::size_t party = 0; party < base.size(); ++party) {
            EXPECT_GT(base[party], 0);
            EXPECT_LT(loaded[party] - base[party], many / 100)
                << tool << ", " << std::array{"client", "server", "daemon"}[party];
        }
    }
}

TEST(tuned_path, no_thread_runs_while_a_connection_is_idle) {
    server waiting{words_of("ibv_rc_pingpong -e -n 1000000000")};
    command client{arguments{"stdbuf", "-oL"} + waiting.client()};
    ASSERT_TRUE(wait_until([&] { return contains(client.out(), "remote address"); }));
    const pid_t pid = waiting.process().pid();
    const long connected = activity_of(pid).switches;
    ASSERT_TRUE(wait_until([&] { return activity_of(pid).switches > connected + 100; }));
    client.process().stop();

    const pid_t daemon = status().daemon_pid;
    EXPECT_TRUE(wait_until([&] {
        const std::array before{activity_of(pid), activity_of(daemon)};
        std::this_thread::sleep_for(1200ms); // longer than any period of polling
        return before[0].asleep && before[1].asleep &&
               before == std::array{activity_of(pid), activity_of(daemon)};
    }));
    EXPECT_TRUE(waiting.process().running()) << waiting.err();
}

// Runs each kind of transfer with both ends behind the launcher: once with every way allowed, and
// once with only the kernel's copies, which adoption would otherwise spare.
void check_confined(const arguments& launcher) {
    for (const char* ways : {"env", "env UHCA_WAYS=vm,mem"}) {
        const arguments words = words_of(ways) + launcher;
        check_pingpong("ibv_rc_pingpong -e -s 10000", words);
        for (const char* tool : {"ib_write_lat", "ib_read_bw", "ib_atomic_lat"}) {
            check_perftest(tool, 1 << 20, 20, words);
        }
    }
}

TEST(confined, to_64_kibibytes_of_locked_memory) {
    check_confined(words_of("prlimit --memlock=65536"));
}

TEST(confined, to_pid_namespaces_where_both_ends_are_process_1) {
    check_confined(words_of("unshare --map-current-user --pid --fork --kill-child --mount-proc"));
}

TEST(confined, by_a_filter_that_refuses_process_vm_writev) {
    check_confined({WITHOUT_PROCESS_VM});
}

} // namespace
} // namespace uhca::test
