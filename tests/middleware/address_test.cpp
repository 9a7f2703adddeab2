// Address translation, through the C calls and `uhca addr`. ctest starts it in scripts/isolated.sh.

#include "cm/ip_address.h"
#include "support/network.h"
#include "support/settings.h"
#include "support/text.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <rapidcheck/gtest.h>
#include <set>
#include <uhca/address.h>

namespace uhca::test {
namespace {

using cm::ip_address;
using nlohmann::json;
using texts = std::set<std::string>;

texts addresses_of(const char* host, std::uint8_t port = 1) {
    std::array<sockaddr_storage, 64> found{};
    const int count = uhca_list_addresses(host, port, found.data(), found.size());
    EXPECT_GE(count, 0) << uhca_last_error();
    texts all;
    for (const sockaddr_storage& each : std::span{found}.first(std::max(count, 0))) {
        all.insert(ip_address::from_socket(reinterpret_cast<const sockaddr&>(each)).value().text());
    }
    return all;
}

std::string text_of(const ibv_gid& gid) {
    return std::bit_cast<ip_address>(gid).text();
}

std::string gid_of(const char* host, std::size_t port = 1) {
    std::array<uhca_port, 2> ports{};
    EXPECT_EQ(uhca_list_ports(host, ports.data(), ports.size()), 2);
    return text_of(ports.at(port - 1).gid);
}

// The GID, or else errno's name.
std::string resolved(const std::string& address) {
    const sockaddr_storage storage = ip_address::parse(address).value().to_socket();
    ibv_gid gid{};
    return uhca_resolve_ip(reinterpret_cast<const sockaddr*>(&storage), &gid) == 0
               ? text_of(gid)
               : strerrorname_np(errno);
}

arguments on(const std::string& host, const arguments& words) {
    return arguments{uhca_binary(), "run", "--node", host, "--"} + words;
}

// Keeps a host in a namespace while it lives.
struct resident : command {
    resident(const network_namespace& network, const std::string& host)
        : command(network.inside(on(host, {"sh", "-c", "echo in; exec sleep infinity"}))) {
        EXPECT_TRUE(wait_until([&] { return !out().empty(); })) << err();
    }
};

TEST(ports, are_those_that_verbs_shows) {
    const device hca;
    std::array<uhca_port, 3> ports{};
    ASSERT_EQ(uhca_list_ports(nullptr, ports.data(), ports.size()), 2);
    for (const std::uint8_t number : std::array<std::uint8_t, 2>{1, 2}) {
        const uhca_port& port = ports.at(number - 1);
        ibv_gid gid{};
        ASSERT_EQ(ibv_query_gid(hca.pd()->context, number, 0, &gid), 0);
        EXPECT_EQ(port.port_num, number);
        EXPECT_EQ(port.ca_guid, ibv_get_device_guid(hca.pd()->context->device));
        EXPECT_EQ(port.port_guid, gid.global.interface_id);
        EXPECT_EQ(text_of(port.gid), text_of(gid));
    }
}

TEST(ports, are_counted_beyond_the_capacity) {
    std::array<uhca_port, 2> ports{};
    EXPECT_EQ(uhca_list_ports(nullptr, nullptr, 0), 2);
    EXPECT_EQ(uhca_list_ports(nullptr, ports.data(), 1), 2);
    EXPECT_EQ(ports[0].port_num, 1);
    EXPECT_EQ(ports[1].port_num, 0);
}

TEST(addresses, of_the_namespace_belong_to_its_first_host) {
    EXPECT_EQ(addresses_of(nullptr), (texts{"127.0.0.1", "::1", "10.77.0.1", "fd77::1"}));
    EXPECT_EQ(addresses_of(nullptr, 2), texts{});
    for (const char* own : {"127.0.0.1", "127.0.1.1", "::1", "10.77.0.1", "::ffff:10.77.0.1"}) {
        EXPECT_EQ(resolved(own), gid_of(nullptr)) << own;
    }
    for (const char* nobodys : {"10.77.0.2", "fd77::2", "0.0.0.0", "224.0.0.1"}) {
        EXPECT_EQ(resolved(nobodys), "EHOSTUNREACH") << nobodys;
    }
}

TEST(addresses, of_further_hosts_are_on_loopback_and_last) {
    add_host("second");
    add_host("third");
    add_host("second");
    EXPECT_EQ(addresses_of("second"), texts{"127.0.0.2"});
    EXPECT_EQ(addresses_of("third"), texts{"127.0.0.3"});
    EXPECT_EQ(resolved("127.0.0.3"), gid_of("third"));
    EXPECT_EQ(run_uhca({"addr", "--node", "third", "127.0.0.1"}), gid_of(nullptr) + " node0:1\n");
}

TEST(addresses, follow_the_namespace) {
    const network_namespace network;
    const resident host{network, "changing"};
    const auto becomes = [](const texts& expected) {
        return wait_until([&] { return addresses_of("changing") == expected; });
    };
    EXPECT_TRUE(becomes({"127.0.0.1", "::1"}));
    network.add_interface("new0", "10.1.0.1/24");
    EXPECT_TRUE(wait_until([] { return resolved("10.1.0.1") == gid_of("changing"); }));
    network.ip({"address", "add", "fd01::1/64", "dev", "new0", "nodad"});
    EXPECT_TRUE(wait_until([] { return resolved("fd01::1") == gid_of("changing"); }));
    network.ip({"link", "delete", "new0"});
    EXPECT_TRUE(becomes({"127.0.0.1", "::1"}));
    EXPECT_EQ(resolved("10.1.0.1"), "EHOSTUNREACH");
}

TEST(addresses, on_loopback_mean_something_only_in_their_namespace) {
    const network_namespace network;
    const resident first{network, "inner"};
    const resident second{network, "inner2"};
    EXPECT_EQ(run_uhca({"addr", "--node", "inner2", "::1"}), gid_of("inner") + " inner:1\n");
    EXPECT_EQ(run_uhca({"addr", "--node", "inner", "127.0.0.2"}), gid_of("inner2") + " inner2:1\n");
    EXPECT_EQ(run_uhca({"addr", "--node", "inner", "10.77.0.1"}), gid_of(nullptr) + " node0:1\n");
    EXPECT_NE(resolved("127.0.0.2"), gid_of("inner2"));
}

TEST(addresses, move_to_the_second_port_while_the_first_is_down) {
    const network_namespace network;
    network.add_interface("new0", "10.2.0.1/24");
    const resident host{network, "bonded"};
    run_uhca({"link", "down", "bonded:1"});
    EXPECT_EQ(resolved("10.2.0.1"), gid_of("bonded", 2));
    run_uhca({"link", "up", "bonded:1"});
    EXPECT_TRUE(wait_until([] { return resolved("10.2.0.1") == gid_of("bonded", 1); }));
}

// A namespace's veth pair goes with it, which shows at the far end.
TEST(namespaces, end_when_their_last_process_does) {
    const network_namespace outer;
    {
        const network_namespace inner = outer.sibling();
        outer.connect("link0", "10.3.0.1/24", inner, "10.3.0.2/24");
        const resident host{inner, "passing"};
        EXPECT_EQ(resolved("10.3.0.2"), gid_of("passing"));
    }
    EXPECT_TRUE(wait_until(
        [&] { return !contains(run(outer.inside({"cat", "/proc/net/dev"})).out, "link0"); }));
    EXPECT_EQ(addresses_of("passing"), texts{});
}

TEST(namespaces, keep_the_order_of_their_hosts_while_empty) {
    const network_namespace network;
    ASSERT_TRUE(succeeded(run(network.inside(on("early", {"true"})))));
    ASSERT_TRUE(wait_until([] { return addresses_of("early").empty(); }));
    const resident late{network, "late"};
    EXPECT_EQ(addresses_of("late"), texts{"127.0.0.2"});
    EXPECT_EQ(addresses_of("early"), (texts{"127.0.0.1", "::1"}));
}

TEST(namespaces, are_seen_when_a_member_enters_one_by_itself) {
    const network_namespace network;
    network.add_interface("new0", "10.4.0.1/24");
    EXPECT_EQ(run(network.inside({uhca_binary(), "addr", "10.4.0.1"})).out,
              gid_of(nullptr) + " node0:1\n");
}

TEST(hardware_addresses, end_in_their_gid) {
    const std::array<std::uint8_t, UHCA_HARDWARE_ADDRESS_BYTES> address{
        0x80, 0, 0x04, 0x05, 0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0, 0x02, 0xc9, 0x02, 0, 0, 0, 0x06};
    ibv_gid gid{};
    ASSERT_EQ(uhca_resolve_hardware_address(address.data(), address.size(), &gid), 0);
    EXPECT_EQ(text_of(gid), "fe80::2:c902:0:6");
    const ip_address own = ip_address::parse(gid_of(nullptr, 2)).value();
    EXPECT_EQ(run_uhca({"addr", fmt::format("80:00:04:05:{:02X}", fmt::join(own.bytes, ":"))}),
              own.text() + " node0:2\n");
    EXPECT_EQ(uhca_resolve_hardware_address(address.data(), 6, &gid), -1);
    EXPECT_EQ(errno, EINVAL);
}

TEST(command, prints_json) {
    const json ports = json::parse(run_uhca({"addr", "--node", "node0", "--json"}));
    std::array<uhca_port, 2> listed{};
    ASSERT_EQ(uhca_list_ports(nullptr, listed.data(), listed.size()), std::ssize(ports));
    EXPECT_EQ(ports[0]["gid"], gid_of(nullptr));
    EXPECT_EQ(ports[1]["port"], 2);
    EXPECT_EQ(ports[1]["port_guid"], fmt::format("0x{:016x}", be64toh(listed[1].port_guid)));
    const json expected{{"address", "10.77.0.1"}, {"interface", "net0"}};
    EXPECT_EQ(std::ranges::count(ports[0]["addresses"], expected), 1) << ports;
    EXPECT_EQ(json::parse(run_uhca({"addr", "--json", "fd77::1"})),
              (json{{"gid", gid_of(nullptr)}, {"host", "node0"}, {"port", 1}}));
}

TEST(command, names_what_is_wrong) {
    for (const auto& [words, status, cause] :
         {std::tuple{arguments{"10.9.9.9"}, 1, "no port has the address 10.9.9.9"},
          {{"--node", "nobody"}, 1, "no host 'nobody'"},
          {{"10.77.0"}, 2, "neither an IP address"},
          {{"80:00:04:05:fe:80:00:00:00:00:00:00:00:02:c9:02:00:00:00:0g"}, 2, "neither"},
          {{"\x1b[2J"}, 2, "\\x1b"}}) {
        const outcome result = run(arguments{uhca_binary(), "addr"} + words);
        EXPECT_EQ(result.status, status) << result;
        EXPECT_TRUE(contains(result.err, cause)) << result;
    }
}

TEST(calls, refuse_bad_arguments) {
    const auto refusal = [](int result) { return result == -1 ? errno : 0; };
    const sockaddr local{.sa_family = AF_UNIX};
    ibv_gid gid{};
    EXPECT_EQ(refusal(uhca_resolve_ip(&local, &gid)), EAFNOSUPPORT);
    EXPECT_EQ(refusal(uhca_resolve_ip(nullptr, &gid)), EINVAL);
    EXPECT_EQ(refusal(uhca_list_ports(nullptr, nullptr, 1)), EINVAL);
    EXPECT_EQ(refusal(uhca_list_addresses(nullptr, 3, nullptr, 0)), ENODEV);
    EXPECT_EQ(refusal(uhca_list_ports("nobody", nullptr, 0)), ENODEV);
    EXPECT_TRUE(contains(uhca_last_error(), "nobody"));
}

RC_GTEST_PROP(ip_addresses, survive_text_and_sockets,
              (std::array<std::uint8_t, 16> bytes, bool v4)) {
    const ip_address address = ip_address::from_bytes(std::span{bytes}.first(v4 ? 4 : 16)).value();
    RC_ASSERT(ip_address::parse(address.text()).value().bytes == address.bytes);
    for (const int family : {AF_UNSPEC, AF_INET6}) {
        const sockaddr_storage storage = address.to_socket(1, family);
        RC_ASSERT(
            ip_address::from_socket(reinterpret_cast<const sockaddr&>(storage)).value().bytes ==
            address.bytes);
    }
    const auto bit = *rc::gen::inRange(0U, 128U);
    ip_address other = address;
    other.bytes.at(bit / 8) ^= static_cast<std::uint8_t>(0x80U >> (bit % 8));
    RC_ASSERT(address.shared_prefix(other) == bit);
}

} // namespace
} // namespace uhca::test
