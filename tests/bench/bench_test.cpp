// uhca bench, as its users run it. No test here judges a speed.

#include "bench/histogram.h"
#include "support/settings.h"
#include "support/text.h"

#include <arpa/inet.h>
#include <csignal>
#include <filesystem>
#include <iterator>
#include <nlohmann/json.hpp>
#include <regex>
#include <sys/socket.h>

namespace uhca::test {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr std::array all_tools{"send_bw", "send_lat", "write_bw",  "write_lat",
                               "read_bw", "read_lat", "atomic_bw", "atomic_lat"};

arguments split(const std::string& line) {
    std::istringstream stream{line};
    return {std::istream_iterator<std::string>{stream}, {}};
}

arguments ours(const std::string& line) {
    return arguments{uhca_binary(), "bench"} + split(line);
}

arguments debians(const std::string& line) {
    return split("/usr/bin/ib_" + line + " -F");
}

arguments sabotaged(const std::string& deed, const std::string& line) {
    const char* preloads = std::getenv("LD_PRELOAD");
    return arguments{"env", "SABOTAGE=" + deed,
                     "LD_PRELOAD=" SABOTEUR ":" +
                         std::string{preloads == nullptr ? "" : preloads}} +
           ours(line);
}

fs::path libraries() {
    return fs::path{uhca_binary()}.parent_path().parent_path() / "lib/uhca";
}

long count_of(const std::string& text, const std::string& pattern) {
    const std::regex wanted{pattern};
    return std::distance(std::sregex_iterator{text.begin(), text.end(), wanted}, {});
}

// The rows of figures that follow the table's heading.
std::vector<std::vector<double>> table_of(const outcome& end) {
    std::vector<std::vector<double>> rows;
    std::istringstream lines{end.out.substr(std::min(end.out.find("#bytes"), end.out.size()))};
    for (std::string line; std::getline(lines, line);) {
        std::istringstream figures{line};
        if (std::vector<double> row{std::istream_iterator<double>{figures}, {}}; !row.empty()) {
            rows.push_back(std::move(row));
        }
    }
    return rows;
}

json report_of(const std::string& line) {
    const outcome result = run(ours(line + " --local --json"), 4 * patience);
    if (result.status != 0) {
        throw std::runtime_error(line + ": " + result.err);
    }
    return json::parse(result.out);
}

// Runs both ends with every payload checked, and expects this many messages of each size.
void expect_verified(const std::string& line, int messages) {
    const json results = report_of(line + " --verify").at("results");
    EXPECT_FALSE(results.empty()) << line;
    for (const json& row : results) {
        EXPECT_EQ(row.at("iterations"), messages) << line;
    }
}

verdict fails_with(const outcome& result, int status, const std::string& words) {
    return verdict{result.status == status && contains(result.err, words) &&
                   std::ranges::count(result.err, '\n') == 1}
           << "wanted one line with '" << words << "': " << result;
}

// A loopback socket on a port of the kernel's choice. Until it listens, a server can bind it too.
class tcp_port {
public:
    tcp_port() {
        constexpr int on = 1;
        setsockopt(socket(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
        socklen_t length = sizeof(_address);
        os::checked(bind(socket(), address(), length) | getsockname(socket(), address(), &length),
                    "cannot reserve a port");
    }

    [[nodiscard]] int socket() const { return _socket.get(); }
    [[nodiscard]] arguments for_server() const { return {"-p", std::to_string(number())}; }
    [[nodiscard]] arguments for_client() const { return for_server() + arguments{"127.0.0.1"}; }

    [[nodiscard]] bool is_open() const {
        std::array<char, 32> row{};
        std::snprintf(row.data(), row.size(), ":%04X 00000000:0000 0A", number());
        return contains(file_text("/proc/net/tcp"), row.data());
    }

    [[nodiscard]] os::unique_fd call() {
        os::unique_fd caller = make_socket();
        os::checked(connect(caller.get(), address(), sizeof(_address)), "connect");
        return caller;
    }

private:
    static os::unique_fd make_socket() {
        return os::unique_fd{::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
    }
    [[nodiscard]] unsigned number() const { return ntohs(_address.sin_port); }
    sockaddr* address() { return reinterpret_cast<sockaddr*>(&_address); }

    os::unique_fd _socket = make_socket();
    sockaddr_in _address{.sin_family = AF_INET, .sin_addr{htonl(INADDR_LOOPBACK)}};
};

// A listening server, on another host than the test's.
struct server {
    explicit server(const arguments& words)
        : program(arguments{uhca_binary(), "run", "--node", "far", "--"} + words +
                  port.for_server()) {
        if (!wait_until([&] { return port.is_open(); })) {
            throw std::runtime_error("the server does not listen: " + program.err());
        }
    }

    tcp_port port;
    command program;
};

struct two_outcomes {
    outcome client;
    outcome server;
};

two_outcomes run_apart(const arguments& server_words, const arguments& client_words) {
    server far{server_words};
    outcome client = run(client_words + far.port.for_client(), 4 * patience);
    return {std::move(client), far.program.finish()};
}

// Two ends that would run for hours, once they are measuring.
struct endless_run {
    explicit endless_run(const std::string& line)
        : far(ours(line + " -n 100000000000")),
          client(ours(line + " -n 100000000000") + far.port.for_client()) {
        EXPECT_TRUE(wait_until([&] {
            return contains(client.out(), "#bytes") && contains(far.program.out(), "#bytes");
        }));
    }

    server far;
    command client;
};

TEST(tools, each_verifies_its_payloads) {
    for (const std::string tool : all_tools) {
        expect_verified(tool + " -n 300", 300);
        if (!tool.starts_with("atomic")) {
            expect_verified(tool + " -n 300 -s 1", 300);
            expect_verified(tool + " -n 50 -s 70001", 50);
        }
    }
}

TEST(tools, each_runs_between_two_hosts) {
    for (const std::string tool : all_tools) {
        const auto [client, far] = run_apart(ours(tool + " -n 200"), ours(tool + " -n 200"));
        EXPECT_TRUE(succeeded(far));
        ASSERT_TRUE(succeeded(client));
        ASSERT_EQ(table_of(client).size(), 1) << client;
        EXPECT_EQ(table_of(client)[0].at(1), 200) << client;
        const bool server_is_idle = tool == "read_lat" || tool == "atomic_lat";
        EXPECT_EQ(table_of(far).size(), server_is_idle ? 0 : 1) << far;
    }
}

TEST(options, all_sizes) {
    for (const std::string tool : {"send_bw", "write_bw -b", "read_bw", "write_lat", "send_lat"}) {
        const json results = report_of(tool + " -a -n 6 --verify").at("results");
        ASSERT_EQ(results.size(), 23) << tool;
        for (std::size_t i = 0; i < results.size(); ++i) {
            EXPECT_EQ(results[i].at("bytes"), 2 << i) << tool;
        }
    }
    EXPECT_EQ(report_of("send_bw -a -c UD -m 512 -n 20").at("results").back().at("bytes"), 512);
}

TEST(options, transports) {
    for (const std::string line :
         {"send_bw -c UC", "send_lat -c UC", "write_bw -c UC", "write_lat -c UC -s 100",
          "send_bw -c UD", "send_lat -c UD -s 2048", "send_bw -c UD -b -s 33"}) {
        expect_verified(line + " -n 300", 300);
    }
}

TEST(options, queues) {
    for (const std::string tool : {"send_bw -s 100", "write_bw -s 100", "read_bw", "atomic_bw"}) {
        for (const std::string options :
             {"-b", "-e", "-b -e", "-l 7", "-l 8 -Q 3 -t 9", "-t 1 -r 1", "-t 10 -Q 7", "--wr-api",
              "--wr-api -l 16 -e"}) {
            expect_verified(std::string{tool}.append(" -n 200 ").append(options), 200);
        }
        expect_verified(tool + " -n 200 -q 5", 1000);
    }
    for (const std::string line :
         {"send_lat -e", "read_lat -e", "atomic_lat -e", "send_lat -r 1", "send_lat -t 16 -Q 8",
          "write_lat -t 16 -Q 8", "send_lat --wr-api -c UD", "write_lat --wr-api", "read_bw -o 1",
          "atomic_bw -A CMP_AND_SWAP", "atomic_lat -A CMP_AND_SWAP --wr-api"}) {
        expect_verified(line + " -n 203", 203);
    }
}

TEST(options, shared_receive_queue) {
    expect_verified("send_lat --use-srq -n 600", 600);
    expect_verified("send_bw --use-srq -s 64 -q 7 -n 600", 4200);
    expect_verified("send_bw --use-srq -s 64 -q 3 -r 3 -n 50", 150);
    expect_verified("send_bw --use-srq -c UD -q 4 -n 600", 2400);
}

TEST(options, more_than_a_thousand_qps) {
    expect_verified("send_bw -q 1200 -s 8 -n 40", 48000);
}

TEST(options, inline_data) {
    for (const std::string tool : {"send_bw", "send_lat", "write_bw", "write_lat"}) {
        expect_verified(tool + " -I 64 -s 64 -n 200", 200);
        expect_verified(tool + " -I 64 -s 33 -n 200 --wr-api", 200);
    }
}

TEST(options, addressing) {
    for (const std::string options : {"-d mthca0 -i 2", "-x 0", "-x 0 -c UD", "-u 18 -F"}) {
        expect_verified("send_bw -n 100 " + options, 100);
    }
    EXPECT_EQ(report_of("write_bw -m 256 -n 10").at("mtu"), 256);
}

TEST(options, memory) {
    for (const std::string tool : {"send_bw", "send_lat", "write_bw", "write_lat", "read_bw"}) {
        expect_verified(tool + " -s 8 -n 200 --threaded --unaligned", 200);
        expect_verified(tool + " -s 20K -n 50 --threaded", 50);
    }
    for (const std::string tool : {"send_bw", "send_lat", "write_lat", "read_bw", "read_lat"}) {
        const json report = report_of(tool + " -s 100001 -n 100 --touch");
        EXPECT_EQ(report.at("results").at(0).at("iterations"), 100) << tool;
    }
}

// Whether the machine has any is not up to the test.
TEST(options, hugepages_work_or_are_named_as_missing) {
    const outcome result = run(ours("write_bw --local --verify --use_hugepages -n 50"));
    EXPECT_TRUE(result.status == 0 || fails_with(result, 1, "cannot get hugepages")) << result;
}

TEST(options, reach_the_verbs) {
    const auto posts = [](const std::string& line, const std::string& pattern) {
        const outcome result = run(sabotaged("log", line + " --local -n 24"));
        EXPECT_TRUE(succeeded(result));
        return count_of(result.err, pattern);
    };
    EXPECT_EQ(posts("send_bw", "type=2 count=1 signalled=1 inline=0 odd=0 srq=0 events=0"), 24);
    EXPECT_EQ(posts("send_bw -s 32 -I 32 -c UC --unaligned -e", "type=3.*inline=1 odd=1.*events=1"),
              24);
    EXPECT_EQ(posts("write_bw -s 33 -I 32 -l 8", "count=8 signalled=1 inline=0"), 3);
    EXPECT_EQ(posts("read_bw -Q 4", "signalled=1"), 6);
    EXPECT_EQ(posts("send_lat -c UD --use-srq", "type=4.*srq=1"), 48);
    EXPECT_EQ(posts("write_bw -b", "post"), 48);
    EXPECT_EQ(posts("write_bw --wr-api", "post"), 0);
}

TEST(options, threaded_and_pinned) {
    const auto status_while_running = [](const std::string& options, const std::string& field) {
        command both{ours("read_bw --local -D 100 " + options)};
        EXPECT_TRUE(wait_until([&] { return contains(both.out(), "#bytes"); })) << both.err();
        return field_of("/proc/" + std::to_string(both.process().pid()) + "/status", field);
    };
    EXPECT_GT(std::stoi(status_while_running("--threaded", "Threads")),
              std::stoi(status_while_running("", "Threads")));
    const std::string cpu = std::to_string(sched_getcpu());
    EXPECT_EQ(status_while_running("--cpus " + cpu + "," + cpu, "Cpus_allowed_list"), cpu);
}

TEST(options, duration) {
    for (const std::string line : {"send_bw -s 64", "send_bw -b -e", "write_bw --verify",
                                   "send_bw -c UD", "send_lat", "write_lat --verify", "read_lat"}) {
        const clock::time_point start = clock::now();
        EXPECT_GT(report_of(line + " -D 1").at("results").at(0).at("iterations"), 0) << line;
        EXPECT_GE(clock::now() - start, std::chrono::seconds{1}) << line;
    }
}

TEST(mempool, carries_verified_payloads) {
    expect_verified("send_bw --mempool --threaded -n 200", 200);
    expect_verified("write_lat --mempool -n 200", 200);
    expect_verified("read_bw --mempool -q 2 -n 100", 200);
}

TEST(mempool, is_all_that_needs_dpdk) {
    const fs::path program = libraries() / "uhca-bench";
    EXPECT_FALSE(contains(run({"ldd", program}).out, "librte"));
    EXPECT_TRUE(contains(run({"ldd", program}).out, "libibverbs"));
    EXPECT_FALSE(contains(run({"ldd", uhca_binary()}).out, "libibverbs"));
}

TEST(output, bandwidth_columns_agree_in_both_units) {
    for (const auto& [option, unit, heading] :
         {std::tuple{"", 1048576.0, "BW average[MB/sec]"},
          std::tuple{"--report_gbits", 125e6, "BW average[Gb/sec]"}}) {
        const outcome result = run(ours(std::string{"write_bw --local -s 1M -n 20 "} + option));
        EXPECT_TRUE(contains(result.out, heading)) << result;
        const std::vector<double> row = table_of(result).at(0);
        ASSERT_EQ(row.size(), 5);
        EXPECT_EQ(row[0], 1 << 20);
        EXPECT_GE(row[2], row[3]);
        EXPECT_NEAR(row[3], row[4] * 1e6 * row[0] / unit, 0.01 + row[0] / unit);
    }
}

TEST(output, latency_table_has_perftests_columns_and_one_more) {
    const outcome result = run(ours("send_lat --local -n 100"));
    EXPECT_TRUE(
        contains(result.out, " #bytes #iterations    t_min[usec]    t_max[usec]  t_typical"));
    EXPECT_TRUE(contains(result.out, "99.99% percentile[usec]"));
    EXPECT_EQ(table_of(result).at(0).size(), 10) << result;
}

TEST(output, json_figures_are_consistent) {
    const json report = report_of("read_lat -n 2000 -s 64");
    EXPECT_EQ(report.at("tool"), "read_lat");
    EXPECT_EQ(report.at("device"), "mthca0");
    double previous = 1e-9;
    for (const char* name : {"min_us", "median_us", "p99_us", "p99_9_us", "p99_99_us", "max_us"}) {
        const double figure = report.at("results").at(0).at(name);
        EXPECT_GE(figure, previous) << name;
        previous = figure;
    }

    // The time that the figures imply cannot exceed the time that the command took.
    const clock::time_point start = clock::now();
    const json row = report_of("send_bw -s 1M -n 500").at("results").at(0);
    const double rate = row.at("messages_per_second");
    EXPECT_LT(500 / rate, std::chrono::duration<double>{clock::now() - start}.count());
    EXPECT_DOUBLE_EQ(row.at("bytes_per_second").get<double>(), rate * (1 << 20));
}

TEST(output, progress_goes_to_standard_error) {
    const outcome result = run(ours("read_bw --local --json -D 2 --progress 1"));
    EXPECT_EQ(count_of(result.err, R"(read_bw: \d+% done, \d+ messages of 65536 bytes)"), 1)
        << result;
    EXPECT_TRUE(json::accept(result.out));
}

TEST(output, histogram_gives_known_statistics) {
    for (const std::uint64_t step : {1ULL, 1000ULL, 1ULL << 40}) {
        bench::histogram times;
        for (std::uint64_t i = 1000; i > 0; --i) {
            times.add(i * step);
        }
        const auto unit = static_cast<double>(step);
        EXPECT_EQ(times.least(), unit);
        EXPECT_EQ(times.most(), 1000 * unit);
        EXPECT_DOUBLE_EQ(times.mean(), 500.5 * unit);
        EXPECT_NEAR(times.deviation(), 288.675 * unit, 0.3 * unit);
        EXPECT_NEAR(times.quantile(0.5), 500 * unit, 0.4 * unit);
        EXPECT_NEAR(times.quantile(0.99), 990 * unit, 0.6 * unit);
        EXPECT_NEAR(times.quantile(0.9999), 1000 * unit, 0.6 * unit);
    }
}

TEST(failures, verify_finds_a_spoilt_message) {
    for (const std::string tool : all_tools) {
        const std::string line = tool + " --local -n 50" + (tool[0] == 'a' ? "" : " -s 999");
        EXPECT_TRUE(succeeded(run(sabotaged("spoil", line))));
        EXPECT_TRUE(
            fails_with(run(sabotaged("spoil", line + " --verify")), 1, "verification failed"))
            << tool;
    }
}

TEST(failures, a_lost_datagram_is_counted_or_fatal) {
    const outcome counted = run(sabotaged("lose", "send_bw --local -c UD -n 50 --json"));
    ASSERT_TRUE(fails_with(counted, 0, "were lost"));
    const json row = json::parse(counted.out).at("results").at(0);
    EXPECT_EQ(row.at("lost"), 1);
    EXPECT_EQ(row.at("iterations"), 49);

    EXPECT_TRUE(fails_with(run(sabotaged("lose", "send_bw --local -c UD -n 50 --verify")), 1,
                           "verification failed"));
    EXPECT_TRUE(fails_with(run(sabotaged("lose", "send_bw --local -c UD -n 50 -a")), 1, "lost"));
    EXPECT_TRUE(
        fails_with(run(sabotaged("lose", "send_lat --local -c UD --patience 1")), 1, " 1 s"));
}

TEST(failures, bad_usage) {
    for (const auto& [line, words] : std::initializer_list<std::pair<const char*, const char*>>{
             {"", "name a tool"},
             {"send", "no tool 'send'"},
             {"send_bw --local --wat", "--wat"},
             {"send_bw --local -s 0", "--size"},
             {"send_bw --local -s -1", "--size"},
             {"send_bw --local -s 3G", "--size"},
             {"send_bw --local -s many", "--size"},
             {"send_bw --local -n 4", "--iters"},
             {"send_bw --local -m 1000", "--mtu"},
             {"send_bw --local -c XRC", "--connection"},
             {"send_bw --local -p 65536", "--port"},
             {"send_bw --local -a -D 1", "excludes"},
             {"send_bw --local 127.0.0.1", "excludes"},
             {"send_bw --local --mempool --unaligned", "excludes"},
             {"send_bw --local -t 4 -l 5", "-l"},
             {"send_bw --local -t 4 -Q 5", "-Q"},
             {"send_bw --local --use-srq -q 4 -r 3", "-r"},
             {"send_lat --local -b", "-b"},
             {"send_lat --local -q 2", "-q"},
             {"write_bw --local -c UD", "UD carries only sends"},
             {"write_bw --local --use-srq", "--use-srq"},
             {"write_bw --local --touch", "--touch"},
             {"write_lat --local -e", "-e"},
             {"read_bw --local -c UC", "UC carries only"},
             {"read_bw --local -I 8", "-I"},
             {"atomic_bw --local -s 16", "8 aligned bytes"}}) {
        EXPECT_TRUE(fails_with(run(ours(line)), 2, words)) << line;
    }
}

TEST(failures, what_the_device_cannot_do) {
    for (const auto& [line, words] : std::initializer_list<std::pair<const char*, const char*>>{
             {"send_bw -d mlx5_9", "no device 'mlx5_9'"},
             {"send_bw -i 3", "(-i)"},
             {"send_bw -x 200", "no GID 200"},
             {"send_bw -m 4096", "at most 2048 bytes of MTU"},
             {"send_bw -c UD -s 2049", "does not fit the MTU of 2048"},
             {"send_bw -I 5000", "(-I)"},
             {"send_bw -t 1000000", "-t"},
             {"send_bw -r 1000000", "-r"},
             {"send_bw -s 1G -q 10000", "memory"},
             {"send_bw --cpus 1000,1001", "CPU 1000"},
             {"read_bw -o 255", "(-o)"}}) {
        EXPECT_TRUE(fails_with(run(ours(line) + arguments{"--local"}), 1, words)) << line;
    }
}

TEST(failures, busy_port_and_absent_server) {
    const tcp_port port;
    EXPECT_TRUE(fails_with(run(ours("send_bw") + port.for_client()), 1, "cannot reach a server"));
    ASSERT_EQ(listen(port.socket(), 1), 0);
    EXPECT_TRUE(fails_with(run(ours("send_bw") + port.for_server()), 1, "already in use"));
    EXPECT_TRUE(
        fails_with(run(ours("send_bw --patience 1") + port.for_client()), 1, "has not answered"));
}

TEST(failures, a_stranger_at_the_port) {
    server far{ours("send_bw")};
    const os::unique_fd caller = far.port.call();
    const std::string_view request = "GET / HTTP/1.1\r\n\r\n";
    ASSERT_EQ(write(caller.get(), request.data(), request.size()), request.size());
    EXPECT_TRUE(fails_with(far.program.finish(), 1, "must be perftest or uhca bench"));
}

TEST(failures, ends_that_differ) {
    for (const std::string line :
         {"write_bw", "send_bw -s 8", "send_bw -n 7", "send_bw -c UC", "send_bw -q 2", "send_bw -b",
          "send_bw -x 0", "send_bw --verify"}) {
        const auto [client, far] = run_apart(ours("send_bw"), ours(line));
        EXPECT_TRUE(fails_with(client, 1, "the ends differ")) << line;
        EXPECT_TRUE(fails_with(far, 1, "the ends differ")) << line;
    }
}

TEST(failures, a_vanished_peer) {
    for (const std::string tool :
         {"send_bw", "send_bw -c UD", "send_lat -e", "write_lat", "write_bw -c UC", "read_lat"}) {
        for (const bool server_dies : {true, false}) {
            endless_run both{tool + " --progress 0"};
            EXPECT_FALSE(both.far.port.is_open());
            (server_dies ? both.far.program : both.client).process().kill();
            EXPECT_TRUE(fails_with((server_dies ? both.client : both.far.program).finish(), 1,
                                   "the peer went away"))
                << tool;
        }
    }
}

TEST(failures, a_stopped_peer) {
    endless_run both{"write_lat --patience 2 --progress 0"};
    both.far.program.process().stop();
    EXPECT_TRUE(fails_with(both.client.finish(), 1, "for 2 s"));
}

TEST(failures, a_killed_local_server) {
    command both{ours("send_lat --local -D 100 --progress 0")};
    ASSERT_TRUE(wait_until([&] { return contains(both.out(), "#bytes"); }));
    const std::string pid = std::to_string(both.process().pid());
    kill(std::stoi(file_text("/proc/" + pid + "/task/" + pid + "/children")), SIGKILL);
    EXPECT_TRUE(fails_with(both.finish(), 1, "the server was ended by a signal"));
}

TEST(no_fabric, local_starts_a_private_one) {
    expect_verified("send_lat -n 50", 50);
    EXPECT_TRUE(fails_with(run(ours("send_bw --local -m 4096")), 1, "MTU"));
}

TEST(no_fabric, perftests_names_choose_the_tool) {
    for (const std::string tool : all_tools) {
        const outcome result =
            run({libraries() / "perftest" / ("ib_" + tool), "--local", "--json", "-n", "10"});
        ASSERT_TRUE(succeeded(result));
        EXPECT_EQ(json::parse(result.out).at("tool"), tool);
    }
}

TEST(no_fabric, otherwise_only_the_machines_devices_count) {
    const tcp_port port;
    EXPECT_TRUE(fails_with(run(ours("send_bw -d absent0") + port.for_client()), 1, "there is no"));
}

TEST(no_fabric, help) {
    EXPECT_TRUE(contains(run_uhca({"--help"}), "bench"));
    EXPECT_TRUE(contains(run_uhca({"bench", "--help"}), "atomic_lat"));
    EXPECT_TRUE(contains(run_uhca({"bench", "send_bw", "--help"}), "--use-srq"));
}

// Both ways round. Every end that prints rows must agree on their sizes.
void expect_interop(const std::string& line, std::size_t rows = 1) {
    for (const auto& [client, far] :
         {run_apart(ours(line), debians(line)), run_apart(debians(line), ours(line))}) {
        EXPECT_TRUE(succeeded(far)) << line;
        EXPECT_TRUE(succeeded(client)) << line;
        ASSERT_EQ(table_of(client).size(), rows) << line << client;
        if (!table_of(far).empty()) {
            EXPECT_EQ(table_of(far).back().at(0), table_of(client).back().at(0)) << client << far;
        }
    }
}

TEST(interop, all_tools) {
    for (const std::string tool : all_tools) {
        expect_interop(tool + " -n 100");
    }
}

TEST(interop, options) {
    for (const std::string line :
         {"send_bw -b -q 3 -s 64", "write_bw -b -s 8", "read_bw -q 2 -x 0 -s 100 -m 1024",
          "send_bw -c UD -l 10", "send_lat -c UC -e", "send_bw --use-srq -q 2"}) {
        expect_interop(line + " -n 40");
    }
    expect_interop("send_bw -a -c UD -m 256 -n 10", 8);
    expect_interop("send_bw -D 1");
    if (long_run()) {
        for (const std::string line : {"write_bw -b", "read_bw", "write_lat", "send_lat"}) {
            expect_interop(line + " -a -n 10", 23);
        }
        for (const std::string line : {"send_bw -b", "write_bw", "write_lat", "send_lat"}) {
            expect_interop(line + " -D 2");
        }
    }
}

TEST(interop, the_idle_end_prints_the_clients_figures) {
    const std::string line = "write_bw -s 1M -n 50";
    for (const auto& [client, far] :
         {run_apart(ours(line), debians(line)), run_apart(debians(line), ours(line))}) {
        const std::vector<double> measured = table_of(client).at(0);
        const std::vector<double> relayed = table_of(far).at(0);
        ASSERT_EQ(relayed.size(), measured.size());
        for (std::size_t column = 0; column < measured.size(); ++column) {
            EXPECT_NEAR(relayed[column], measured[column], 0.02) << client << far;
        }
    }
}

TEST(interop, verify_needs_both_ends) {
    EXPECT_TRUE(fails_with(run_apart(debians("send_bw"), ours("send_bw --verify")).client, 1,
                           "the peer is perftest"));
}

} // namespace
} // namespace uhca::test
