// Debian's middleware, unmodified, as docs/recipes.md runs it. Each test also checks that the data
// crossed the device. ctest starts it in scripts/isolated.sh, where every port is free.

#include "support/connections.h"
#include "support/counters.h"
#include "support/network.h"
#include "support/scratch_folder.h"
#include "support/settings.h"

#include <fmt/core.h>
#include <iterator>
#include <regex>

namespace uhca::test {
namespace {

constexpr auto run_limit = 4 * patience;

arguments words_in(const std::string& line) {
    std::istringstream stream{line};
    return {std::istream_iterator<std::string>{stream}, {}};
}

// The second host of the namespace, and so 127.0.0.2.
arguments on_server(const arguments& words) {
    return arguments{uhca_binary(), "run", "--node", "server", "--"} + words;
}

// A program in the background that sets its connections up over TCP.
class tcp_server : public command {
public:
    tcp_server(const arguments& words, unsigned port) : command(words) {
        const auto listens = [row = fmt::format(":{:04X} 00000000:0000 0A", port)] {
            return contains(file_text("/proc/net/tcp"), row);
        };
        if (!wait_until([&] { return listens() || !process().running(); }) || !listens()) {
            throw std::runtime_error("the server does not listen; it wrote:\n" + out() + err());
        }
    }
};

class middleware : public testing::Test {
protected:
    // Since the test began: what the test's host sent, and what `receiver` received.
    [[nodiscard]] verdict carried(std::uint64_t payload, bool to_server = true) const {
        const std::uint64_t sent = (traffic_of() - _own_before).sent_bytes;
        const std::uint64_t received =
            (to_server ? traffic_of(_server) - _server_before : traffic_of() - _own_before)
                .received_bytes;
        return verdict{sent >= payload && received >= payload}
               << sent << " bytes left and " << received << " arrived, for a payload of "
               << payload;
    }
    [[nodiscard]] verdict looped_back(std::uint64_t payload) const {
        return carried(payload, false);
    }

    // Returns the client's output.
    static std::string converse(command& server, const arguments& client) {
        const outcome result = run(client, run_limit);
        EXPECT_TRUE(succeeded(result)) << "the server wrote:\n" << server.out() << server.err();
        if (result.status == 0) {
            EXPECT_TRUE(succeeded(server.finish(run_limit)));
        }
        return result.out + result.err;
    }

    [[nodiscard]] const std::filesystem::path& folder() const { return _folder.path(); }

private:
    scratch_folder _folder;
    std::string _server = add_host("server");
    port_traffic _own_before = traffic_of();
    port_traffic _server_before = traffic_of(_server);
};

// UCX

struct ucx_case {
    const char* variables;
    const char* options;
    std::uint64_t size;
    std::uint64_t iterations;
};

class ucx : public middleware, public testing::WithParamInterface<ucx_case> {};

TEST_P(ucx, perftest) {
    const auto [variables, options, size, iterations] = GetParam();
    const arguments words = words_in(fmt::format("env {} ucx_perftest {} -s {} -n {} -w 2 -f",
                                                 variables, options, size, iterations));
    tcp_server server{on_server(words), 13337};
    const std::string output = converse(server, words + arguments{"127.0.0.2"});
    EXPECT_FALSE(contains(output, "UCX  WARN") || contains(output, "UCX  ERROR")) << output;
    EXPECT_TRUE(carried(size * iterations));
}

constexpr const char* ucx_rc = "UCX_TLS=rc_verbs,ud_verbs";
constexpr const char* ucx_ud = "UCX_TLS=ud_verbs";

INSTANTIATE_TEST_SUITE_P(
    ucx, ucx,
    testing::Values(ucx_case{ucx_rc, "-t tag_lat", 512, 50},
                    ucx_case{ucx_rc, "-t tag_bw", 1 << 20, 200},
                    ucx_case{ucx_ud, "-t tag_bw", 100'000, 20},
                    ucx_case{"", "-x rc_verbs -d mthca0:1 -t put_bw -D zcopy", 65536, 50},
                    ucx_case{"", "-x ud_verbs -d mthca0:1 -t am_bw -D bcopy", 1024, 100},
                    ucx_case{ucx_rc, "-t ucp_put_bw", 1 << 20, 20}));

// Open MPI

class mpi : public middleware, public testing::WithParamInterface<const char*> {
protected:
    [[nodiscard]] outcome four_ranks(const std::string& program) const {
        return run(arguments{"env", "-C", folder(), "HOME=" + folder().string()} +
                       words_in("mpirun -n 4 --oversubscribe --mca mpi_warn_on_fork 0") +
                       words_in(GetParam()) + arguments{program},
                   run_limit);
    }
};

TEST_P(mpi, ranks_exchange_checked_messages) {
    const outcome result = four_ranks(MPI_EXCHANGE);
    ASSERT_TRUE(succeeded(result));
    std::smatch total;
    ASSERT_TRUE(std::regex_match(result.out, total, std::regex{"4 ranks checked (\\d+) bytes\n"}))
        << result;
    EXPECT_TRUE(looped_back(std::stoull(total[1])));
}

TEST_P(mpi, hpcc_passes_its_checks) {
    // Debian's example, with a matrix of 160 rather than 1,000 rows.
    std::ofstream{folder() / "hpccinf.txt"} << std::regex_replace(
        file_text("/usr/share/doc/hpcc/examples/_hpccinf.txt"), std::regex{"1000 +Ns"}, "160 Ns");
    ASSERT_TRUE(succeeded(four_ranks("hpcc")));
    const std::string report = file_text(folder() / "hpccoutf.txt");
    for (const char* line : {"\nSuccess=1\n", "\nHPL_N=160\n", "\nMPIRandomAccess_Errors=0\n",
                             "1 tests completed and passed residual checks"}) {
        EXPECT_TRUE(contains(report, line)) << line << " is missing from\n" << report;
    }
    EXPECT_FALSE(contains(report, "FAILED")) << report;
    // Its bandwidth test sends messages of this size between each of six pairs, both ways.
    EXPECT_TRUE(looped_back(12 * 2'000'000));
}

INSTANTIATE_TEST_SUITE_P(
    mpi, mpi,
    testing::Values("--mca pml ucx --mca osc ucx --mca btl self --mca opal_common_ucx_devices any "
                    "-x UCX_TLS=rc_verbs,ud_verbs,self",
                    "--mca pml ob1 --mca btl openib,self --mca btl_openib_allow_ib 1 "
                    "--mca btl_openib_if_include mthca0:1"),
    [](const auto& given) { return given.index == 0 ? "ucx" : "openib"; });

// libfabric, which ignores loopback: both ends run on the host that has the interface.

class libfabric : public middleware, public testing::WithParamInterface<const char*> {};

TEST_P(libfabric, pingpong) {
    const std::uint64_t size = GetParam() == std::string_view{"dgram"} ? 1024 : 200'000;
    const arguments words = words_in(fmt::format(
        "env FI_UNIVERSE_SIZE=64 fi_pingpong -p verbs -e {} -c -I 5 -S {}", GetParam(), size));
    tcp_server server{words, 47592};
    converse(server, words + arguments{"127.0.0.1"});
    EXPECT_TRUE(looped_back(2 * 5 * size));
}

INSTANTIATE_TEST_SUITE_P(libfabric, libfabric, testing::Values("msg", "rdm", "dgram"),
                         [](const auto& given) { return given.param; });

// The namespace is newer than `uhca run`, as in a container that was given `uhca env`.
TEST_F(libfabric, finds_the_addresses_of_a_namespace_entered_later) {
    const network_namespace network;
    network.add_interface("late0", "10.5.0.1/24");
    const outcome result =
        run(network.inside(words_in("fi_info -p verbs -t FI_EP_MSG -s 10.5.0.1 -v")));
    EXPECT_TRUE(contains(result.out, "10.5.0.1")) << result;
}

// fio

class fio : public middleware, public testing::WithParamInterface<const char*> {};

TEST_P(fio, rdma_engine) {
    const arguments job =
        words_in("fio --name=job --ioengine=rdma --port=8998 --bs=64k --size=4m --iodepth=4");
    cm_server server{on_server(job + arguments{"--rw=read", "--iodepth=128"})};
    const std::string output =
        converse(server, job + arguments{"--rw=write", "--hostname=127.0.0.2",
                                         std::string{"--verb="} + GetParam()});
    EXPECT_TRUE(contains(output, "err= 0") && contains(output, "io=4096KiB")) << output;
    EXPECT_TRUE(carried(4 << 20));
}

INSTANTIATE_TEST_SUITE_P(fio, fio, testing::Values("write", "send"),
                         [](const auto& given) { return given.param; });

// DAPL

class dapl : public middleware {
protected:
    // Whatever the provider, its ends first meet over TCP.
    static constexpr unsigned port = 15828;

    static arguments dtest(const std::string& provider) {
        return words_in("dtest -b 65536 -B 10 -P " + provider);
    }
};

TEST_F(dapl, connects_by_sockets) {
    const arguments words = dtest("ofa-v2-mthca0-1");
    tcp_server server{on_server(words + arguments{"-s"}), port};
    EXPECT_TRUE(contains(converse(server, words + arguments{"-h", "127.0.0.2"}), "PASSED"));
    EXPECT_TRUE(carried(10 * 65536));
}

TEST_F(dapl, connects_by_rdma_cm) {
    std::ofstream{folder() / "dat.conf"}
        << "uhca u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 \"net0 0\" \"\"\n";
    const arguments words =
        arguments{"env", "DAT_OVERRIDE=" + (folder() / "dat.conf").string()} + dtest("uhca");
    tcp_server server{words + arguments{"-s"}, port};
    EXPECT_TRUE(contains(converse(server, words + arguments{"-h", "10.77.0.1"}), "PASSED"));
    EXPECT_TRUE(looped_back(2 * 10 * 65536));
}

// rsockets

class rsockets : public middleware {
protected:
    // `uhca run` puts its own preload behind this one.
    static arguments preloaded(const std::string& host, const std::string& line) {
        return arguments{"env",         std::string{"LD_PRELOAD="} + RSPRELOAD,
                         uhca_binary(), "run",
                         "--node",      host,
                         "--"} +
               words_in(line);
    }
};

TEST_F(rsockets, carry_a_plain_tcp_program) {
    const std::string netpipe = "NPtcp -i -p 0 -l 100000 -u 100000 -n 10 -o /dev/null";
    cm_server server{preloaded("server", netpipe)};
    const std::string output = converse(server, preloaded("node0", netpipe + " -h 127.0.0.2"));
    EXPECT_TRUE(contains(output, "Integrity check passed")) << output;
    EXPECT_TRUE(carried(10 * 100'000));
}

} // namespace
} // namespace uhca::test
