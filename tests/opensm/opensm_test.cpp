// Debian's OpenSM and osmtest on two_spines.topo, with data following what OpenSM sets.

#include "support/opensm.h"
#include "support/peer.h"

#include <regex>

namespace uhca::test {
namespace {

constexpr std::size_t message_bytes = 3000;

// The far end of a connection: it takes writes until it is killed, and shows what it holds.
class far_end {
public:
    explicit far_end(const std::string& host, const link_options& link = {})
        : _process(
              [link](const channel& parent) {
                  const device hca;
                  const endpoint own{hca};
                  own.qp.connect(parent.exchange(own.qp.address()), link);
                  parent.send(own.memory.remote());
                  for (;;) {
                      const auto seed = parent.receive<std::uint64_t>(4 * patience);
                      parent.send(static_cast<bool>(
                          holds_pattern(own.memory.bytes(0, message_bytes), seed)));
                  }
              },
              add_host(host)) {
        _near.qp.connect(_process.exchange(_near.qp.address()), link);
        _target = _process.receive<remote_memory>();
    }

    void start_write() {
        fill(_near.memory.bytes(0, message_bytes), ++_writes);
        _near.qp.post({.opcode = IBV_WR_RDMA_WRITE,
                       .pieces = {_near.memory.piece(0, message_bytes)},
                       .remote = _target});
    }
    [[nodiscard]] const completion_queue& cq() const { return _near.cq; }
    [[nodiscard]] bool holds_last_write() const {
        _process.send(_writes);
        return _process.receive<bool>();
    }
    [[nodiscard]] verdict takes_a_write() {
        start_write();
        const verdict completed = completes(cq());
        return completed ? verdict{holds_last_write()} << "the data did not arrive" : completed;
    }

private:
    peer _process;
    device _hca;
    endpoint _near{_hca};
    remote_memory _target;
    std::uint64_t _writes = 0;
};

std::string port_file(const std::string& host, const std::string& name) {
    return run_uhca(
        {"run", "--node", host, "--", "cat", "/sys/class/infiniband/mthca0/ports/1/" + name});
}

int lid_of(const std::string& host) {
    return std::stoi(port_file(host, "lid"), nullptr, 16);
}

// As OpenSM writes GUIDs.
std::string port_guid_of(const std::string& host) {
    const std::string gid = port_file(host, "gids/0");
    return "0x" + std::regex_replace(gid.substr(gid.size() / 2), std::regex{"[:\n]"}, "");
}

std::ptrdiff_t matches_in(const std::string& text, const std::string& pattern) {
    const std::regex wanted{pattern};
    return std::distance(std::sregex_iterator{text.begin(), text.end(), wanted}, {});
}

TEST(bring_up, ports_wait_in_init_until_opensm_has_run_and_then_data_flows) {
    const device hca;
    EXPECT_EQ(hca.port().state, IBV_PORT_INIT);
    EXPECT_EQ(hca.lid(), 0);
    EXPECT_EQ(port_file("node3", "state"), "2: INIT\n");

    // With no option for its files, as an ordinary user.
    ASSERT_TRUE(succeeded(run({"/usr/sbin/opensm", "--once"})));
    const std::string log = file_text("/var/log/opensm.log");
    EXPECT_TRUE(contains(log, "SUBNET UP") && !contains(log, "ERR ")) << log;
    EXPECT_EQ(matches_in(file_text("/var/cache/opensm/guid2lid"), "0x[0-9a-f]{16} "), 8);

    EXPECT_EQ(hca.port().state, IBV_PORT_ACTIVE);
    EXPECT_EQ(hca.port().sm_lid, hca.lid());
    EXPECT_EQ(port_file("node3", "state"), "4: ACTIVE\n");
    EXPECT_TRUE(far_end{"node3"}.takes_a_write());
}

TEST(standby, takes_over_when_the_master_is_killed) {
    opensm master{{.words = {"--priority", "5"}, .host = "node1"}};
    ASSERT_TRUE(master.brings_subnet_up());
    opensm standby{{.words = {"--priority", "1"}, .host = "node2"}};
    ASSERT_TRUE(standby.logs("Entering STANDBY state"));
    far_end far{"node3"};
    const device hca;
    const std::uint16_t own_lid = hca.lid();
    EXPECT_EQ(hca.port().sm_lid, lid_of("node1"));

    master.process().kill();
    ASSERT_TRUE(standby.brings_subnet_up());
    EXPECT_EQ(hca.port().sm_lid, lid_of("node2"));
    EXPECT_EQ(hca.lid(), own_lid);
    EXPECT_TRUE(far.takes_a_write());
}

TEST(partitions, only_members_talk_and_two_limited_members_do_not) {
    // Index 0 holds the default partition, and index 1 the host's own, if it has one.
    opensm manager{{.host = "node1",
                    .partitions = "Default=0x7fff : ALL=limited, SELF=full;\n"
                                  "red=0x0011 : " +
                                  port_guid_of("node0") + "=full, " + port_guid_of("node2") +
                                  "=limited;\n"
                                  "blue=0x0022 : " +
                                  port_guid_of("node3") + "=full;\n"}};
    ASSERT_TRUE(manager.brings_subnet_up());
    EXPECT_EQ(port_file("node0", "pkeys/0"), "0x7fff\n");
    EXPECT_EQ(port_file("node0", "pkeys/1"), "0x8011\n");
    EXPECT_EQ(port_file("node3", "pkeys/1"), "0x8022\n");

    EXPECT_TRUE(far_end("node2", {.pkey_index = 1}).takes_a_write());
    EXPECT_TRUE(far_end("node1", {.pkey_index = 0}).takes_a_write());
    for (const std::uint16_t index : std::array<std::uint16_t, 2>{0, 1}) {
        far_end blocked{"node3", {.pkey_index = index, .timeout = 8, .retries = 1}};
        blocked.start_write();
        EXPECT_TRUE(completes(blocked.cq(), IBV_WC_RETRY_EXC_ERR));
        EXPECT_FALSE(blocked.holds_last_write());
    }
}

TEST(rerouting, rc_traffic_survives_the_loss_of_either_spine) {
    opensm manager{{.host = "node1"}};
    ASSERT_TRUE(manager.brings_subnet_up());
    // Seven retries of 0.54 s each leave OpenSM time on a loaded machine.
    far_end far{"node2", {.timeout = 17}};
    ASSERT_TRUE(far.takes_a_write());

    run_uhca({"link", "down", "spine0:1"});
    EXPECT_TRUE(far.takes_a_write());
    ASSERT_TRUE(manager.brings_subnet_up(2));

    // Every route now crosses spine1, and only OpenSM can change that.
    manager.process().stop();
    run_uhca({"link", "up", "spine0:1"});
    run_uhca({"link", "down", "spine1:1"});
    far.start_write();
    EXPECT_TRUE(stays_empty(far.cq()));
    manager.process().resume();
    EXPECT_TRUE(completes(far.cq()));
    EXPECT_TRUE(far.holds_last_write());
}

// Flow a sleeps for 10 s, and waits for the time-outs of requests that OpenSM must ignore.
TEST(osmtest, flows_c_a_and_m_pass_with_every_node_in_the_inventory) {
    opensm manager{{.host = "node3"}};
    ASSERT_TRUE(manager.brings_subnet_up());
    const std::string inventory = "/var/cache/opensm/osmtest.dat";
    for (const std::string flow : {"c", "a", "m"}) {
        const outcome result =
            run({"/usr/sbin/osmtest", "-f", flow, "-i", inventory, "-t", "200"}, 4 * patience);
        EXPECT_TRUE(succeeded(result)) << flow;
        EXPECT_TRUE(contains(result.out, "PASS")) << flow;
    }
    EXPECT_EQ(matches_in(file_text(inventory), "DEFINE_NODE"), 8);
}

} // namespace
} // namespace uhca::test
