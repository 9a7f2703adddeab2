// Debian's infiniband-diags and srptools on examples/topologies, under each manager. The expected
// values are those of the files.

#include "subnet/topology_file.h"
#include "support/network.h"
#include "support/opensm.h"
#include "support/own_fabric.h"

#include <numeric>
#include <regex>
#include <set>

namespace uhca::test {
namespace {

const std::string cluster = UHCA_EXAMPLES "/cluster.net";
const std::string triangle = UHCA_EXAMPLES "/triangle.net";

// The tools align their output with tabs, spaces and rows of dots.
std::string squeezed(const std::string& text) {
    static const std::regex padding{R"((\s|\.\.+)+)"};
    return std::regex_replace(text + " ", padding, " ");
}

verdict shows(const outcome& result, const arguments& phrases) {
    const std::string text = squeezed(result.out);
    for (const std::string& phrase : phrases) {
        if (!contains(text, phrase)) {
            return verdict{false} << "no '" << phrase << "' in: " << result;
        }
    }
    return succeeded(result);
}

verdict is_refused(const outcome& result, const std::string& cause) {
    return verdict{result.status != 0 && contains(result.err, cause)} << result;
}

// In an order and with names that do not depend on the discoverer, and without what `file` leaves
// open.
std::string discoverable(subnet::topology subnet, const subnet::topology& file) {
    const bool with_lids = file.nodes.front().ports[0].lid != ib::lid{};
    const bool with_ids = file.nodes.front().vendor_id != 0;
    for (subnet::topology::node& node : subnet.nodes) {
        node.name = std::to_string(node.guid);
        if (!with_ids) {
            node.vendor_id = node.device_id = 0;
        }
        for (subnet::topology::port& port : node.ports) {
            port.lid = with_lids ? port.lid : ib::lid{};
        }
    }
    const std::string text = subnet::format_topology(subnet) + "\n";
    std::set<std::string> records;
    for (std::size_t at = 0, end = 0; (end = text.find("\n\n", at)) != std::string::npos;
         at = end + 1) {
        records.insert(text.substr(at, end - at));
    }
    return std::accumulate(
        records.begin(), records.end(), std::string{},
        [](const std::string& all, const std::string& one) { return all + one + "\n"; });
}

class diags : public testing::TestWithParam<std::string> {
protected:
    [[nodiscard]] static bool has_opensm() { return GetParam() == "opensm"; }

    void start(const std::string& file = cluster, const std::string& opensms_host = "compute1") {
        _manager.reset();
        _fabric = std::make_unique<own_fabric>(
            arguments{"--topology", file, "--sm", has_opensm() ? "none" : "builtin"});
        if (has_opensm()) {
            _manager = std::make_unique<opensm>(
                opensm_options{.host = opensms_host, .launcher = _fabric->launcher()});
            ASSERT_TRUE(_manager->brings_subnet_up());
        }
    }

    [[nodiscard]] own_fabric& fabric() { return *_fabric; }
    [[nodiscard]] static std::string managers_lid() { return has_opensm() ? "12" : "1"; }

    // On the topology's first host.
    outcome tool(arguments words) {
        words.front().insert(0, "/usr/sbin/");
        return run(_fabric->uhca(arguments{"run", "--"} + words));
    }

    verdict comes_to_show(const arguments& words, const arguments& phrases) {
        verdict last{false};
        static_cast<void>(wait_until([&] { return bool{last = shows(tool(words), phrases)}; }));
        return last;
    }

    std::uint64_t counter(const arguments& query, const std::string& name) {
        const std::string text = squeezed(tool(arguments{"perfquery"} + query).out);
        return std::stoull(text.substr(text.find(" " + name + ": ")).substr(name.size() + 3));
    }

private:
    std::unique_ptr<own_fabric> _fabric;
    std::unique_ptr<opensm> _manager;
};

TEST_P(diags, the_local_tools_show_the_hosts_own_ports) {
    start();
    EXPECT_TRUE(shows(tool({"ibstat"}),
                      {"CA 'mthca0' CA type: MT25208 Number of ports: 2 ",
                       "Node GUID: 0x0002c90200b00010 System image GUID: 0x0002c90200b00013 ",
                       "Port 1: State: Active Physical state: LinkUp Rate: 20 Base lid: 11 LMC: 0 "
                       "SM lid: " +
                           managers_lid() + " ",
                       "Port GUID: 0x0002c90200b00011 Link layer: InfiniBand ",
                       "Port 2: State: Down Physical state: Polling "}));
    EXPECT_TRUE(shows(tool({"ibstatus", "mthca0:1"}),
                      {"default gid: fe80:0000:0000:0000:0002:c902:00b0:0011 base lid: 0xb ",
                       "state: 4: ACTIVE phys state: 5: LinkUp rate: 20 Gb/sec (4X DDR) "}));
    EXPECT_TRUE(shows(tool({"ibaddr"}), {"GID fe80::2:c902:b0:11 LID start 0xb end 0xb "}));
    EXPECT_TRUE(shows(tool({"ibaddr", "-G", "0x0002c90200b00042"}),
                      {"GID fe80::2:c902:b0:42 LID start 0x16 end 0x16 "}));
    EXPECT_TRUE(shows(run(fabric().on("compute2", {"/usr/sbin/ibstat"})),
                      {"Number of ports: 1 ", "Rate: 40 Base lid: 21 "}));
    EXPECT_TRUE(shows(run(fabric().on("storage", {"/usr/sbin/ibstat"})),
                      {"CA type: MT23108 ", "Port 1: State: Down ", "Port 2: State: Active "}));
}

TEST_P(diags, smpquery_and_sminfo_reach_every_node) {
    start();
    EXPECT_TRUE(shows(tool({"smpquery", "nodedesc", "22"}), {"Node Description: storage HCA-1 "}));
    EXPECT_TRUE(shows(tool({"smpquery", "-D", "nodeinfo", "0,1,23,2"}),
                      {"NodeType: Channel Adapter NumPorts: 2 SystemGuid: 0x0002c90200b00043 "
                       "Guid: 0x0002c90200b00040 PortGuid: 0x0002c90200b00042 ",
                       "DevId: 0x5a44 ", "LocalPort: 2 VendorId: 0x0002c9 "}));
    EXPECT_TRUE(shows(tool({"smpquery", "portinfo", "21", "1"}),
                      {"GidPrefix: 0xfe80000000000000 Lid: 21 SMLid: " + managers_lid() + " ",
                       "LinkWidthActive: 4X ", "LinkState: Active PhysLinkState: LinkUp ",
                       "LinkSpeedActive: 10.0 Gbps ", "NeighborMTU: 2048 "}));
    EXPECT_TRUE(
        shows(tool({"smpquery", "switchinfo", "1"}), {"LinearFdbTop: 22 ", "EnhancedPort0: 1 "}));
    EXPECT_TRUE(shows(tool({"smpquery", "switchinfo", "2"}), {"EnhancedPort0: 0 "}));
    EXPECT_TRUE(shows(tool({"smpquery", "pkeys", "21"}), {"0: 0xffff 0x0000 "}));
    EXPECT_TRUE(
        shows(tool({"sminfo"}), {"sm lid " + managers_lid() + " sm guid " +
                                     (has_opensm() ? "0x2c90200b00021," : "0x2c90200a00000,"),
                                 "state 3 SMINFO_MASTER"}));
}

TEST_P(diags, saquery_gets_nodes_paths_and_groups) {
    start();
    EXPECT_TRUE(shows(tool({"saquery"}), {"rack 1 switch", "rack 2 switch", "login HCA-1",
                                          "compute1 HCA-1", "compute2 HCA-1", "storage HCA-1"}));
    EXPECT_TRUE(shows(tool({"saquery", "NR", "22"}),
                      {"lid 22 ", "node_guid 0x0002c90200b00040 port_guid 0x0002c90200b00042 "}));
    EXPECT_TRUE(shows(tool({"saquery", "-L", "compute2 HCA-1"}), {"21 "}));
    EXPECT_TRUE(shows(tool({"saquery", "-s"}),
                      {"IsSM ports PortInfoRecord dump: EndPortLid " + managers_lid() + " "}));
    // The slowest link decides the rate: 20 Gb/s, and 10 to the Tavor.
    EXPECT_TRUE(shows(tool({"saquery", "--src-to-dst", "11:21"}),
                      {"dgid fe80::2:c902:b0:31 sgid fe80::2:c902:b0:11 dlid 21 slid 11 ",
                       "pkey 0xFFFF ", "mtu 0x84 rate 0x86 "}));
    EXPECT_TRUE(shows(tool({"saquery", "--src-to-dst", "11:22"}),
                      {has_opensm() ? "mtu 0x84 rate 0x83 " : "mtu 0x83 rate 0x83 "}));
    EXPECT_TRUE(
        shows(tool({"saquery", "-g"}),
              {"MGID ff12:401b:ffff::ffff:ffff Mlid 0xC000 Mtu 0x84 pkey 0xFFFF Rate 0x83 "}));
}

TEST_P(diags, the_routing_tools_follow_the_cables) {
    start();
    EXPECT_TRUE(
        shows(tool({"ibroute", "1"}),
              {"0x0001 000 : (Switch portguid 0x0002c90200a00000: 'rack 1 switch')", "0x0002 023 ",
               "0x000b 001 ", "0x000c 002 ", "0x0015 023 ",
               "0x0016 023 : (Channel Adapter portguid 0x0002c90200b00042: 'storage HCA-1')",
               "6 valid lids dumped"}));
    EXPECT_TRUE(shows(tool({"ibtracert", "12", "22"}),
                      {"From ca {0x0002c90200b00020} portnum 1 lid 12-12 \"compute1 HCA-1\" "
                       "[1] -> switch port {0x0002c90200a00000}[2] lid 1-1 \"rack 1 switch\" "
                       "[23] -> switch port {0x0002c90200a00010}[24] lid 2-2 \"rack 2 switch\" "
                       "[2] -> ca port {0x0002c90200b00042}[2] lid 22-22 \"storage HCA-1\" "
                       "To ca {0x0002c90200b00040} portnum 2 lid 22-22 "}));
    EXPECT_TRUE(shows(tool({"iblinkinfo"}),
                      {"1 23[ ] ==(12X 5.0 Gbps Active/ LinkUp)==> 2 24[ ] \"rack 2 switch\"",
                       "2 1[ ] ==( 4X 10.0 Gbps Active/ LinkUp)==> 21 1[ ] \"compute2 HCA-1\"",
                       "2 3[ ] ==( Down/ Polling)==> [ ] \"\""}));
}

TEST_P(diags, ibnetdiscover_gives_the_topology_back) {
    const scratch_folder folder;
    const std::string tree = folder.path() / "tree";
    const std::string odd = folder.path() / "odd";
    std::ofstream{tree} << run_uhca({"fat-tree", "--levels", "3", "--radix", "6", "50"});
    std::ofstream{odd} << R"(vendid=0x2c9
        devid=0xc738
        Switch 254 "s"
        [1] "a"[1] # 1xSDR
        [2] "a"[2] # 8xQDR
        [3] "a"[3] # 4xFDR
        [4] "r"[1] # 4xEDR
        [5] "b"[1] # 2xHDR
        [6] "b"[2] # 4xFDR10
        [7] "s"[254] # 4xNDR
        vendid=0x2c9
        devid=0x1003
        Ca 2 "b" # "twin"
        vendid=0x1175
        devid=0x7322
        Ca 3 "a" # "twin"
        vendid=0x8f1
        Rt 1 "r")";
    for (const auto& [file, host] : {std::pair{cluster, "compute1"},
                                     {triangle, "beta"},
                                     {UHCA_EXAMPLES "/back-to-back.net", "right"},
                                     {tree, "node49"},
                                     {odd, "b"}}) {
        start(file, host);
        for (const arguments& words : {arguments{"ibnetdiscover"}, {"ibnetdiscover", "-g", "-f"}}) {
            const outcome dump = tool(words);
            ASSERT_TRUE(succeeded(dump));
            const subnet::topology loaded = subnet::read_topology(file);
            EXPECT_EQ(discoverable(subnet::parse_topology(dump.out, "dump"), loaded),
                      discoverable(loaded, loaded));
        }
    }
}

TEST_P(diags, ibping_and_ibsysstat_are_answered_and_counted) {
    start();
    const command pings{fabric().on("compute2", {"/usr/sbin/ibping", "-S"})};
    const command statistics{fabric().on("compute2", {"/usr/sbin/ibsysstat", "-S"})};
    // Its "ping" proves nothing: it takes any answer for a success, also "unsupported".
    const std::string machine = run({"uname", "-n"}).out;
    EXPECT_TRUE(
        comes_to_show({"ibsysstat", "21", "host"}, {machine.substr(0, machine.find('\n')) + "."}));
    ASSERT_TRUE(comes_to_show({"ibping", "-f", "-c", "1", "21"}, {"1 received"}));

    // A MAD is 72 words on the wire. The queries do not reach the port in question, but a manager's
    // sweep does, and then the count is made again.
    const arguments counts{
        "PortXmitData: 7200 PortRcvData: 7200 PortXmitPkts: 100 PortRcvPkts: 100 "};
    verdict last{false};
    EXPECT_TRUE(wait_until([&] {
        EXPECT_TRUE(succeeded(tool({"perfquery", "-x", "-R", "2", "1"})));
        EXPECT_TRUE(succeeded(tool({"perfquery", "-R", "2", "1"})));
        EXPECT_TRUE(shows(tool({"ibping", "-f", "-c", "100", "21"}),
                          {"100 packets transmitted, 100 received"}));
        return (last = shows(tool({"perfquery", "2", "1"}), counts)) &&
               (last = shows(tool({"perfquery", "-x", "2", "1"}), counts));
    })) << last.message();
}

TEST_P(diags, ibportstate_changes_a_link_and_the_others_report_it) {
    start();
    EXPECT_TRUE(shows(tool({"ibqueryerrors"}), {"6 nodes checked, 0 bad nodes found"}));
    EXPECT_TRUE(succeeded(tool({"ibportstate", "2", "1", "disable"})));
    EXPECT_TRUE(shows(tool({"ibportstate", "2", "1", "query"}),
                      {"LinkState: Down PhysLinkState: Disabled "}));
    EXPECT_TRUE(shows(run(fabric().on("compute2", {"/usr/sbin/ibstat"})), {"State: Down "}));
    EXPECT_TRUE(fabric().logs("H-0002c90200b00030: link down on port 1, to S-0002c90200a00010:1"));

    EXPECT_TRUE(succeeded(tool({"ibportstate", "2", "1", "speed", "1"})));
    EXPECT_TRUE(succeeded(tool({"ibportstate", "2", "1", "enable"})));
    EXPECT_TRUE(
        comes_to_show({"iblinkinfo"}, {"2 1[ ] ==( 4X 2.5 Gbps Active/ LinkUp)==> 21 1[ ] "}));
    EXPECT_TRUE(fabric().logs("H-0002c90200b00030: link up on port 1 at 10 Gb/sec (4X SDR)"));
    EXPECT_EQ(counter({"21", "1"}, "LinkDownedCounter"), 1U);
    const outcome errors = tool({"ibqueryerrors"});
    EXPECT_TRUE(contains(errors.out, "GUID 0x2c90200b00031 port 1: [LinkDownedCounter == 1]"))
        << errors;
}

TEST_P(diags, ibtracert_shows_the_detour_round_a_pulled_cable) {
    start(triangle, "gamma");
    const arguments trace{"ibtracert", "-G", "0x100001", "0x100004"}; // from alpha to beta
    EXPECT_TRUE(shows(tool(trace), {"\"north\" [7] -> ", "\"east\" [1] -> "}));
    ASSERT_TRUE(succeeded(run(fabric().uhca({"link", "down", "north:7"}))));
    EXPECT_TRUE(
        comes_to_show(trace, {"\"north\" [8] -> ", "\"west\" [8] -> ", "\"east\" [1] -> "}));
}

TEST_P(diags, ibsrpdm_lists_the_declared_controllers) {
    start();
    const auto controller = [&](const arguments& words) {
        return run(fabric().uhca(arguments{"controller"} + words + arguments{"--node", "storage"}));
    };
    EXPECT_TRUE(shows(controller({"add"}), {"slot 1: GUID 0x0602c90200b00040, class 0x0100"}));
    EXPECT_TRUE(succeeded(controller(
        {"add", "--guid", "0x77", "--class", "0xff00", "--description", "Zoë's disks", "a=1", "b=2",
         "c=3", "SRP.T10:00000000000000d4=0x44", "SRP.T10:00000000000000e5=0x55"})));
    EXPECT_TRUE(comes_to_show(
        {"ibsrpdm"}, {"port LID: 0016 port GID: fe800000000000000002c90200b00042 change ID: 0002 ",
                      ("controller[ 1] GUID: 0602c90200b00040 vendor ID: 0002c9 device ID: 005a44 "
                       "IO class : 0100 "),
                      "service[ 0]: 0602c90200b00040 / SRP.T10:0602c90200b00040 ",
                      "controller[ 2] GUID: 0000000000000077 ", "IO class : ff00 ",
                      "ID: Zoë's disks service entries: 5 ",
                      "service[ 3]: 0000000000000044 / SRP.T10:00000000000000d4 ",
                      "service[ 4]: 0000000000000055 / SRP.T10:00000000000000e5 "}));

    EXPECT_TRUE(is_refused(controller({"add", "--guid", "0x77"}), "already"));
    EXPECT_TRUE(is_refused(controller({"add", std::string(40, 'n') + "=1"}), "at most 39 bytes"));
    EXPECT_TRUE(is_refused(controller({"add", "nameless"}), "not a service's name and id"));
    EXPECT_TRUE(is_refused(controller({"remove", "3"}), "no controller in slot 3"));
    EXPECT_TRUE(succeeded(controller({"remove", "1"})));
    EXPECT_TRUE(
        shows(controller({"list"}), {"slot 2: GUID 0x0000000000000077", "0x0000000000000003: c "}));
    EXPECT_TRUE(
        shows(tool({"ibsrpdm"}), {"change ID: 0003 max controllers: 0x10 controller[ 2] "}));
    EXPECT_TRUE(shows(tool({"smpquery", "portinfo", "22", "2"}), {"IsDeviceManagementSupported"}));
    EXPECT_TRUE(succeeded(controller({"remove", "2"})));
    EXPECT_FALSE(
        contains(tool({"smpquery", "portinfo", "22", "2"}).out, "IsDeviceManagementSupported"));
}

INSTANTIATE_TEST_SUITE_P(under, diags, testing::Values("builtin", "opensm"),
                         [](const auto& manager) { return manager.param; });

TEST(layout, a_host_is_named_by_name_description_or_guid) {
    const own_fabric fabric{{"--topology", cluster}};
    for (const char* name : {"H-0002c90200b00030", "compute2 HCA-1", "compute2",
                             "0x0002c90200b00030", "0x2c90200b00031"}) {
        EXPECT_TRUE(
            shows(run(fabric.on(name, {"/usr/sbin/ibstat", "-p"})), {"0x0002c90200b00031"}));
    }
    EXPECT_TRUE(shows(run(fabric.uhca({"env"})), {"UHCA_NODE='H-0002c90200b00010'"}));
    EXPECT_TRUE(
        is_refused(run(fabric.on("node0", {"true"})), "no node of the topology is called 'node0'"));
    EXPECT_TRUE(is_refused(run(fabric.on("rack", {"true"})), "'rack', or several are"));
    EXPECT_TRUE(is_refused(run(fabric.on("rack 1 switch", {"true"})), "is a switch"));
}

TEST(layout, any_name_will_do_for_a_host_and_stays_text) {
    const scratch_folder folder;
    const std::string file = folder.path() / "names";
    const std::string awkward = "../Zoë's $(x)\x1b[2J";
    std::ofstream{file} << "Switch 2 \"s\"\n[1] \"" << awkward << "\"\nCa 1 \"" << awkward
                        << "\"\n";
    const own_fabric fabric{{"--topology", file}};
    EXPECT_TRUE(shows(run(fabric.on(awkward, {"/usr/sbin/ibstat"})), {"State: Active"}));
    ASSERT_TRUE(succeeded(run(fabric.uhca({"link", "down", awkward + ":1"}))));
    EXPECT_TRUE(fabric.logs(R"(../Zoë's $(x)\x1b[2J)"));
    EXPECT_TRUE(contains(run(fabric.uhca({"events", "--json"})).out, R"(../Zoë's $(x)\u001b[2J)"));
}

TEST(layout, a_running_fabric_keeps_its_topology_and_manager) {
    const own_fabric plain;
    EXPECT_TRUE(is_refused(run(plain.uhca({"up", "--topology", cluster})), "without a topology"));
    EXPECT_TRUE(is_refused(run(plain.uhca({"up", "--sm", "none"})), "with --sm builtin"));

    const own_fabric unmanaged{{"--topology", triangle, "--sm", "none"}};
    EXPECT_TRUE(is_refused(run(unmanaged.uhca({"up", "--topology", cluster})), "another topology"));
    EXPECT_TRUE(is_refused(run(unmanaged.uhca({"up", "--sm", "builtin"})), "with --sm none"));
    EXPECT_TRUE(
        shows(run(unmanaged.uhca({"run", "--topology", triangle, "--", "/usr/sbin/ibstat"})),
              {"Port 1: State: Initializing Physical state: LinkUp Rate: 10 Base lid: 0 "}));
}

TEST(layout, a_bad_file_is_refused_with_its_place) {
    const scratch_folder folder;
    const std::string file = folder.path() / "bad";
    const arguments words{uhca_binary(), "run", "--private", "--topology", file, "true"};
    EXPECT_TRUE(is_refused(run(words), file + ": No such file"));
    std::ofstream{file} << "Switch 2 \"s\"\n[1] \"t\"\n";
    EXPECT_TRUE(is_refused(run(words), file + ":2: the cable leads to 't'"));
    std::ofstream{file} << "Switch 2 \"s\"\n";
    EXPECT_TRUE(is_refused(run(words), "no host to run on"));
}

TEST(layout, ibsim_reads_a_generated_tree) {
    const network_namespace alone; // ibsim's socket has one name in each
    const scratch_folder folder;
    const std::string file = folder.path() / "tree";
    std::ofstream{file} << run_uhca({"fat-tree", "8"});
    EXPECT_TRUE(
        shows(run(alone.inside({"sh", "-c", "printf 'dump\\nquit\\n' | ibsim -s \"$0\"", file})),
              {"2c9021000001d [1] \"leaf3\"[2] ", "2c90220000005 [4] \"leaf3\"[4] "}));
}

TEST(events, are_followed_until_the_fabric_ends) {
    const own_fabric fabric{{"--topology", triangle}};
    command follower{fabric.uhca({"events", "--follow", "--json"})};
    ASSERT_TRUE(wait_until([&] { return !follower.out().empty(); }));
    ASSERT_TRUE(succeeded(run(fabric.uhca({"link", "down", "beta:1"}))));
    EXPECT_TRUE(wait_until([&] { return contains(follower.out(), "link down on port 1"); }));
    ASSERT_TRUE(succeeded(run(fabric.uhca({"down"}))));
    EXPECT_TRUE(shows(follower.finish(), {R"("kind":"link")", R"("count":1})"}));
}

} // namespace
} // namespace uhca::test
