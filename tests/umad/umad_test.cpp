// /dev/infiniband/umadN and issmN, and the MAD layer behind them, between a host's two ports.

#include "ib/smp.h"
#include "support/peer.h"
#include "support/settings.h"
#include "support/status.h"
#include "support/text.h"
#include "umad/umad_port.h"

#include <atomic>
#include <csignal>
#include <fcntl.h>
#include <filesystem>
#include <future>
#include <random>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

namespace uhca::test {
namespace {

using ib::mad_class;
using ib::mad_method;

constexpr mad_class vendor{0x09};
constexpr mad_class vendor_with_oui{0x33};
constexpr const char* first_umad = "/dev/infiniband/umad0";
constexpr const char* first_issm = "/dev/infiniband/issm0";
constexpr ib_mad_addr_t permissive{.lid = 0xffff};

agent_options server_of(mad_class kind) {
    return {.kind = kind, .methods = {mad_method::get}};
}

ib::mad own_node_info() {
    return ib::make_directed_smp(mad_method::get, ib::node_info::id, 0);
}

int error_after(long result) {
    return result < 0 ? errno : 0;
}

class umad : public testing::Test {
protected:
    umad_port client{1};
    umad_port server{2};
    std::uint32_t asker = client.add({.kind = vendor});
};

TEST_F(umad, each_file_is_the_character_device_that_sysfs_names) {
    for (const std::string name : {"umad0", "umad1", "issm0", "issm1"}) {
        const std::string path = "/dev/infiniband/" + name;
        const std::string folder = "/sys/class/infiniband_mad/" + name;
        struct stat by_name{};
        struct stat by_descriptor{};
        ASSERT_EQ(stat(path.c_str(), &by_name), 0);
        ASSERT_EQ(fstat(os::open_file(path, O_RDWR).get(), &by_descriptor), 0);
        EXPECT_TRUE(S_ISCHR(by_name.st_mode) && S_ISCHR(by_descriptor.st_mode));
        EXPECT_EQ(by_name.st_rdev, by_descriptor.st_rdev);
        EXPECT_EQ(file_text(folder + "/dev"),
                  "231:" + std::to_string(minor(by_name.st_rdev)) + "\n");
        EXPECT_EQ(file_text(folder + "/port"), name.back() == '0' ? "1\n" : "2\n");
        EXPECT_EQ(file_text(folder + "/ibdev"), "mthca0\n");
    }
    EXPECT_EQ(status().process(getpid()), nullptr) << "MADs need no verbs membership";
}

TEST_F(umad, smps_reach_the_agent_by_directed_route_and_by_lid) {
    const received own = client.ask(client.add({.kind = mad_class::subnet_directed_route}),
                                    permissive, own_node_info());
    EXPECT_EQ(ib::node_info::local_port.of(own.head().payload()), 1);

    const received far = client.ask(
        client.add({.kind = mad_class::subnet_lid_routed}), server.address(0),
        ib::make_mad(mad_class::subnet_lid_routed, 1, mad_method::get, ib::node_info::id));
    EXPECT_EQ(ib::node_info::local_port.of(far.head().payload()), 2);
    EXPECT_EQ(be16toh(far.from.lid), server.lid());
    EXPECT_EQ(far.from.qpn, 0U);
}

TEST_F(umad, any_class_reaches_its_agent_and_is_unsupported_without_one) {
    for (const mad_class kind : {vendor, vendor_with_oui, mad_class::congestion_control,
                                 mad_class::baseboard, mad_class::snmp}) {
        SCOPED_TRACE(static_cast<int>(kind));
        const ib::mad request = make_request(kind, mad_method::get);
        const ib::mad refusal = client.ask(asker, server.address(), request).head();
        EXPECT_EQ(refusal.method(), mad_method::get_response);
        EXPECT_EQ(refusal.status(), ib::mad_status::unsupported_attribute);

        const std::uint32_t agent = server.add(server_of(kind));
        client.send(asker, server.address(), request, {.timeout_ms = long_timeout_ms});
        const received arrived = server.receive();
        EXPECT_EQ(arrived.agent, agent);
        EXPECT_EQ(be16toh(arrived.from.lid), client.lid());
        EXPECT_EQ(be32toh(arrived.from.qpn), 1U);

        ib::mad response = ib::make_response(arrived.head());
        response.back() = 0x5a;
        server.reply(arrived, response);
        EXPECT_EQ(client.receive().head(), response);
    }
}

TEST_F(umad, agents_differ_by_method_version_and_oui) {
    const mad_class kind = vendor_with_oui;
    const std::array<agent_options, 4> wanted{
        {{.kind = kind, .methods = {mad_method::get}},
         {.kind = kind, .methods = {mad_method::set}},
         {.kind = kind, .methods = {mad_method::get}, .class_version = 2},
         {.kind = kind, .methods = {mad_method::get}, .oui = 0x0002c9}}};
    for (const agent_options& options : wanted) {
        const std::uint32_t agent = server.add(options);
        EXPECT_EQ(umad_port{2}.try_add(options), EINVAL);
        ib::mad request = make_request(kind, options.methods.front());
        ib::mad_header::class_version.set(request, options.class_version);
        ib::mad_header::oui.set(request, options.oui);
        client.send(asker, server.address(), request);
        EXPECT_EQ(server.receive().agent, agent);
    }
}

TEST_F(umad, bad_registrations_are_refused) {
    EXPECT_EQ(server.try_add({.kind = mad_class{0x50}}), EINVAL);
    EXPECT_EQ(server.try_add({.kind = vendor, .class_version = 0x83}), EINVAL);
    EXPECT_EQ(server.try_add({.kind = vendor, .rmpp_version = 1}), EINVAL);
    EXPECT_EQ(server.try_add({.kind = vendor_with_oui, .rmpp_version = 2}), EINVAL);

    const auto refusal = [this](ib_user_mad_reg_req2 wanted) {
        return error_after(ioctl(server.fd(), IB_USER_MAD_REGISTER_AGENT2, &wanted));
    };
    EXPECT_EQ(refusal({.qpn = 2, .mgmt_class = 0x09}), EINVAL);
    EXPECT_EQ(refusal({.qpn = 0, .mgmt_class = 0x09}), EINVAL);
    EXPECT_EQ(refusal({.qpn = 1, .mgmt_class = 0x81}), EINVAL);
    EXPECT_EQ(refusal({.qpn = 1, .mgmt_class = 0x33, .oui = 0}), EINVAL);

    ib_user_mad_reg_req2 unknown_flag{.qpn = 1, .mgmt_class = 0x09, .flags = 6};
    EXPECT_EQ(error_after(ioctl(server.fd(), IB_USER_MAD_REGISTER_AGENT2, &unknown_flag)), EINVAL);
    EXPECT_EQ(unknown_flag.flags, IB_USER_MAD_USER_RMPP);
    EXPECT_EQ(error_after(ioctl(server.fd(), IB_USER_MAD_REGISTER_AGENT, nullptr)), EFAULT);
    EXPECT_EQ(error_after(ioctl(server.fd(), _IO(RDMA_IOCTL_MAGIC, 0x7f))), ENOTTY);
    EXPECT_EQ(error_after(umad_unregister(server.fd(), 5)), EINVAL);
}

TEST_F(umad, a_file_holds_32_agents_and_reuses_their_ids) {
    for (std::uint32_t id = 0; id < 32; ++id) {
        ASSERT_EQ(server.add({.kind = vendor}), id);
    }
    EXPECT_EQ(server.try_add({.kind = vendor}), ENOMEM);
    ASSERT_EQ(umad_unregister(server.fd(), 7), 0);
    EXPECT_EQ(server.try_send(7, client.address(), make_request(vendor, mad_method::get)), EINVAL);
    EXPECT_EQ(server.add({.kind = vendor}), 7U);
}

TEST_F(umad, bad_writes_are_refused) {
    const ib::mad request = make_request(vendor, mad_method::send);
    EXPECT_EQ(client.try_send(32, server.address(), request), EINVAL);
    EXPECT_EQ(client.try_send(asker, server.address(), std::span{request}.first(35)), EINVAL);
    EXPECT_EQ(client.try_send(asker, server.address(), message_bytes(257, 1)), EINVAL);
    ib_mad_addr_t to = server.address();
    to.pkey_index = 64;
    EXPECT_EQ(client.try_send(asker, to, request), EINVAL);
    to = server.address();
    to.grh_present = 1;
    to.gid_index = 32;
    EXPECT_EQ(client.try_send(asker, to, request), EINVAL);
}

TEST_F(umad, the_short_header_serves_until_the_pkey_index_is_enabled) {
    const os::unique_fd file = os::open_file(first_umad, O_RDWR);
    ib_user_mad_reg_req wanted{.qpn = 0, .mgmt_class = 0x81, .mgmt_class_version = 1};
    ASSERT_EQ(ioctl(file.get(), IB_USER_MAD_REGISTER_AGENT, &wanted), 0);
    EXPECT_EQ(error_after(ioctl(file.get(), IB_USER_MAD_ENABLE_PKEY)), EINVAL);

    struct {
        ib_user_mad_hdr_old header;
        ib::mad smp;
    } packet{{.id = wanted.id, .timeout_ms = long_timeout_ms, .lid = 0xffff}, own_node_info()};
    static_assert(sizeof(packet) == 56 + 256);
    ASSERT_EQ(write(file.get(), &packet, sizeof(packet)), 312);
    EXPECT_EQ(error_after(read(file.get(), &packet, 311)), EINVAL);
    ASSERT_EQ(read(file.get(), &packet, sizeof(packet)), 312);
    EXPECT_EQ(packet.header.length, 312U);
    EXPECT_EQ(ib::node_info::port_count.of(packet.smp.payload()), 2);
}

TEST_F(umad, an_unanswered_request_is_repeated_and_then_comes_back) {
    std::ignore = server.add(server_of(vendor));
    const clock::time_point began = clock::now();
    client.send(asker, server.address(), make_request(vendor, mad_method::get, 77),
                {.timeout_ms = 10, .retries = 2});
    const received failed = client.receive();
    EXPECT_GE(clock::now() - began, std::chrono::milliseconds{30});
    EXPECT_EQ(failed.status, ETIMEDOUT);
    EXPECT_EQ(failed.bytes.size(), ib::mad_header::size);
    EXPECT_EQ(failed.head().transaction() & UINT32_MAX, 77U);

    for (int attempt = 0; attempt < 3; ++attempt) {
        const received late = server.receive();
        server.reply(late, ib::make_response(late.head()));
    }
    EXPECT_TRUE(server.stays_quiet());
    EXPECT_TRUE(client.stays_quiet());
}

TEST_F(umad, a_response_goes_to_the_agent_that_asked_and_only_from_where_it_asked) {
    const umad_port neighbour{1};
    const std::uint32_t other = neighbour.add({.kind = vendor});
    std::ignore = server.add(server_of(vendor));
    const ib::mad request = make_request(vendor, mad_method::get);
    client.send(asker, server.address(), request, {.timeout_ms = long_timeout_ms});
    const received first = server.receive();
    neighbour.send(other, server.address(), request, {.timeout_ms = long_timeout_ms});
    const received second = server.receive();

    server.reply(second, ib::make_response(second.head()));
    EXPECT_EQ(neighbour.receive().head().transaction(), second.head().transaction());
    neighbour.send(other, client.address(), ib::make_response(first.head()));
    EXPECT_TRUE(client.stays_quiet());
    server.reply(first, ib::make_response(first.head()));
    EXPECT_EQ(client.receive().head().transaction(), first.head().transaction());
}

TEST_F(umad, traps_are_repressed_and_reports_answered) {
    std::ignore = server.add({.kind = vendor, .methods = {mad_method::trap, mad_method::report}});
    for (const auto& [method, answer] : {std::pair{mad_method::trap, mad_method::trap_repress},
                                         {mad_method::report, mad_method::report_response}}) {
        client.send(asker, server.address(), make_request(vendor, method),
                    {.timeout_ms = long_timeout_ms});
        const received notice = server.receive();
        server.reply(notice, ib::make_response(notice.head()));
        EXPECT_EQ(client.receive().head().method(), answer);
    }
}

TEST_F(umad, a_wrong_qkey_is_not_delivered) {
    std::ignore = server.add(server_of(vendor));
    ib_mad_addr_t to = server.address();
    to.qkey = htobe32(5);
    client.send(asker, to, make_request(vendor, mad_method::get, 1));
    client.send(asker, server.address(), make_request(vendor, mad_method::get, 2));
    EXPECT_EQ(server.receive().head().transaction() & UINT32_MAX, 2U);
}

TEST_F(umad, a_global_route_and_the_service_level_arrive) {
    const auto gid_of = [](int number) {
        umad_port_t facts{};
        must(-umad_get_port(nullptr, number, &facts), "umad_get_port");
        umad_release_port(&facts);
        return umad_gid{.global = {facts.gid_prefix, facts.port_guid}};
    };
    std::ignore = server.add(server_of(vendor));
    ib_mad_addr_t to = server.address();
    to.sl = 3;
    to.grh_present = 1;
    to.traffic_class = 9;
    to.flow_label = htobe32(0x12345);
    to.ib_gid = gid_of(2);
    client.send(asker, to, make_request(vendor, mad_method::get));
    const ib_mad_addr_t from = server.receive().from;
    EXPECT_EQ(from.sl, 3);
    EXPECT_EQ(from.grh_present, 1);
    EXPECT_EQ(from.traffic_class, 9);
    EXPECT_EQ(be32toh(from.flow_label), 0x12345U);
    EXPECT_EQ(from.ib_gid.global.interface_id, gid_of(1).global.interface_id);
}

TEST_F(umad, many_requests_at_once_are_answered_in_order) {
    constexpr std::uint32_t count = 2000;
    for (std::uint32_t number = 0; number < count; ++number) {
        client.send(asker, server.address(), make_request(vendor, mad_method::get, number),
                    {.timeout_ms = long_timeout_ms});
    }
    for (std::uint32_t number = 0; number < count; ++number) {
        ASSERT_EQ(client.receive().head().transaction() & UINT32_MAX, number);
    }
    EXPECT_TRUE(client.stays_quiet());
}

TEST_F(umad, a_reader_that_does_not_read_has_a_bounded_queue_and_delays_nobody) {
    constexpr std::uint32_t sent = 15'000;
    std::ignore = server.add(server_of(vendor));
    for (std::uint32_t number = 0; number < sent; ++number) {
        client.send(asker, server.address(), make_request(vendor, mad_method::get, number));
    }
    EXPECT_EQ(client.ask(asker, server.address(), make_request(vendor, mad_method::set)).status,
              0U);

    // Its own request is answered although its queue is full, and the answer marks the end.
    server.send(0, client.address(), make_request(vendor, mad_method::set),
                {.timeout_ms = long_timeout_ms});
    std::uint32_t kept = 0;
    for (received next = server.receive(); !next.head().is_response(); next = server.receive()) {
        ASSERT_EQ(next.head().transaction() & UINT32_MAX, kept++);
    }
    EXPECT_GT(kept, 10'000U);
    EXPECT_LT(kept, sent);
}

TEST_F(umad, what_was_written_before_the_close_is_sent) {
    std::ignore = server.add(server_of(vendor));
    {
        const umad_port brief{1};
        brief.send(brief.add({.kind = vendor}), server.address(),
                   make_request(vendor, mad_method::get));
    }
    EXPECT_EQ(server.receive().head().method(), mad_method::get);
}

TEST_F(umad, agents_last_until_the_last_copy_of_the_descriptor_is_closed) {
    os::unique_fd copy;
    {
        const umad_port first{2};
        std::ignore = first.add(server_of(vendor));
        copy = os::duplicate(first.fd());
    }
    EXPECT_EQ(server.try_add(server_of(vendor)), EINVAL);
    client.send(asker, server.address(), make_request(vendor, mad_method::get));
    ASSERT_TRUE(wait_readable(copy.get()));
    std::array<std::byte, 1000> buffer{};
    EXPECT_EQ(read(copy.get(), buffer.data(), buffer.size()), 320);
    EXPECT_EQ(error_after(read(copy.get(), buffer.data(), buffer.size())), EAGAIN);
    close(copy.release());
    EXPECT_EQ(server.try_add(server_of(vendor)), 0);
}

TEST_F(umad, opening_and_closing_leaks_no_descriptor) {
    const auto count = [](const std::string& process) {
        return std::distance(std::filesystem::directory_iterator{"/proc/" + process + "/fd"}, {});
    };
    const std::string daemon = std::to_string(status().daemon_pid);
    const auto [ours, daemons] = std::pair{count("self"), count(daemon)};
    for (int round = 0; round < 50; ++round) {
        std::ignore = umad_port{1}.add(server_of(vendor));
    }
    EXPECT_LE(count("self"), ours);
    EXPECT_LE(count(daemon), daemons);
}

TEST_F(umad, a_forked_child_uses_the_file_and_its_death_frees_only_its_own) {
    peer child{[this](const channel& parent) {
        const ib::mad request = make_request(vendor, mad_method::get);
        EXPECT_TRUE(client.ask(asker, server.address(), request).head().is_response());
        const umad_port own{2};
        std::ignore = own.add(server_of(vendor));
        parent.notify();
        parent.await();
    }};
    child.await();
    EXPECT_EQ(server.try_add(server_of(vendor)), EINVAL);
    child.kill();
    EXPECT_TRUE(wait_until([this] { return server.try_add(server_of(vendor)) == 0; }));
    client.send(asker, server.address(), make_request(vendor, mad_method::get));
    EXPECT_EQ(server.receive().head().method(), mad_method::get);
}

TEST_F(umad, a_vfork_child_that_closes_every_descriptor_leaves_the_parent_its_files) {
    // NOLINTBEGIN: what programs do, though POSIX forbids it.
    const pid_t pid = vfork();
    if (pid == 0) {
        for (int fd = 3; fd < 64; ++fd) {
            close(fd);
        }
        _exit(0);
    }
    // NOLINTEND
    child_process child{pid};
    ASSERT_EQ(child.wait(), 0);
    EXPECT_EQ(client.ask(asker, server.address(), make_request(vendor, mad_method::get)).status,
              0U);
}

// Runs `blocking` in a thread, and signals that until the call returns.
int error_when_interrupted(const std::function<long()>& blocking) {
    struct sigaction ignoring{};
    ignoring.sa_handler = [](int) {};
    sigaction(SIGUSR1, &ignoring, nullptr);
    std::atomic<int> error = -1;
    std::jthread caller{[&] { error = error_after(blocking()); }};
    std::ignore = wait_until([&] {
        pthread_kill(caller.native_handle(), SIGUSR1);
        return error != -1;
    });
    return error;
}

TEST_F(umad, a_blocked_read_can_be_interrupted_and_cancelled) {
    const os::unique_fd file = os::open_file(first_umad, O_RDWR);
    // Not on the reader's stack, where a cancellation would leave AddressSanitizer's marks behind.
    std::array<std::byte, 320> buffer{};
    const auto read_one = [&] { return read(file.get(), buffer.data(), buffer.size()); };
    EXPECT_EQ(error_when_interrupted(read_one), EINTR);

    std::atomic<bool> has_returned = false;
    std::jthread reader{[&] {
        read_one();
        has_returned = true;
    }};
    pthread_cancel(reader.native_handle());
    reader.join();
    EXPECT_FALSE(has_returned);
}

TEST_F(umad, other_pipes_keep_bytes_that_look_like_tokens) {
    const os::pipe_ends ends = os::make_pipe();
    std::array<std::uint8_t, 8> bytes{0xf9, 0xf9};
    ASSERT_EQ(write(ends.write.get(), bytes.data(), 2), 2);
    EXPECT_EQ(read(ends.read.get(), bytes.data(), bytes.size()), 2);
}

class issm : public umad {
protected:
    [[nodiscard]] bool says_is_sm() const {
        const received answer = client.ask(
            _smps, permissive, ib::make_directed_smp(mad_method::get, ib::port_info::id, 1));
        return (ib::port_info::capabilities.of(answer.head().payload()) &
                ib::port_capability::is_sm) != 0;
    }

private:
    std::uint32_t _smps = client.add({.kind = mad_class::subnet_directed_route});
};

TEST_F(issm, the_port_says_is_sm_while_one_holder_has_it_open) {
    EXPECT_FALSE(says_is_sm());
    const int held = open(first_issm, O_NONBLOCK);
    EXPECT_TRUE(says_is_sm());
    EXPECT_EQ(error_after(open(first_issm, O_NONBLOCK)), EAGAIN);
    EXPECT_EQ(error_when_interrupted([] { return open(first_issm, O_RDONLY); }), EINTR);

    std::future<int> next = std::async([] { return open(first_issm, O_RDONLY); });
    EXPECT_EQ(next.wait_for(glance), std::future_status::timeout);
    close(held);
    const int taken_over = next.get();
    EXPECT_TRUE(says_is_sm());
    close(taken_over);
    EXPECT_FALSE(says_is_sm());
}

TEST_F(issm, it_outlasts_exec_and_ends_with_its_holder) {
    command holder{{"sh", "-c", "exec sleep 100 3</dev/infiniband/issm0"}};
    const std::string name = "/proc/" + std::to_string(holder.process().pid()) + "/comm";
    ASSERT_TRUE(wait_until([&] { return file_text(name) == "sleep\n"; }));
    EXPECT_TRUE(says_is_sm());
    holder.process().kill();
    EXPECT_TRUE(wait_until([this] { return !says_is_sm(); }));
}

// Random bytes behind headers that are nearly right, for every decoder that a MAD can reach.
ib::mad random_mad(std::mt19937_64& random, mad_class kind) {
    constexpr std::array<std::uint8_t, 10> methods{1, 1, 1, 2, 3, 5, 0x12, 0x15, 0x81, 0x92};
    constexpr std::array<std::uint8_t, 6> edges{0, 0, 0, 1, 2, 0xff};
    ib::mad made{};
    const bool is_sparse = random() % 4 != 0;
    for (std::uint8_t& byte : made) {
        byte = is_sparse ? edges.at(random() % edges.size()) : static_cast<std::uint8_t>(random());
    }
    ib::mad_header::base_version.set(made, 1);
    ib::mad_header::management_class.set(made, kind);
    ib::mad_header::class_version.set(made, static_cast<std::uint8_t>(1 + (random() % 2)));
    ib::mad_header::method.set(made, mad_method{methods.at(random() % methods.size())});
    ib::mad_header::transaction.set(made, random() % 4);
    ib::mad_header::attribute.set(made, static_cast<ib::mad_attribute>(random() % 0x40));
    if (random() % 2 == 0) {
        ib::mad_header::status.set(made, {});
        ib::mad_header::modifier.set(made, static_cast<std::uint32_t>(random() % 3));
    }
    if (ib::has_oui(kind)) {
        ib::mad_header::oui.set(made, test_oui);
    }
    if (made.is_directed() && random() % 4 != 0) {
        ib::smp_header::hop_pointer.set(made, 0);
        ib::smp_header::directed_slid.set(made, ib::permissive_lid);
        ib::smp_header::directed_dlid.set(made, ib::permissive_lid);
    }
    return made;
}

// On a fabric of its own, which the Sets among them reconfigure.
TEST(mad_fuzz, random_mads_leave_the_daemon_answering) {
    const umad_port sender{1};
    const umad_port receiver{2};
    std::ignore = receiver.add({.kind = vendor_with_oui,
                                .methods = {mad_method::get, mad_method::set, mad_method::send},
                                .rmpp_version = 1});
    const std::uint32_t agent = sender.add({});
    const std::array<std::uint16_t, 4> lids{sender.lid(), receiver.lid(), 1, 0xffff};

    std::mt19937_64 random{seed()};
    const int rounds = long_run() ? 200'000 : 4000;
    for (const mad_class kind :
         {vendor_with_oui, mad_class::subnet_administration, mad_class::performance,
          mad_class::device_management, mad_class::communication, mad_class::subnet_lid_routed,
          mad_class::subnet_directed_route}) {
        for (int round = 0; round < rounds; ++round) {
            ib_mad_addr_t to = sender.address(ib::qpn_of(kind));
            to.lid = htobe16(lids.at(random() % lids.size()));
            sender.send(agent, to, random_mad(random, kind));
        }
    }
    EXPECT_EQ(umad_unregister(sender.fd(), static_cast<int>(agent)), 0);
    EXPECT_EQ(status().hosts.size(), 1U);
}

} // namespace
} // namespace uhca::test
