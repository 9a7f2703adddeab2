// `uhca ipoib` under Debian's ping and iperf3, with a network namespace for each host.

#include "support/network.h"
#include "support/opensm.h"
#include "support/own_fabric.h"

#include <csignal>

namespace uhca::test {
namespace {

// Host number N has the addresses 10.9.0.N and fd09::N.
class station {
public:
    station(const own_fabric& fabric, int number, arguments options = {})
        : _fabric(fabric), _number(std::to_string(number)), _options(std::move(options)) {
        start();
    }

    void start() {
        _link = std::make_unique<command>(space.inside(_fabric.uhca(
            arguments{"ipoib", "--node", host(), v4() + "/24", v6() + "/64"} + _options)));
    }

    [[nodiscard]] std::string host() const { return "node" + _number; }
    [[nodiscard]] std::string v4() const { return "10.9.0." + _number; }
    [[nodiscard]] std::string v6() const { return "fd09::" + _number; }
    [[nodiscard]] command& link() const { return *_link; }

    // Waits until its latest line has these words.
    [[nodiscard]] verdict says(const std::string& words) const {
        const bool has_said = wait_until([&] {
            const std::string all = "\n\n" + _link->out();
            return contains(all.substr(all.rfind('\n', all.size() - 2)), words);
        });
        return verdict{has_said} << _link->out() << _link->err();
    }
    // The kernel takes a moment to notice the carrier.
    [[nodiscard]] verdict comes_up() const {
        const verdict said = says("ib0 is up");
        return said ? verdict{wait_until([&] { return contains(interface(), "state UP"); })} : said;
    }

    [[nodiscard]] outcome execute(const arguments& words) const { return run(space.inside(words)); }
    [[nodiscard]] std::string interface() const {
        return execute({"/bin/ip", "address", "show", "ib0"}).out;
    }
    // Asks until it has an answer.
    [[nodiscard]] outcome ping(const arguments& words) const {
        return execute(arguments{"ping", "-n", "-c", "1", "-i", "0.2", "-w", "20"} + words);
    }
    [[nodiscard]] verdict reaches(const std::string& address) const {
        outcome last;
        return verdict{wait_until([&] { return (last = ping({address})).status == 0; })} << last;
    }

    network_namespace space;

private:
    const own_fabric& _fabric;
    std::string _number;
    arguments _options;
    std::unique_ptr<command> _link;
};

// The kernel leaves checksums to the link, and iperf3 does not look at what arrives.
void expect_transfers(const station& from, const station& to, const std::string& address) {
    command server{to.space.inside({"iperf3", "--server", "--one-off", "--forceflush"})};
    ASSERT_TRUE(wait_until([&] { return contains(server.out(), "listening"); }));
    EXPECT_TRUE(succeeded(from.execute({"iperf3", "--client", address, "--bytes", "32M"})));
    EXPECT_TRUE(contains(server.finish().out, "receiver"));

    command echo{to.space.inside({"python3", UHCA_EXCHANGE, "serve", "::"})};
    ASSERT_TRUE(wait_until([&] { return !echo.out().empty(); })) << echo.err();
    EXPECT_TRUE(succeeded(from.execute({"python3", UHCA_EXCHANGE, "compare", address})));
    EXPECT_TRUE(contains(to.execute({"/bin/nstat", "-asz", "TcpInCsumErrors"}).out,
                         "Errors                 0 "));
}

class ipoib : public testing::Test {
protected:
    void SetUp() override { ASSERT_TRUE(one.comes_up() && two.comes_up()) << one.link().err(); }

    own_fabric fabric;
    station one{fabric, 1};
    station two{fabric, 2};
};

TEST_F(ipoib, carries_pings_of_every_size) {
    EXPECT_TRUE(contains(one.interface(), "mtu 2044 ")) << one.interface();
    EXPECT_TRUE(fabric.logs("node1: ib0 is up on port 1, with MTU 2044 and hardware address 00:"));
    EXPECT_TRUE(succeeded(one.ping({"-M", "do", "-s", "2016", two.v4()})));
    EXPECT_TRUE(succeeded(two.ping({"-M", "do", "-s", "1996", one.v6()})));
    EXPECT_TRUE(succeeded(one.ping({"-s", "65000", two.v4()})));

    const std::string listing = two.interface();
    const std::string link_local = listing.substr(listing.find("fe80::"));
    EXPECT_TRUE(succeeded(one.ping({link_local.substr(0, link_local.find('/')) + "%ib0"})));

    one.space.ip({"link", "set", "ib0", "mtu", "9000"});
    EXPECT_TRUE(wait_until([&] { return contains(one.interface(), "mtu 2044 "); }));
}

TEST_F(ipoib, carries_tcp_and_udp) {
    expect_transfers(one, two, two.v4());
    expect_transfers(two, one, one.v6());
}

TEST_F(ipoib, carries_broadcasts_and_the_groups_that_programs_join) {
    for (const std::string address : {"10.9.0.255", "255.255.255.255", "239.1.2.3", "ff05::1234"}) {
        const command listener{two.space.inside({"python3", UHCA_EXCHANGE, "serve", address})};
        ASSERT_TRUE(wait_until([&] { return !listener.out().empty(); })) << listener.err();
        EXPECT_TRUE(succeeded(one.execute({"python3", UHCA_EXCHANGE, "call", address}))) << address;
    }
    const auto is_member = [&](const std::string& group) {
        const std::string port = run(fabric.on(two.host(), {"/usr/sbin/ibaddr", "-g"})).out;
        const arguments query{"/usr/sbin/saquery",
                              "MCMR",
                              "--mgid",
                              group,
                              "--gid",
                              port.substr(4, port.find_first_of(" \n", 4) - 4)};
        return contains(run(fabric.on(two.host(), query)).out, group);
    };
    EXPECT_TRUE(is_member("ff12:601b:ffff::1:ff00:2"));
    EXPECT_TRUE(wait_until([&] { return !is_member("ff12:401b:ffff::f01:203"); }));
}

TEST_F(ipoib, sends_to_the_gateway_and_reports_a_silent_neighbour) {
    for (const auto& [address, gateway] :
         {std::pair{"10.8.0.1", two.v4()}, {"fd08::1", two.v6()}}) {
        two.space.ip({"address", "add", address, "dev", "lo"});
        one.space.ip({"route", "add", address, "via", gateway});
        EXPECT_TRUE(succeeded(one.ping({address})));
    }
    command v6{one.space.inside({"ping", "-n", "-c", "1", "-w", "20", "fd09::99"})};
    EXPECT_TRUE(contains(one.ping({"10.9.0.99"}).out, "Destination Host Unreachable"));
    EXPECT_TRUE(contains(v6.finish().out, "Address unreachable"));
}

TEST_F(ipoib, follows_its_link_and_a_restarted_neighbour) {
    ASSERT_TRUE(one.reaches(two.v4()) && one.reaches(two.v6()));
    ASSERT_TRUE(succeeded(run(fabric.uhca({"link", "down", "node2:1"}))));
    EXPECT_TRUE(fabric.logs("node2: ib0 is down: port 1 is not active"));
    EXPECT_TRUE(wait_until([&] { return contains(two.interface(), "NO-CARRIER"); }));
    ASSERT_TRUE(succeeded(run(fabric.uhca({"link", "up", "node2:1"}))));
    EXPECT_TRUE(two.comes_up());
    EXPECT_TRUE(one.reaches(two.v4()));

    two.link().process().kill();
    EXPECT_TRUE(wait_until([&] { return two.interface().empty(); }));
    two.start(); // with another QP
    EXPECT_TRUE(two.comes_up());
    EXPECT_TRUE(succeeded(one.ping({two.v4()})));
    EXPECT_TRUE(succeeded(one.ping({two.v6()})));

    one.link().process().signal(SIGTERM);
    EXPECT_TRUE(succeeded(one.link().finish()));
    ASSERT_TRUE(succeeded(run(fabric.uhca({"down"}))));
    EXPECT_TRUE(succeeded(two.link().finish()));
}

TEST_F(ipoib, feeds_address_translation_with_its_own_port) {
    const station three{fabric, 3, {"--port", "2"}};
    ASSERT_TRUE(three.comes_up());
    EXPECT_TRUE(succeeded(one.ping({three.v4()})));
    EXPECT_TRUE(contains(one.execute(fabric.uhca({"addr", "--node", "node1", three.v4()})).out,
                         " node3:2"));
}

TEST_F(ipoib, creates_the_broadcast_group_that_a_new_manager_lacks) {
    ASSERT_TRUE(one.reaches(two.v4()));
    opensm manager{{.partitions = "Default=0x7fff : ALL=full;\n", .launcher = fabric.launcher()}};
    ASSERT_TRUE(manager.brings_subnet_up());
    const station three{fabric, 3};
    ASSERT_TRUE(three.comes_up());
    EXPECT_TRUE(three.reaches(one.v4()));
    EXPECT_TRUE(three.reaches(two.v6()));
    EXPECT_TRUE(one.reaches(two.v4()));
}

TEST(ipoib_cable, joins_hosts_of_two_fabrics) {
    const scratch_folder folder;
    const std::string key = folder.path() / "key";
    run_uhca({"cable", "key", key});
    const own_fabric here;
    const own_fabric there;
    // They are up already, so that one has to follow a new manager to a new LID.
    const station one{here, 1};
    const station two{there, 2};
    ASSERT_TRUE(one.comes_up() && two.comes_up());
    const std::string address =
        run(here.uhca({"cable", "listen", "127.0.0.1:0", "--key", key})).out;
    ASSERT_TRUE(succeeded(run(
        there.uhca({"cable", "connect", address.substr(0, address.find('\n')), "--key", key}))));
    ASSERT_TRUE(one.reaches(two.v4()));
    EXPECT_TRUE(two.reaches(one.v6()));
    expect_transfers(one, two, two.v4());
}

TEST(ipoib_partitions, give_the_mtu_or_a_refusal) {
    const own_fabric fabric{{"--sm", "none"}};
    const station one{fabric, 1, {"--pkey", "1"}};
    const station two{fabric, 2, {"--pkey", "0x8001"}};
    const station too_small{fabric, 3, {"--pkey", "2"}};
    const station outside{fabric, 4, {"--pkey", "3"}};
    for (const station* each : {&one, &two, &too_small, &outside}) {
        ASSERT_TRUE(each->says("ib0 is down: port 1 is not active"));
    }
    const opensm manager{{.partitions = "Default=0x7fff : ALL=full;\n"
                                        "small=0x1, ipoib, mtu=3 : ALL=full;\n"
                                        "large=0x2, ipoib, mtu=5 : ALL=full;\n",
                          .launcher = fabric.launcher()}};
    ASSERT_TRUE(one.comes_up() && two.comes_up());
    EXPECT_TRUE(contains(one.interface(), "mtu 1020 "));
    EXPECT_TRUE(one.reaches(two.v4()));
    EXPECT_TRUE(outside.says("port 1 is not in partition 0x8003"));
    EXPECT_TRUE(fabric.logs("node3: ib0 is down: the SA has refused"));
    EXPECT_TRUE(fabric.logs("4096"));
}

TEST(ipoib_command, says_what_it_lacks) {
    const own_fabric fabric;
    const network_namespace space;
    const auto complaint = [&](const arguments& words) {
        return run(space.inside(fabric.uhca(arguments{"ipoib"} + words))).err;
    };
    EXPECT_TRUE(contains(complaint({"10.0.0.1"}), "prefix length"));
    EXPECT_TRUE(contains(complaint({"10.0.0.1/33"}), "prefix length"));
    EXPECT_TRUE(contains(complaint({"--port", "3"}), "1 or 2"));
    EXPECT_TRUE(contains(complaint({"--pkey", "0x8000"}), "a P_Key is"));
    EXPECT_TRUE(contains(complaint({"--name", "lo"}), "there is an interface lo already"));
    const outcome powerless = run(
        space.inside(arguments{"setpriv", "--bounding-set=-net_admin"} + fabric.uhca({"ipoib"})));
    EXPECT_EQ(powerless.status, 1);
    EXPECT_TRUE(contains(powerless.err, "needs CAP_NET_ADMIN")) << powerless;
}

} // namespace
} // namespace uhca::test
