// `uhca cable` on loopback: its keys and commands, and a listener that meets peers which misbehave.

#include "cable/machine.h"
#include "fabric/cable/frames.h"
#include "fabric/cable/key_file.h"
#include "fabric/cable/tls.h"
#include "ib/packet.h"
#include "ib/smp.h"
#include "support/status.h"

#include <arpa/inet.h>
#include <csignal>
#include <random>
#include <sys/socket.h>

namespace uhca::test {
namespace {

namespace fs = std::filesystem;
namespace wire = fabric::cable;
using stream = std::vector<std::byte>;
using wire::frame_kind;

os::unique_fd connect_to(const std::string& address) {
    os::unique_fd opened{os::checked(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket")};
    const timeval limit{.tv_sec = patience.count()};
    setsockopt(opened.get(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
    setsockopt(opened.get(), SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
    const sockaddr_in far{.sin_family = AF_INET,
                          .sin_port = htons(static_cast<std::uint16_t>(
                              std::stoi(address.substr(address.find(':') + 1)))),
                          .sin_addr{htonl(INADDR_LOOPBACK)}};
    os::checked(connect(opened.get(), reinterpret_cast<const sockaddr*>(&far), sizeof(far)),
                "connect");
    return opened;
}

bool gets_closed(const os::unique_fd& socket) {
    std::array<char, 4096> ignored{};
    ssize_t got = 0;
    while ((got = read(socket.get(), ignored.data(), ignored.size())) > 0) {
    }
    return got == 0 || errno == ECONNRESET;
}

stream framed(frame_kind kind, wire::bytes body) {
    stream made;
    wire::append_frame(made, {kind, body});
    return made;
}

// Has the key, and then says whatever the test likes.
class impostor {
public:
    impostor(const std::string& address, const std::string& key)
        : _context(wire::tls_side::client, wire::read_key(key)), _socket(connect_to(address)),
          _tls(_context, _socket.get()) {
        static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
        EXPECT_EQ(_tls.shake_hands(), wire::tls_stream::need::nothing);
    }

    // False once the listener has hung up.
    bool say(wire::bytes bytes) {
        try {
            return _tls.write(bytes).bytes == bytes.size();
        } catch (const wire::tls_failure&) {
            return false;
        }
    }
    void greet() {
        say(framed(frame_kind::hello, wire::bytes_of(wire::hello{.fabric = hw::be64{1}})));
        say(framed(frame_kind::port, wire::bytes_of(true)));
    }
    [[nodiscard]] bool is_hung_up_on() const { return gets_closed(_socket); }

private:
    wire::tls_context _context;
    os::unique_fd _socket;
    wire::tls_stream _tls;
};

stream packet_frame(const ib::packet_headers& headers, wire::bytes payload) {
    std::array<std::byte, ib::longest_packet> room{};
    return framed(frame_kind::packet, ib::encode({headers, payload}, room));
}

// As it arrives over its first link.
stream smp_frame(ib::mad smp) {
    ib::smp_header::hop_pointer.set(smp, 1);
    return packet_frame({.virtual_lane = ib::management_lane,
                         .dlid = ib::permissive_lid,
                         .slid = ib::permissive_lid,
                         .service = hw::transport::ud,
                         .kind = ib::operation::send_only,
                         .pkey = ib::default_pkey},
                        wire::bytes_of(smp));
}

ib::mad node_info_request() {
    return ib::make_directed_smp(ib::mad_method::get, ib::node_info::id, 0,
                                 std::array<std::uint8_t, 1>{1});
}

std::size_t tcp_sockets_of(const machine& owner) {
    const std::string process =
        "/proc/" + std::to_string(parse_status(owner.ask({"status", "--json"})).daemon_pid);
    const std::string tables = file_text(process + "/net/tcp") + file_text(process + "/net/tcp6");
    return std::ranges::count_if(fs::directory_iterator{process + "/fd"}, [&](const auto& entry) {
        std::error_code closed;
        const std::string target = read_symlink(entry.path(), closed);
        const std::string label = "socket:[";
        return target.starts_with(label) &&
               contains(tables,
                        " " + target.substr(label.size(), target.size() - label.size() - 1) + " ");
    });
}

class cable : public testing::Test {
protected:
    key_files keys;
    std::string key = keys.make("key");
    machine near{"near"};
};

TEST_F(cable, a_new_key_is_random_private_and_replaces_nothing) {
    const std::string text = file_text(key);
    EXPECT_EQ(text.size(), 65U);
    EXPECT_NE(text, file_text(keys.make("other")));
    EXPECT_EQ(fs::status(key).permissions(), fs::perms::owner_read | fs::perms::owner_write);
    EXPECT_EQ(run(near.uhca({"cable", "key", key})).status, 1);
    EXPECT_EQ(file_text(key), text);
}

TEST_F(cable, a_key_file_is_read_as_editors_save_it_and_otherwise_refused_unquoted) {
    const std::string digits = file_text(key).substr(0, 64);
    const auto saved = [&](const std::string& text) {
        std::ofstream{keys.path("saved")} << text;
        fs::permissions(keys.path("saved"), fs::perms::owner_all);
        return keys.path("saved");
    };
    std::string capitals = digits;
    std::ranges::transform(digits, capitals.begin(), [](char each) { return std::toupper(each); });
    for (const std::string& text :
         {digits, capitals, "\xef\xbb\xbf" + digits + "\r\n", " " + digits + "\n\n"}) {
        EXPECT_EQ(wire::read_key(saved(text)), wire::read_key(key));
    }
    for (const std::string& text :
         {std::string{}, digits.substr(1), digits + "00", digits.substr(1) + "g",
          digits.substr(2) + std::string(2, '\0'), digits + std::string(1U << 20, ' ')}) {
        const outcome result =
            run(near.uhca({"cable", "listen", "127.0.0.1:0", "--key", saved(text)}));
        EXPECT_TRUE(result.status == 1 && contains(result.err, "holds no key")) << result;
        EXPECT_FALSE(contains(result.err, digits.substr(2, 16)));
    }
    EXPECT_TRUE(
        contains(near.connect("127.0.0.1:1", keys.path("missing")).err, "missing: No such file"));
    fs::permissions(key, fs::perms::others_read, fs::perm_options::add);
    EXPECT_TRUE(contains(near.connect("127.0.0.1:1", key).err, "chmod 600"));
}

TEST_F(cable, nothing_listens_unless_asked_and_with_a_key) {
    EXPECT_EQ(run(near.uhca({"cable", "listen", "127.0.0.1:0"})).status, 2);
    for (const char* address :
         {"7471", ":7471", "127.0.0.1", "127.0.0.1:65536", "127.0.0.1:7x", "::1:7471"}) {
        EXPECT_EQ(run(near.uhca({"cable", "listen", address, "--key", key})).status, 2) << address;
    }
    EXPECT_EQ(tcp_sockets_of(near), 0U);

    const std::string address = near.listen(key);
    EXPECT_EQ(tcp_sockets_of(near), 1U);
    EXPECT_TRUE(near.shows({"status"}, address + ": listening"));
    EXPECT_TRUE(
        contains(run(near.uhca({"cable", "listen", address, "--key", key})).err, "already"));

    EXPECT_TRUE(succeeded(run(near.uhca({"cable", "remove", address}))));
    EXPECT_EQ(tcp_sockets_of(near), 0U);
    EXPECT_EQ(run(near.uhca({"cable", "remove", address})).status, 1);
}

TEST_F(cable, a_wrong_key_is_refused_and_logged_and_the_right_one_works_afterwards) {
    const std::string address = near.listen(key);
    const machine far{"far"};
    const outcome refused = far.connect(address, keys.make("wrong"));
    EXPECT_TRUE(refused.status == 1 && contains(refused.err, "the keys differ")) << refused;
    EXPECT_TRUE(near.logs("is refused: the keys differ"));
    EXPECT_FALSE(contains(far.ask({"status"}), "cable "));

    EXPECT_TRUE(succeeded(far.connect(address, key)));
    EXPECT_TRUE(contains(far.ask({"status"}), "link active"));
    const std::string all = near.ask({"status", "--json"}) + near.ask({"events"}) +
                            far.ask({"status", "--json"}) + far.ask({"events"});
    EXPECT_FALSE(contains(all, file_text(key).substr(0, 16)));
    EXPECT_TRUE(contains(all, R"("manager": "master")") &&
                contains(all, R"("manager": "standby")"));
}

TEST_F(cable, a_fabric_cannot_be_cabled_to_itself) {
    const std::string address = near.listen(key);
    const outcome refused = near.connect("localhost" + address.substr(address.find(':')), key);
    EXPECT_TRUE(refused.status == 1 && contains(refused.err, "the same fabric")) << refused;
}

TEST_F(cable, it_comes_up_by_itself_once_the_far_end_listens_again) {
    const std::string address = near.listen(key);
    EXPECT_TRUE(succeeded(run(near.uhca({"cable", "remove", address}))));
    const machine far{"far"};
    const outcome early = far.connect(address, key);
    EXPECT_TRUE(early.status == 0 && contains(early.err, "Connection refused")) << early;
    for (int round = 0; round < 2; ++round) {
        EXPECT_EQ(near.listen(key, address), address);
        EXPECT_TRUE(far.has_cable("active"));
        EXPECT_TRUE(succeeded(run(near.uhca({"cable", "remove", address}))));
        EXPECT_TRUE(far.has_cable("down"));
        EXPECT_TRUE(far.shows({"status"}, "manager: master"));
    }
}

TEST_F(cable, a_port_that_is_taken_down_takes_the_far_one_with_it) {
    const machine far{"far"};
    ASSERT_TRUE(succeeded(far.connect(near.listen(key), key)));
    const std::string port = "switch0:3";
    ASSERT_TRUE(near.shows({"status"}, port));
    ASSERT_TRUE(succeeded(run(near.uhca({"link", "down", port}))));
    EXPECT_TRUE(far.shows({"status"}, "link down: the port at the far end is down"));
    ASSERT_TRUE(succeeded(run(near.uhca({"link", "up", port}))));
    EXPECT_TRUE(far.has_cable("active") && near.has_cable("active"));
}

TEST_F(cable, local_traffic_needs_no_daemon_while_a_cable_is_up) {
    run_uhca({"cable", "connect", near.listen(key), "--key", key});
    ASSERT_TRUE(wait_until([] { return contains(run_uhca({"status"}), "link active"); }));
    const device hca;
    const endpoint sender{hca};
    const endpoint receiver{hca};
    // From port to port, and so through the switch that has the cable.
    sender.qp.connect(receiver.qp.address(2), {.port = 1});
    receiver.qp.connect(sender.qp.address(1), {.port = 2});
    const auto write = [&](std::uint64_t seed) {
        fill(sender.memory.bytes(), seed);
        sender.qp.post({.opcode = IBV_WR_RDMA_WRITE,
                        .pieces{sender.memory.whole()},
                        .remote = receiver.memory.remote()});
        return completes(sender.cq) && holds_pattern(receiver.memory.bytes(), seed);
    };
    ASSERT_TRUE(write(1));
    const pid_t daemon = status().daemon_pid;
    kill(daemon, SIGSTOP);
    EXPECT_TRUE(wait_until([&] {
        return field_of("/proc/" + std::to_string(daemon) + "/status", "State").starts_with('T');
    }));
    EXPECT_TRUE(write(2));
    kill(daemon, SIGCONT);
}

TEST_F(cable, silent_slow_and_foreign_peers_are_dropped_and_keep_nobody_out) {
    const std::string address = near.listen(key);
    std::vector<os::unique_fd> silent;
    while (silent.size() < 100) {
        silent.push_back(connect_to(address));
    }
    const os::unique_fd foreign = connect_to(address);
    const std::string_view request = "GET / HTTP/1.0\r\n\r\n";
    ASSERT_GT(write(foreign.get(), request.data(), request.size()), 0);
    EXPECT_TRUE(gets_closed(foreign));
    impostor slow{address, key};
    slow.greet();

    const machine far{"far"};
    EXPECT_TRUE(succeeded(far.connect(address, key)));
    // It never finishes its frame.
    const stream endless = framed(frame_kind::addresses, stream(wire::longest_frame_body));
    std::size_t said = 0;
    EXPECT_TRUE(wait_until([&] { return !slow.say(std::span{endless}.subspan(said++, 1)); }));
    EXPECT_TRUE(std::ranges::all_of(silent, gets_closed));
    for (const char* cause :
         {"too many connections", "TLS failed", "no greeting came", "silent for 3 seconds"}) {
        EXPECT_TRUE(near.logs(cause));
    }
    EXPECT_TRUE(far.has_cable("active"));
}

TEST_F(cable, each_kind_of_malformed_frame_is_refused_and_logged) {
    const std::string address = near.listen(key);
    const stream greeting = framed(frame_kind::hello, wire::bytes_of(wire::hello{}));
    const std::array overlong{hw::be32{1}, hw::be32{~0U}, hw::be32{}, hw::be32{}};
    const std::vector<std::tuple<bool, stream, std::string>> cases{
        {false, framed(frame_kind::pulse, {}), "sent no greeting"},
        {false, framed(frame_kind::hello, stream(16)), "another version"},
        {true, greeting, "a second greeting"},
        {true, framed(frame_kind{99}, {}), "kind 99"},
        {true, framed(frame_kind::packet, stream(5000)), "kind 4 with 5000 bytes"},
        {true, framed(frame_kind::addresses, wire::bytes_of(overlong)), "cut short"},
        {true, framed(frame_kind::addresses, stream(8)), "an impossible way"}};
    for (const auto& [greets, bytes, cause] : cases) {
        impostor peer{address, key};
        if (greets) {
            peer.greet();
        }
        peer.say(bytes);
        EXPECT_TRUE(peer.is_hung_up_on());
        EXPECT_TRUE(near.logs(cause));
    }
    impostor peer{address, key};
    peer.greet();
    stream damaged = smp_frame(node_info_request());
    damaged.back() ^= std::byte{1};
    peer.say(damaged);
    EXPECT_TRUE(near.logs("has brought a packet that"));
}

TEST_F(cable, a_peer_that_asks_and_never_reads_fills_no_memory) {
    impostor peer{near.listen(key), key};
    peer.greet();
    const std::string process =
        "/proc/" + std::to_string(parse_status(near.ask({"status", "--json"})).daemon_pid);
    const auto kibibytes_written = [&] {
        return std::stol(field_of(process + "/status", "RssAnon"));
    };
    stream requests;
    for (const stream one = smp_frame(node_info_request()); requests.size() < 1U << 20;) {
        requests.insert(requests.end(), one.begin(), one.end());
    }
    const auto flood = [&](int mebibytes) {
        while (mebibytes-- > 0 && peer.say(requests)) {
        }
    };
    const long at_first = kibibytes_written();
    flood(24);
    const long when_full = kibibytes_written();
    EXPECT_GT(when_full, at_first + 4096); // so the answers do pile up
    flood(40);
#ifndef __SANITIZE_ADDRESS__ // its quarantine holds freed memory
    EXPECT_LT(kibibytes_written(), when_full + 8192);
#endif
}

stream noise(std::mt19937_64& random, std::size_t size) {
    stream made(size);
    std::ranges::generate(
        made, [&] { return static_cast<std::byte>(random() % 3 == 0 ? random() : random() % 4); });
    return made;
}

// Anything but a Set: a peer with the key may manage the subnet, and so break it.
stream any_smp(std::mt19937_64& random) {
    ib::mad mad = node_info_request();
    for (int bytes = 0; bytes < 4; ++bytes) {
        mad.at(random() % 2 == 0 ? random() % 36 : 128 + (random() % 4)) =
            static_cast<std::uint8_t>(random() % 40);
    }
    return smp_frame(mad.method() == ib::mad_method::set ? node_info_request() : mad);
}

stream any_frame(std::mt19937_64& random) {
    if (random() % 2 == 0) {
        return any_smp(random);
    }
    if (random() % 100 == 0) {
        return framed(static_cast<frame_kind>(random() % 7), noise(random, random() % 80));
    }
    return packet_frame(
        {.dlid =
             static_cast<ib::lid>(random() % 2 == 0 ? random() % 5 : 0xc000 + (random() % 0x4000)),
         .slid = static_cast<ib::lid>(random() % 5),
         .has_grh = random() % 4 == 0,
         .service = static_cast<hw::transport>(random() % 4),
         .kind = static_cast<ib::operation>(random() % 21),
         .pkey = ib::default_pkey,
         .destination_qpn = static_cast<std::uint32_t>(random() >> (40 + (random() % 24))),
         .qkey = ib::general_services_qkey},
        noise(random, random() % 2 == 0 ? ib::mad_size : random() % 4097));
}

TEST_F(cable, fuzzed_frames_leave_the_fabric_working) {
    const std::string address = near.listen(key);
    std::mt19937_64 random{seed()};
    for (int connections = long_run() ? 2000 : 40; connections > 0; --connections) {
        impostor peer{address, key};
        peer.greet();
        for (int frames = 0; frames < 100 && peer.say(any_frame(random)); ++frames) {
        }
        peer.say(framed(frame_kind{0}, {}));
        ASSERT_TRUE(peer.is_hung_up_on());
    }
    const machine far{"far"};
    EXPECT_TRUE(succeeded(far.connect(address, key)));
    EXPECT_TRUE(near.has_cable("active"));
    EXPECT_TRUE(near.shows({"status"}, "port 2: active"));
}

} // namespace
} // namespace uhca::test
