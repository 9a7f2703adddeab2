// Topology files and the fat-tree generator, without a fabric.

#include "subnet/fat_tree.h"
#include "subnet/topology_file.h"
#include "support/scratch_folder.h"
#include "support/text.h"

#include <fmt/core.h>
#include <map>
#include <rapidcheck/gtest.h>
#include <set>

namespace uhca::test {
namespace {

using namespace std::string_literals;
using subnet::topology;
using kind = topology::node_kind;
using speed = topology::lane_speed;

topology parse(const std::string& text) {
    return subnet::parse_topology(text, "f");
}

std::string refusal_of(const std::function<topology()>& load) {
    try {
        return "loaded:" + subnet::format_topology(load());
    } catch (const subnet::topology_error& error) {
        return error.what();
    }
}

std::string replaced(std::string text, const std::string& from, const std::string& to) {
    for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
        text.replace(at, from.size(), to);
    }
    return text;
}

const std::string dump = R"(#
# Topology file: generated on Mon Jan  4 10:00:00 2027
#
# Initiated from node 0008f10400000010 port 0008f10400000011

Chassis 1 (guid 0x8f10400400000)
Hostname: big

# Spine Nodes
vendid=0x8f1
devid=0x5a04
sysimgguid=0x8f10400400003		# Chassis 1
switchguid=0x8f10400400001(8f10400400002)	# ISR9288 Spine 1 Chip 1
Switch	24 "S-0008f10400400001"		# "the "big" one #1" enhanced port 0 lid 6 lmc 0
[1][ext 13]	"H-0008f10400000010"[1](8f10400000011) 		# "Zoë lid 9" lid 8 4xFDR10
[2]	"H-0008f10400000020"[2](8f10400000020) 		# "Zoë lid 9" lid 65535 1xFDR s=4 w=1 v=4
[3]	"R-0008f10400000030"[1](8f10400000031) 		# "gateway" lid 3 ??x???

Non-Chassis Nodes

vendid=0x2c9
devid=0x1003
caguid=0x8f10400000010
Ca	2 "H-0008f10400000010"		# "Zoë lid 9" (scp)
[1](8f10400000011) 	"S-0008f10400400001"[1][ext 13]		# lid 8 lmc 2 "the "big" one #1" lid 6 4xFDR10

caguid=0x8f10400000020
Ca	2 "H-0008f10400000020"		# "Zoë lid 9"
[2](8f10400000020) 	"S-0008f10400400001"[2]		# lid 65535 lmc 0 "the "big" one #1" lid 6 1xFDR

rtguid=0x8f10400000030
Rt	1 "R-0008f10400000030"		# gateway
)";

TEST(topology_file, a_dump_gives_all_that_it_states) {
    const topology loaded = parse(dump);
    ASSERT_EQ(loaded.nodes.size(), 4U);
    const topology::node& hub = loaded.nodes[0];
    EXPECT_EQ(std::tuple(hub.kind, hub.description, hub.port_count(), hub.has_enhanced_port0),
              std::tuple(kind::switch_node, R"(the "big" one #1)", 24, true));
    EXPECT_EQ(std::tuple(hub.guid, hub.system_guid, hub.vendor_id, hub.device_id),
              std::tuple(0x8f10400400001, 0x8f10400400003, 0x8f1, 0x5a04));
    EXPECT_EQ(hub.ports[0], (topology::port{0x8f10400400002, ib::lid{6}, 0}));
    EXPECT_EQ(loaded.nodes[1].description, "Zoë lid 9");
    EXPECT_EQ(loaded.nodes[2].description, "Zoë lid 9");
    EXPECT_EQ(loaded.nodes[1].ports[1], (topology::port{0x8f10400000011, ib::lid{8}, 2}));
    EXPECT_EQ(loaded.nodes[2].ports[2], (topology::port{0x8f10400000020, ib::lid{}, 0}));
    EXPECT_EQ(loaded.nodes[3].kind, kind::router);
    EXPECT_EQ(loaded.nodes[3].description, "gateway");
    EXPECT_EQ(loaded.nodes[3].ports[1], (topology::port{0x8f10400000031, ib::lid{3}, 0}));
    EXPECT_EQ(loaded.cables, (std::vector<topology::cable>{{{0, 1}, {1, 1}, 4, speed::fdr10},
                                                           {{0, 2}, {2, 2}, 1, speed::fdr},
                                                           {{0, 3}, {3, 1}, 4, speed::sdr}}));
}

std::string utf16(const std::string& latin1, bool is_big_endian) {
    std::string text = is_big_endian ? "\xfe\xff" : "\xff\xfe";
    for (const char each : latin1) {
        text += is_big_endian ? "\0"s + each : each + "\0"s;
    }
    return text;
}

TEST(topology_file, loads_the_same_however_it_was_saved) {
    const std::string latin1 = replaced(dump, "ë", "\xeb");
    const std::map<std::string, std::string> forms{
        {"CRLF", replaced(dump, "\n", "\r\n")},
        {"CR", replaced(dump, "\n", "\r")},
        {"byte order mark", "\xef\xbb\xbf" + dump},
        {"Windows-1252", latin1},
        {"UTF-16LE", utf16(replaced(latin1, "\n", "\r\n"), false)},
        {"UTF-16BE", utf16(latin1, true)},
        {"spaces", replaced(dump, "\t", "   ")},
        {"no-break spaces", replaced(dump, "\t", "\xc2\xa0")},
        {"indented", replaced(dump, "\n", " \n\t")},
        {"blank lines", replaced(dump, "\n", "\n\n")},
        {"comment lines", replaced(dump, "\n", "\n # [1] \"x\" lid 4\n")},
        {"comments after lines", replaced(dump, "\n", " # it's \"mine\"\n")},
        {"no last newline", dump.substr(0, dump.size() - 1)},
        {"one end only", replaced(dump, "[1][ext 13]\t\"H", "#")},
    };
    for (const auto& [form, text] : forms) {
        EXPECT_EQ(refusal_of([&text = text] { return parse(text); }),
                  "loaded:" + subnet::format_topology(parse(dump)))
            << form;
    }
}

TEST(topology_file, has_ibsims_defaults_and_settings) {
    const topology loaded = parse(R"(
        Switch 8 "s" # on top of the rack
        [1] "a"
        [2] "a"[2] w=12 s=3
        [3] "b"[1] w=4
        width=3
        extspeed=3
        Hca 2 "a"
        hcaguids=0x500
        Hca 2 "b"
        [2] "c"[1]
        Hca 1 "c")");
    std::vector<std::uint64_t> guids;
    for (const topology::node& each : loaded.nodes) {
        guids.push_back(each.guid);
        EXPECT_EQ(each.description, each.name);
    }
    EXPECT_EQ(guids, (std::vector<std::uint64_t>{0x200000, 0x100000, 0x500, 0x503}));
    EXPECT_EQ(loaded.nodes[1].ports[2].guid, 0x100002U);
    EXPECT_EQ(loaded.cables, (std::vector<topology::cable>{{{0, 1}, {1, 1}, 4, speed::sdr},
                                                           {{0, 2}, {1, 2}, 12, speed::ddr},
                                                           {{0, 3}, {2, 1}, 4, speed::sdr},
                                                           {{2, 2}, {3, 1}, 4, speed::edr}}));
}

TEST(topology_file, includes_modules_and_plugs_them_together) {
    const scratch_folder folder;
    std::ofstream{folder.path() / "rack"}
        << "Switch 8 \"s\"\n[1] \"h\"[1]\n@[8] \"up\"\nCa 1 \"h\"\n";
    std::ofstream{folder.path() / "all"} << "module=\"a\"\ninclude \"rack\"\nmodule=\"b\"\n"
                                            "include \"rack\"\nmodule=\"\"\n"
                                            "Switch 2 \"top\"\n[1] \"a@up\"\n[2] \"b@up\"\n";
    const topology loaded = subnet::read_topology(folder.path() / "all");
    ASSERT_EQ(loaded.nodes.size(), 5U);
    EXPECT_EQ(loaded.nodes[3].name, "b#h");
    EXPECT_EQ(loaded.cables,
              (std::vector<topology::cable>{
                  {{0, 1}, {1, 1}}, {{0, 8}, {4, 1}}, {{2, 1}, {3, 1}}, {{2, 8}, {4, 2}}}));

    std::ofstream{folder.path() / "rack"} << "\ninclude \"rack\"\n";
    EXPECT_TRUE(contains(refusal_of([&] { return subnet::read_topology(folder.path() / "all"); }),
                         "/rack:2: includes go at most 8 deep"));
}

TEST(topology_file, a_contradiction_gets_its_line_and_cause) {
    const std::string two = "Switch 4 \"s\"\n[1] \"a\"[1]\nCa 2 \"a\"\n";
    const std::map<std::string, std::string> cases{
        {two + "[1] \"s\"[2]", "f:4: 'a'[1] is cabled to 's'[2] here, but to 's'[1] at f:2"},
        {two + "[2] \"s\"[1]", "f:4: 's'[1] is cabled to 'a'[2] here, but to 'a'[1] at f:2"},
        {two + "[2] \"a\"[2]", "f:4: 'a'[2] is cabled to itself"},
        {two + "[3] \"s\"[2]", "f:4: 'a' has no port 3: its ports are 1 to 2"},
        {two + "[2] \"s\"[5]", "f:4: the cable leads to port 5 of 's', whose ports are 1 to 4"},
        {two + "[2] \"t\"[1]", "f:4: the cable leads to 't', but there is no such node"},
        {two + "Ca 1 \"s\"", "f:4: there is already a node 's', at f:1"},
        {two + "[2] \"s\"[2] # 4xDDR\n[2] \"s\"[2] # 4xSDR",
         "f:5: the cable of 'a'[2] has another speed at f:4"},
        {two + "[2] \"s\"[2] w=1\n[2] \"s\"[2] w=2",
         "f:5: the cable of 'a'[2] has another width at f:4"},
        {two + "[1](7) \"s\"[1]\n[2](7) \"s\"[2]",
         "f:5: GUID 0x0000000000000007 is also given to another, at f:4"},
        {two + "[1](7) \"s\"[1]\n[1](8) \"s\"[1]",
         "f:5: 'a'[1] has GUID 0x0000000000000008 here, but 0x0000000000000007 at f:4"},
        {"caguid=5\nCa 1 \"a\"\nrtguid=5\nRt 1 \"r\"",
         "f:4: GUID 0x0000000000000005 is also given to another, at f:2"},
        {two + "[1] \"s\"[1] # lid 4 lmc 1\n[2] \"s\"[2] # lid 5 lmc 0",
         "f:5: LID 5 belongs to 'a'[2] here, but to 'a'[1] at f:4"},
        {two + "[1] \"s\"[1] # \"s\" lid 4\n[2] \"s\"[2] # \"s\" lid 5",
         "f:5: 's'[0] has LID 5 here, but 4 at f:4"},
        {two + "[1] \"s\"[1] # lid 3 lmc 1", "f:4: LID 3 is no multiple of 2, as its LMC demands"},
        {two + "[1] \"s\"[1] # lid 49152 lmc 0",
         "f:4: LID 49152 is past the last one that a port can have, 49151"},
        {"\r\n\r\nSwitch 255 \"s\"", "f:3: the number of ports is 1 to 254, not 255"},
        {"Switch 8 “s”",
         "f:1: expected the node's name in straight double quotes, but found '“s”'"},
        {"[1] \"s\"[1]", "f:1: this port comes before any node"},
        {"Swich 8",
         "f:1: expected a node (Switch, Ca, Hca or Rt), a [port] or a setting, but found "
         "'Swich 8'"},
        {"do Start", "f:1: ibsim's console commands cannot be run; remove this line"},
        {"# nothing", "f: there is no node in it; expected what ibnetdiscover prints"},
        {"\177ELF\0"s, "f: this is not text; save it as UTF-8"},
    };
    for (const auto& [text, expected] : cases) {
        EXPECT_EQ(refusal_of([&text = text] { return parse(text); }), expected);
    }
}

TEST(topology_file, is_refused_past_its_limits) {
    const scratch_folder folder;
    const auto huge = folder.path() / "huge";
    std::ofstream{huge} << dump;
    std::filesystem::resize_file(huge, std::uintmax_t{1} << 36);
    for (const std::string& file : {huge.string(), "/dev/zero"s}) {
        EXPECT_EQ(refusal_of([&] { return subnet::read_topology(file); }),
                  file + ": a topology has at most 64 MiB");
    }
    for (const auto& [start, line] :
         {std::pair{"Ca 1", 49152}, {"Switch 1", 4097}, {"Switch 250", 1001}}) {
        std::string text;
        for (int node = 0; node < line; ++node) {
            text += fmt::format("{} \"{}\"\n", start, node);
        }
        EXPECT_EQ(
            refusal_of([&] { return parse(text); }),
            fmt::format("f:{}: a topology has at most 49151 nodes, 4096 switches and 250000 ports",
                        line));
    }
}

TEST(topology_file, the_examples_load) {
    std::map<std::string, std::size_t> cables;
    for (const std::filesystem::path& file : std::filesystem::directory_iterator{UHCA_EXAMPLES}) {
        cables[file.filename()] = subnet::read_topology(file).cables.size();
    }
    EXPECT_EQ(cables["back-to-back.net"], 1U);
    EXPECT_EQ(cables["triangle.net"], 7U);
    EXPECT_EQ(cables["cluster.net"], 5U);
}

template <typename Number = std::size_t>
Number below(std::size_t end) {
    return static_cast<Number>(*rc::gen::resize(rc::kNominalSize, rc::gen::inRange(0UL, end)));
}

// Any topology, with its cables in the reader's order.
topology any_topology() {
    const auto words =
        rc::gen::element<std::string>("a", " ", "é", "#", "[1]", "lid 3 ", "4xQDR", "=");
    topology made;
    std::vector<topology::plug> unplugged;
    for (std::uint32_t index = 0, count = 1 + below<std::uint32_t>(8); index < count; ++index) {
        topology::node node{static_cast<kind>(1 + below(3)), *words + std::to_string(index),
                            *words + *words + *words,        0x100U * (index + 1),
                            1 + below<std::uint64_t>(1000),  below<std::uint32_t>(1 << 24),
                            below<std::uint16_t>(1 << 16)};
        node.ports.resize(2 + below(5));
        const bool is_switch = node.kind == kind::switch_node;
        node.has_enhanced_port0 = is_switch && below(2) == 0;
        for (unsigned number = 0; number <= node.port_count(); ++number) {
            node.ports[number].guid = is_switch == (number == 0) ? node.guid + number : 0;
            if (number != 0) {
                unplugged.push_back({index, static_cast<std::uint8_t>(number)});
            }
        }
        made.nodes.push_back(node);
    }
    for (int lid = 8; unplugged.size() > 1 && below(8) != 0;) {
        const auto other = unplugged.begin() + 1 + below<std::ptrdiff_t>(unplugged.size() - 1);
        made.cables.push_back({unplugged.front(), *other,
                               *rc::gen::element<std::uint8_t>(1, 2, 4, 8, 12),
                               static_cast<speed>(below(8))});
        topology::node& far = made.nodes[other->node];
        topology::port& port = far.ports[far.kind == kind::switch_node ? 0 : other->port];
        port.lid = static_cast<ib::lid>(lid += 8);
        port.lmc = below<std::uint8_t>(4);
        unplugged.erase(other);
        unplugged.erase(unplugged.begin());
    }
    return made;
}

RC_GTEST_PROP(topology_file, what_is_written_is_read_back, ()) {
    const topology original = any_topology();
    const std::string text = subnet::format_topology(original);
    RC_LOG() << text;
    RC_ASSERT(parse(text) == original);
}

RC_GTEST_PROP(topology_file, a_damaged_file_is_refused_or_consistent, ()) {
    std::string text = below(2) == 0 ? dump : subnet::format_topology(any_topology());
    for (int edits = 1 + below<int>(4); edits > 0; --edits) {
        const std::string piece = below(2) == 0 ? text.substr(below(text.size()), below(60))
                                                : std::string(below(3), below<char>(256));
        text.replace(below(text.size()), below(4), piece);
    }
    RC_LOG() << text;
    topology loaded;
    try {
        loaded = parse(text);
    } catch (const subnet::topology_error& error) {
        RC_ASSERT(std::string{error.what()}.starts_with("f:"));
        return;
    }
    std::set<topology::plug> plugs;
    for (const topology::cable& cable : loaded.cables) {
        for (const topology::plug end : {cable.one, cable.other}) {
            RC_ASSERT(end.port >= 1 && end.port <= loaded.nodes.at(end.node).port_count());
            RC_ASSERT(plugs.insert(end).second);
        }
    }
    RC_ASSERT(parse(subnet::format_topology(loaded)) == loaded);
}

// The number of shortest paths from the first node to `to`, and their length.
std::pair<int, int> shortest_paths(const topology& tree, std::size_t to) {
    std::vector<int> paths(tree.nodes.size());
    paths[0] = 1;
    int length = 0;
    for (; paths[to] == 0 && length < 10; ++length) {
        std::vector<int> longer(paths.size());
        for (const topology::cable& cable : tree.cables) {
            longer[cable.one.node] += paths[cable.other.node];
            longer[cable.other.node] += paths[cable.one.node];
        }
        paths = longer;
    }
    return {paths[to], length};
}

TEST(fat_tree, has_the_switches_and_paths_of_its_shape) {
    struct expectation {
        subnet::fat_tree_shape shape;
        std::size_t switches;
        std::pair<int, int> paths_to_last_host;
    };
    for (const auto& [shape, switches, paths] : {expectation{{1}, 3, {1, 0}},
                                                 {{5, 3, 4}, 11, {4, 6}},
                                                 {{648}, 54, {18, 4}},
                                                 {{2000}, 500, {100, 6}},
                                                 {{10000}, 1438, {324, 6}}}) {
        const topology tree = subnet::make_fat_tree(shape);
        EXPECT_EQ(tree.nodes.size(), shape.hosts + switches);
        EXPECT_EQ(shortest_paths(tree, shape.hosts - 1), paths);
        EXPECT_TRUE(parse(subnet::format_topology(tree)) == tree) << shape.hosts;
    }
}

TEST(fat_tree, refuses_what_cannot_be_built) {
    for (const subnet::fat_tree_shape& shape : {subnet::fat_tree_shape{0},
                                                {9, 2, 4},
                                                {4, 4},
                                                {4, 2, 5},
                                                {4, 2, 256},
                                                {49000},
                                                {1, 3, 254},
                                                {UINT64_MAX}}) {
        EXPECT_THROW(static_cast<void>(subnet::make_fat_tree(shape)), std::invalid_argument)
            << shape.hosts;
    }
}

} // namespace
} // namespace uhca::test
