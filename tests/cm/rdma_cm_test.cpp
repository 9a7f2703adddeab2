// /dev/infiniband/rdma_cm through librdmacm.

#include "cm/rig.h"
#include "support/peer.h"
#include "support/scratch_folder.h"
#include "support/settings.h"

#include <csignal>
#include <fcntl.h>
#include <infiniband/sa.h>
#include <iomanip>
#include <netdb.h>

namespace uhca::test {
namespace {

constexpr std::uint16_t port = 7000;
const address localhost{"127.0.0.1", port};
const address other_host{"127.0.0.2", port};
const address anywhere{"0.0.0.0", port};

std::string text_of(const sockaddr* socket) {
    std::array<char, NI_MAXHOST> host{};
    std::array<char, NI_MAXSERV> service{};
    getnameinfo(socket, sizeof(sockaddr_in6), host.data(), host.size(), service.data(),
                service.size(), NI_NUMERICHOST | NI_NUMERICSERV);
    return std::string{host.data()} + " " + service.data();
}

std::string padded(std::string text, std::size_t size) {
    text.resize(size);
    return text;
}

struct rdma_cm : testing::Test {
    static void TearDownTestSuite() { EXPECT_EQ(cm_ids(), std::vector<arguments>{}); }

    void connect_on_localhost() {
        listener = server.events.listening(anywhere);
        client.id = client.events.routed(localhost);
        connect(client, server);
    }

    [[nodiscard]] int bind_error(address local, rdma_port_space space = RDMA_PS_TCP) const {
        return errno_of(rdma_bind_addr(server.events.id(space).get(), local.get()));
    }

    // The status of the rejection.
    [[nodiscard]] int refusal_at(const address& to, rdma_port_space space = RDMA_PS_TCP) const {
        const cm_id id = client.events.routed(to, space);
        must(try_connect(id, offer_of(client.qp.number())), "rdma_connect");
        return client.events.expect(RDMA_CM_EVENT_REJECTED).status;
    }

    device hca;
    party client{hca};
    party server{hca};
    cm_id listener;
};

TEST_F(rdma_cm, a_connection_carries_parameters_private_data_and_messages) {
    listener = server.events.listening(anywhere);
    client.id = client.events.routed(localhost);
    const ibv_sa_path_rec& path = *client.id->route.path_rec;
    EXPECT_EQ(ntohs(path.dlid), hca.lid());
    EXPECT_EQ(path.mtu, hca.chip() == hw::chip::tavor ? IBV_MTU_1024 : IBV_MTU_2048);

    rdma_conn_param offer = offer_of(client.qp.number(), "hello");
    offer.retry_count = 15;
    offer.rnr_retry_count = 3;
    ASSERT_EQ(try_connect(client.id, offer), 0);
    const cm_event request = server.accept("welcome");
    EXPECT_EQ(request.listen_id, listener.get());
    EXPECT_EQ(request.private_data, padded("hello", 56));
    const rdma_conn_param& told = request.param.conn;
    EXPECT_EQ(
        std::tuple(told.qp_num, told.responder_resources, told.initiator_depth, told.retry_count),
        std::tuple(client.qp.number(), 1, 2, 7));
    EXPECT_EQ(client.establish().private_data, padded("welcome", 196));
    server.events.expect(RDMA_CM_EVENT_ESTABLISHED);

    EXPECT_EQ(text_of(rdma_get_local_addr(server.id.get())), "127.0.0.1 7000");
    EXPECT_EQ(text_of(rdma_get_peer_addr(server.id.get())),
              text_of(rdma_get_local_addr(client.id.get())));
    EXPECT_EQ(server.qp.query().rnr_retry, 3);
    EXPECT_EQ(server.qp.query().path_mtu, path.mtu);
    EXPECT_TRUE(carries(client, server, 1));
    EXPECT_TRUE(carries(server, client, 2));
    ASSERT_EQ(cm_ids("established").size(), 2U);
    EXPECT_EQ(std::stoul(cm_ids("established")[0].at(6), nullptr, 16), server.qp.number());
}

TEST_F(rdma_cm, no_listener_gives_rejected_with_status_8) {
    EXPECT_EQ(refusal_at(localhost), 8);
    listener = server.events.bound(anywhere);
    EXPECT_EQ(refusal_at(localhost), 8);
    listener = server.events.listening(anywhere, RDMA_PS_UDP);
    EXPECT_EQ(refusal_at(localhost), 8);
    listener = server.events.listening(anywhere);
    EXPECT_EQ(refusal_at({"::1", port}), 8);
}

TEST_F(rdma_cm, an_unknown_address_gives_addr_error_and_the_id_can_try_again) {
    const cm_id id = client.events.id();
    address nobody{"192.0.2.77", port};
    ASSERT_EQ(rdma_resolve_addr(id.get(), nullptr, nobody.get(), cm_channel::timeout), 0);
    EXPECT_EQ(client.events.expect(RDMA_CM_EVENT_ADDR_ERROR).status, -EHOSTUNREACH);
    ASSERT_EQ(rdma_resolve_addr(id.get(), nullptr, address{localhost}.get(), cm_channel::timeout),
              0);
    client.events.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
    EXPECT_EQ(bind_error(nobody), EADDRNOTAVAIL);
}

TEST_F(rdma_cm, an_unknown_gid_gives_route_error) {
    ibv_gid nobody = hca.gid();
    nobody.raw[9] ^= 0x55;
    const cm_id id = client.events.addressed({nobody, RDMA_IB_IP_PS_TCP | port});
    ASSERT_EQ(rdma_resolve_route(id.get(), cm_channel::timeout), 0);
    EXPECT_LT(client.events.expect(RDMA_CM_EVENT_ROUTE_ERROR).status, 0);
}

TEST_F(rdma_cm, a_wildcard_and_a_specific_address_conflict_in_either_order) {
    const address any_v6{"::", port};
    for (const auto& [first, second] : {std::pair{anywhere, localhost},
                                        {localhost, anywhere},
                                        {localhost, localhost},
                                        {any_v6, localhost},
                                        {anywhere, any_v6}}) {
        listener = server.events.listening(first);
        EXPECT_EQ(bind_error(second), EADDRINUSE);
        EXPECT_EQ(bind_error(second, RDMA_PS_UDP), 0);
        listener.reset();
        EXPECT_EQ(bind_error(second), 0);
    }
}

TEST_F(rdma_cm, listeners_on_two_addresses_of_one_port_each_get_their_own) {
    listener = server.events.listening(localhost);
    const cm_id second = server.events.id();
    ASSERT_EQ(try_option(second, RDMA_OPTION_ID_AFONLY, 1), 0);
    ASSERT_EQ(rdma_bind_addr(second.get(), address{"::", port}.get()), 0);
    ASSERT_EQ(rdma_listen(second.get(), 0), 0);
    EXPECT_NE(listener->verbs, nullptr);
    EXPECT_EQ(second->verbs, nullptr);
    client.id = client.events.routed({"::1", port});
    ASSERT_EQ(try_connect(client.id, offer_of(client.qp.number())), 0);
    EXPECT_EQ(server.accept().listen_id, second.get());
    EXPECT_EQ(text_of(rdma_get_local_addr(server.id.get())), "::1 7000");
}

TEST_F(rdma_cm, an_ipv6_wildcard_takes_ipv4_too) {
    listener = server.events.listening({"::", port});
    client.id = client.events.routed(localhost);
    connect(client, server);
    EXPECT_TRUE(carries(client, server, 1));
}

TEST_F(rdma_cm, reuseaddr_shares_a_port_until_one_listens) {
    std::array ids{server.events.id(), server.events.id()};
    for (const cm_id& id : ids) {
        ASSERT_EQ(try_option(id, RDMA_OPTION_ID_REUSEADDR, 1), 0);
        ASSERT_EQ(rdma_bind_addr(id.get(), address{localhost}.get()), 0);
    }
    EXPECT_EQ(errno_of(rdma_listen(ids[0].get(), 0)), EADDRINUSE);
    ids[1] = server.events.id();
    EXPECT_EQ(errno_of(rdma_listen(ids[0].get(), 0)), 0);
    ASSERT_EQ(try_option(ids[1], RDMA_OPTION_ID_REUSEADDR, 1), 0);
    EXPECT_EQ(errno_of(rdma_bind_addr(ids[1].get(), address{localhost}.get())), EADDRINUSE);
}

TEST_F(rdma_cm, a_port_is_free_again_while_its_connections_live) {
    connect_on_localhost();
    listener.reset();
    listener = server.events.listening(anywhere);
    EXPECT_TRUE(carries(client, server, 1));
    EXPECT_NE(rdma_get_src_port(server.events.bound({"0.0.0.0", 0}).get()), 0);
}

TEST_F(rdma_cm, a_request_waits_a_moment_for_a_server_that_listens_again) {
    connect_on_localhost();
    listener.reset();
    const cm_id early = client.events.routed(localhost);
    const cm_id again = server.events.bound(anywhere);
    const clock::time_point start = clock::now();
    ASSERT_EQ(try_connect(early, offer_of(1)), 0);
    static_cast<void>(client.events.is_quiet());
    ASSERT_EQ(rdma_listen(again.get(), 0), 0);
    if (clock::now() - start < std::chrono::milliseconds{400}) { // or else a rejection is right
        cm_closer{}(server.events.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id);
    }
}

TEST_F(rdma_cm, a_server_that_has_stopped_listening_rejects_in_the_end) {
    connect_on_localhost();
    listener.reset();
    EXPECT_EQ(refusal_at(localhost), 8);
}

TEST_F(rdma_cm, too_much_private_data_is_einval_and_changes_nothing) {
    const std::string bytes(255, 'x');
    const auto first = [&](std::size_t count) { return std::string_view{bytes}.substr(0, count); };
    listener = server.events.listening(anywhere);
    client.id = client.events.routed(localhost);
    EXPECT_EQ(try_connect(client.id, offer_of(1, first(57))), EINVAL);
    ASSERT_EQ(try_connect(client.id, offer_of(1, first(56))), 0);
    server.id.reset(server.events.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id);
    EXPECT_EQ(try_accept(server.id, offer_of(2, first(197))), EINVAL);
    EXPECT_EQ(errno_of(rdma_reject(server.id.get(), bytes.data(), 149)), EINVAL);
    ASSERT_EQ(rdma_reject(server.id.get(), bytes.data(), 148), 0);
    const cm_event rejected = client.events.expect(RDMA_CM_EVENT_REJECTED);
    EXPECT_EQ(rejected.status, 28);
    EXPECT_EQ(rejected.private_data, first(148));
    EXPECT_EQ(try_connect(client.events.routed(localhost, RDMA_PS_UDP), offer_of(1, first(181))),
              EINVAL);
}

TEST_F(rdma_cm, options_reach_the_qp_and_bad_ones_are_refused) {
    listener = server.events.listening(anywhere);
    client.id = client.events.addressed(localhost);
    EXPECT_EQ(try_option(client.id, RDMA_OPTION_ID_TOS, std::uint8_t{0x20}), 0);
    EXPECT_EQ(try_option(client.id, RDMA_OPTION_ID_ACK_TIMEOUT, std::uint8_t{11}), 0);
    EXPECT_EQ(try_option(client.id, RDMA_OPTION_ID_ACK_TIMEOUT, std::uint8_t{32}), EINVAL);
    EXPECT_EQ(try_option(client.id, RDMA_OPTION_ID_TOS, 0), EINVAL);
    EXPECT_EQ(try_option(client.id, RDMA_OPTION_ID_AFONLY, 1), EINVAL);
    EXPECT_EQ(try_option(client.id, 77, 1), ENOSYS);
    ASSERT_EQ(rdma_resolve_route(client.id.get(), cm_channel::timeout), 0);
    client.events.expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
    connect(client, server);
    EXPECT_EQ(client.qp.query().timeout, 11);
}

TEST_F(rdma_cm, notify_establishes_before_the_rtu) {
    listener = server.events.listening(anywhere);
    client.id = client.events.routed(localhost);
    ASSERT_EQ(try_connect(client.id, offer_of(client.qp.number())), 0);
    server.accept();
    ASSERT_EQ(rdma_notify(server.id.get(), IBV_EVENT_COMM_EST), 0);
    server.events.expect(RDMA_CM_EVENT_ESTABLISHED);
    EXPECT_EQ(errno_of(rdma_notify(server.id.get(), IBV_EVENT_COMM_EST)), EISCONN);
    client.establish();
    EXPECT_TRUE(server.events.is_quiet());
}

TEST_F(rdma_cm, af_ib_connects_by_gid_and_has_all_the_private_data) {
    const address second_port{hca.gid(2), RDMA_IB_PS_IB | port};
    listener = server.events.listening(second_port, RDMA_PS_IB);
    EXPECT_EQ(listener->port_num, 2);
    EXPECT_EQ(bind_error(second_port, RDMA_PS_IB), EADDRINUSE);
    EXPECT_EQ(bind_error(second_port, RDMA_PS_TCP), EPROTONOSUPPORT);
    EXPECT_EQ(refusal_at({hca.gid(1), RDMA_IB_PS_IB | port}, RDMA_PS_IB), 8);

    const std::string bytes(92, 'x');
    client.id = client.events.routed(second_port, RDMA_PS_IB);
    ASSERT_EQ(try_connect(client.id, offer_of(client.qp.number(), bytes)), 0);
    EXPECT_EQ(server.accept().private_data, bytes);
    client.establish();
    EXPECT_EQ(server.qp.query().port_num, 2);
    EXPECT_TRUE(carries(client, server, 1));
}

TEST_F(rdma_cm, the_ib_port_space_connects_uc_and_refuses_another_transport) {
    const auto uc_id = [](const cm_channel& events, int flags) {
        address place = localhost;
        rdma_addrinfo wanted{
            .ai_flags = flags, .ai_qp_type = IBV_QPT_UC, .ai_port_space = RDMA_PS_IB};
        (flags == 0 ? wanted.ai_dst_addr : wanted.ai_src_addr) = place.get();
        (flags == 0 ? wanted.ai_dst_len : wanted.ai_src_len) = sizeof(sockaddr_in);
        rdma_cm_id* made = nullptr;
        must(rdma_create_ep(&made, &wanted, nullptr, nullptr), "rdma_create_ep");
        must(rdma_migrate_id(made, events.get()), "rdma_migrate_id");
        return cm_id{made};
    };
    party uc_client{hca, IBV_QPT_UC};
    party uc_server{hca, IBV_QPT_UC};
    const cm_id waiting = uc_id(uc_server.events, RAI_PASSIVE);
    ASSERT_EQ(rdma_listen(waiting.get(), 0), 0);
    EXPECT_EQ(refusal_at(localhost, RDMA_PS_IB), 9);
    uc_client.id = uc_id(uc_client.events, 0);
    connect(uc_client, uc_server);
    EXPECT_TRUE(carries(uc_client, uc_server, 1));
}

TEST_F(rdma_cm, a_datagram_client_learns_its_servers_qp) {
    for (const rdma_port_space space : {RDMA_PS_UDP, RDMA_PS_IPOIB}) {
        party asker{hca, IBV_QPT_UD};
        party answerer{hca, IBV_QPT_UD};
        asker.id = asker.events.routed(localhost, space);
        ASSERT_EQ(try_connect(asker.id, offer_of(0)), 0);
        EXPECT_EQ(asker.events.expect(RDMA_CM_EVENT_UNREACHABLE).status, 1);

        const cm_id waiting = answerer.events.listening(anywhere, space);
        asker.id = asker.events.routed(localhost, space);
        asker.bring_up();
        ASSERT_EQ(try_connect(asker.id, offer_of(0, "where")), 0);
        EXPECT_EQ(answerer.accept("here").private_data, padded("where", 180));
        cm_event found = asker.events.expect(RDMA_CM_EVENT_ESTABLISHED);
        EXPECT_EQ(found.private_data, padded("here", 136));
        rdma_ud_param& way = found.param.ud;
        EXPECT_EQ(way.qkey, space == RDMA_PS_UDP ? RDMA_UDP_QKEY : 0xb1bU);
        EXPECT_TRUE(
            carries(asker, answerer, 1,
                    {own(ibv_create_ah(hca.pd(), &way.ah_attr)).get(), way.qp_num, way.qkey}));
    }
}

TEST_F(rdma_cm, ip_groups_map_to_gids_and_carry_datagrams) {
    const std::array<std::tuple<rdma_port_space, const char*, const char*>, 3> groups{
        {{RDMA_PS_UDP, "239.1.2.3", "ff12:4001:ffff::f01:203"},
         {RDMA_PS_IPOIB, "224.0.1.9", "ff12:401b:ffff::109"},
         {RDMA_PS_IPOIB, "ff05::1:3", "ff12:601b:ffff::1:3"}}};
    for (const auto& [space, ip, mgid] : groups) {
        address group{ip, 0};
        party sender{hca, IBV_QPT_UD};
        party member{hca, IBV_QPT_UD};
        rdma_ud_param way{};
        for (party* end : {&member, &sender}) {
            end->id = end->events.addressed(group, space);
            end->bring_up();
            rdma_cm_join_mc_attr_ex wanted{RDMA_CM_JOIN_MC_ATTR_ADDRESS |
                                               RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
                                           end == &sender ? RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER
                                                          : RDMA_MC_JOIN_FLAG_FULLMEMBER,
                                           group.get()};
            ASSERT_EQ(rdma_join_multicast_ex(end->id.get(), &wanted, end), 0);
            way = end->events.expect(RDMA_CM_EVENT_MULTICAST_JOIN).param.ud;
            EXPECT_EQ(way.private_data, end);
        }
        const ibv_gid& gid = way.ah_attr.grh.dgid;
        std::array<char, INET6_ADDRSTRLEN> text{};
        EXPECT_STREQ(inet_ntop(AF_INET6, &gid, text.data(), text.size()), mgid);
        ASSERT_EQ(ibv_attach_mcast(member.qp.get(), &gid, way.ah_attr.dlid), 0);
        EXPECT_TRUE(
            carries(sender, member, 1,
                    {own(ibv_create_ah(hca.pd(), &way.ah_attr)).get(), way.qp_num, way.qkey}));
        ASSERT_EQ(ibv_detach_mcast(member.qp.get(), &gid, way.ah_attr.dlid), 0);
        EXPECT_EQ(rdma_leave_multicast(member.id.get(), group.get()), 0);
        EXPECT_EQ(rdma_leave_multicast(sender.id.get(), group.get()), 0);
    }
}

TEST_F(rdma_cm, leaving_a_group_withdraws_its_event) {
    address group{"239.9.9.9", 0};
    const cm_id id = client.events.bound(localhost, RDMA_PS_UDP);
    ASSERT_EQ(rdma_join_multicast(id.get(), group.get(), nullptr), 0);
    ASSERT_TRUE(wait_readable(client.events.get()->fd));
    ASSERT_EQ(rdma_leave_multicast(id.get(), group.get()), 0);
    EXPECT_TRUE(client.events.is_quiet());
}

TEST_F(rdma_cm, a_channel_is_readable_exactly_while_it_has_events) {
    const int fd = client.events.get()->fd;
    ASSERT_EQ(fcntl(fd, F_SETFL, O_NONBLOCK), 0);
    rdma_cm_event* event = nullptr;
    EXPECT_EQ(errno_of(rdma_get_cm_event(client.events.get(), &event)), EAGAIN);
    std::array ids{client.events.id(), client.events.id(), client.events.id()};
    for (const cm_id& id : ids) {
        ASSERT_EQ(rdma_resolve_addr(id.get(), nullptr, address{localhost}.get(), 1), 0);
    }
    ids[0].reset();
    EXPECT_EQ(client.events.expect(RDMA_CM_EVENT_ADDR_RESOLVED).id, ids[1].get());
    EXPECT_TRUE(wait_readable(fd));
    ids[2].reset();
    EXPECT_TRUE(client.events.is_quiet());
    EXPECT_EQ(errno_of(rdma_get_cm_event(client.events.get(), &event)), EAGAIN);
}

TEST_F(rdma_cm, a_signal_ends_a_wait_and_so_does_cancellation) {
    struct waiter {
        rdma_event_channel* events;
        std::atomic<int> error = 0;
    } shared{client.events.get()};
    const auto wait_for_ever = [](void* argument) -> void* {
        for (auto& own = *static_cast<waiter*>(argument);;) {
            rdma_cm_event* event = nullptr;
            own.error = errno_of(rdma_get_cm_event(own.events, &event));
        }
    };
    struct sigaction ignoring{};
    ignoring.sa_handler = [](int) {};
    sigaction(SIGUSR1, &ignoring, nullptr);
    pthread_t thread{};
    ASSERT_EQ(pthread_create(&thread, nullptr, wait_for_ever, &shared), 0);
    EXPECT_TRUE(
        wait_until([&] { return pthread_kill(thread, SIGUSR1) == 0 && shared.error == EINTR; }));
    EXPECT_EQ(bind_error(localhost), 0); // the waiter holds up no other command
    pthread_cancel(thread);
    void* result = nullptr;
    pthread_join(thread, &result);
    EXPECT_EQ(result, PTHREAD_CANCELED);
    EXPECT_NE(client.events.addressed(localhost), nullptr);
}

TEST_F(rdma_cm, destroying_an_id_waits_for_the_events_that_it_reported) {
    cm_id id = client.events.addressed(localhost);
    ASSERT_EQ(rdma_resolve_route(id.get(), cm_channel::timeout), 0);
    rdma_cm_event* event = nullptr;
    ASSERT_EQ(rdma_get_cm_event(client.events.get(), &event), 0);
    std::atomic<bool> is_destroyed = false;
    const std::jthread destroying{[&] {
        id.reset();
        is_destroyed = true;
    }};
    EXPECT_FALSE(wait_until([&] { return is_destroyed.load(); }, glance));
    rdma_ack_cm_event(event);
}

TEST_F(rdma_cm, an_id_migrates_with_its_waiting_events) {
    const cm_channel first;
    listener = first.listening(anywhere);
    client.id = client.events.routed(localhost);
    ASSERT_EQ(try_connect(client.id, offer_of(client.qp.number())), 0);
    ASSERT_TRUE(wait_readable(first.get()->fd));
    ASSERT_EQ(rdma_migrate_id(listener.get(), server.events.get()), 0);
    EXPECT_TRUE(first.is_quiet());
    server.accept();
    client.establish();
    server.events.expect(RDMA_CM_EVENT_ESTABLISHED);
}

TEST_F(rdma_cm, destroying_a_listener_rejects_its_waiting_requests) {
    listener = server.events.listening(anywhere);
    client.id = client.events.routed(localhost);
    ASSERT_EQ(try_connect(client.id, offer_of(client.qp.number())), 0);
    ASSERT_TRUE(wait_readable(server.events.get()->fd));
    listener.reset();
    EXPECT_EQ(client.events.expect(RDMA_CM_EVENT_REJECTED).status, 28);
    EXPECT_TRUE(server.events.is_quiet());
}

// One test for the two things that take seconds.
TEST_F(rdma_cm, time_wait_ends_and_a_request_past_the_backlog_comes_again) {
    connect_on_localhost();
    ASSERT_EQ(rdma_disconnect(client.id.get()), 0);
    server.events.expect(RDMA_CM_EVENT_DISCONNECTED);
    ASSERT_EQ(rdma_disconnect(server.id.get()), 0);
    client.events.expect(RDMA_CM_EVENT_DISCONNECTED);

    const cm_channel callers;
    const cm_channel busy;
    const address narrow{"127.0.0.1", port + 1};
    const cm_id waiting = busy.listening(narrow, RDMA_PS_TCP, 2);
    const std::array ids{callers.routed(narrow), callers.routed(narrow), callers.routed(narrow)};
    std::uint32_t qpn = 100;
    for (const cm_id& id : ids) {
        ASSERT_EQ(try_connect(id, offer_of(++qpn)), 0);
    }
    EXPECT_EQ(cm_ids("req-received").size(), 2U);
    for (qpn = 101; qpn <= 103; ++qpn) {
        const cm_event request = busy.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
        EXPECT_EQ(request.param.conn.qp_num, qpn);
        cm_closer{}(request.id);
    }
    client.events.expect(RDMA_CM_EVENT_TIMEWAIT_EXIT);
    server.events.expect(RDMA_CM_EVENT_TIMEWAIT_EXIT);
}

// On another host, as librdmacm would give a child its parent's context of this one.
TEST_F(rdma_cm, a_killed_peer_gives_disconnected_and_its_listener_goes) {
    const auto serve = [](const channel& parent) {
        const device own;
        party end{own};
        const cm_id waiting = end.events.listening(anywhere);
        parent.notify();
        end.accept();
        end.events.expect(RDMA_CM_EVENT_ESTABLISHED);
        parent.meet();
        parent.await();
    };
    peer victim{serve, add_host("other")};
    victim.await();
    client.id = client.events.routed(other_host);
    ASSERT_EQ(try_connect(client.id, offer_of(client.qp.number())), 0);
    client.establish();
    victim.meet();
    victim.kill();
    EXPECT_EQ(client.events.expect(RDMA_CM_EVENT_DISCONNECTED).status, 0);
    EXPECT_EQ(refusal_at(other_host), 8);
}

TEST_F(rdma_cm, a_childs_close_and_exit_leave_the_parents_connection_alone) {
    connect_on_localhost();
    peer child{[&](const channel&) { close(client.events.get()->fd); }};
    child.join();
    EXPECT_TRUE(server.events.is_quiet());
    EXPECT_TRUE(carries(client, server, 1));
    client.id.reset();
    server.events.expect(RDMA_CM_EVENT_DISCONNECTED);
}

ibv_path_data path_between(const ibv_gid& from, const ibv_gid& to, std::uint32_t role) {
    return {.flags = role | IBV_PATH_FLAG_BIDIRECTIONAL, .path{.dgid = to, .sgid = from}};
}

template <typename Paths>
int try_paths(const cm_id& id, Paths paths) {
    return try_option(id, RDMA_OPTION_IB_PATH, paths, RDMA_OPTION_IB);
}

TEST_F(rdma_cm, a_program_can_bring_its_own_path) {
    listener = server.events.listening(anywhere);
    client.id = client.events.addressed(localhost);
    ibv_path_data own =
        path_between(hca.gid(), hca.gid(), IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY);
    EXPECT_EQ(try_paths(client.id, own), EINVAL);
    own.path.dlid = own.path.slid = htons(hca.lid());
    own.path.pkey = 0xffff;
    own.path.mtu = IBV_MTU_512;
    own.path.qosclass_sl = htons(3);
    own.path.packetlifetime = 13;
    ASSERT_EQ(try_paths(client.id, own), 0);
    client.events.expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
    connect(client, server);
    const ibv_qp_attr values = server.qp.query();
    EXPECT_EQ(std::tuple(values.path_mtu, values.ah_attr.sl, values.timeout),
              std::tuple(IBV_MTU_512, 3, 14));
    EXPECT_TRUE(carries(client, server, 1));
}

TEST_F(rdma_cm, a_lap_for_a_qp_that_is_not_connected_is_rejected) {
    connect_on_localhost();
    server.qp.move_to(IBV_QPS_RESET);
    ASSERT_EQ(try_paths(client.id, path_between(hca.gid(2), hca.gid(2), IBV_PATH_FLAG_ALTERNATE)),
              0);
    EXPECT_EQ(client.events.expect(RDMA_CM_EVENT_ROUTE_ERROR).status, 3);
    EXPECT_EQ(client.qp.query().path_mig_state, IBV_MIG_MIGRATED);
}

using capture = rdma_cm;

TEST_F(capture, tshark_decodes_all_eleven_messages) {
    const scratch_folder folder;
    const std::string file = folder.path() / "cm.pcap";
    command recorder{{uhca_binary(), "capture", "-w", file}};
    ASSERT_TRUE(wait_until([&] { return contains(recorder.err(), "capturing"); }));

    EXPECT_EQ(refusal_at(localhost), 8);
    const cm_id datagrams = client.events.routed(localhost, RDMA_PS_UDP);
    ASSERT_EQ(try_connect(datagrams, offer_of(0)), 0);
    client.events.expect(RDMA_CM_EVENT_UNREACHABLE);
    listener = server.events.listening(anywhere);
    client.id = client.events.routed(localhost);
    ASSERT_EQ(try_connect(client.id, offer_of(client.qp.number())), 0);
    const auto fields = [&](const std::string& filter, const arguments& names) {
        arguments words{"tshark", "-r", file, "-Y", filter, "-T", "fields"};
        for (const std::string& name : names) {
            words = words + arguments{"-e", name};
        }
        return run(words).out;
    };
    // Left waiting, the request comes again and gets an MRA.
    ASSERT_TRUE(wait_until([&] {
        return !fields("infiniband.mad.mgmtclass == 7 && infiniband.mad.attributeid == 0x11",
                       {"frame.number"})
                    .empty();
    }));
    server.accept();
    client.establish();
    server.events.expect(RDMA_CM_EVENT_ESTABLISHED);
    ASSERT_EQ(try_paths(client.id, path_between(hca.gid(2), hca.gid(2), IBV_PATH_FLAG_ALTERNATE)),
              0);
    client.events.expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
    server.id.reset();
    client.events.expect(RDMA_CM_EVENT_DISCONNECTED);
    client.id.reset();
    EXPECT_TRUE(cm_ids("established").empty());
    recorder.process().signal(SIGINT);
    recorder.finish();

    const std::string seen =
        fields("infiniband.mad.mgmtclass == 7 && !_ws.malformed",
               {"_ws.col.Info", "infiniband.cm.rej.reason", "infiniband.cm.rep.localqpn",
                "infiniband.cm.req.serviceid.dport", "infiniband.cm.req.ip_cm.dip4"});
    std::ostringstream reply;
    reply << "ConnectReply\t\t0x" << std::hex << std::setfill('0') << std::setw(6)
          << server.qp.number();
    for (const std::string& part : arguments{
             "ConnectRequest\t\t\t0x1b58\t127.0.0.1", "MsgRcptAck", "ConnectReject\t0x0008",
             reply.str(), "ReadyToUse", "DisconnectRequest", "DisconnectReply", "ServiceIDResReq\t",
             "ServiceIDResReqResp", "LoadAlternatePath", "AlternatePathResponse"}) {
        EXPECT_TRUE(contains(seen, part)) << part << " in\n" << seen;
    }
}

// Between two hosts. The server takes no part in loading the path, and echoes what it gets.
class migration : public rdma_cm, public testing::WithParamInterface<bool> {
protected:
    static constexpr std::uint64_t rounds = 20;

    static void serve(const channel& parent) {
        const device own;
        party end{own};
        const cm_id waiting = end.events.listening(anywhere);
        parent.send(own.gid(2));
        end.accept();
        end.events.expect(RDMA_CM_EVENT_ESTABLISHED);
        parent.notify();
        for (std::uint64_t round = 0; round < rounds; ++round) {
            end.qp.receive({end.memory.piece(0, page_bytes)});
            ASSERT_TRUE(completes(end.cq));
            ASSERT_TRUE(holds_pattern(end.memory.bytes(0, page_bytes), round));
        }
        EXPECT_EQ(end.qp.query().port_num, 2);
        end.events.expect(RDMA_CM_EVENT_DISCONNECTED);
        ASSERT_EQ(rdma_disconnect(end.id.get()), 0);
    }

    void load_alternate(const ibv_gid& theirs) const {
        must(try_paths(client.id, path_between(hca.gid(2), theirs, IBV_PATH_FLAG_ALTERNATE)),
             "rdma_set_option");
        client.events.expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
        EXPECT_EQ(client.id->route.num_paths, 2);
    }

    [[nodiscard]] bool hears_of_migration() const {
        std::optional<ibv_async_event> event = hca.next_event();
        while (event && event->event_type != IBV_EVENT_PATH_MIG) {
            event = hca.next_event();
        }
        return event.has_value();
    }
};

TEST_P(migration, follows_an_alternate_path_from_the_cm) {
    const bool by_lap = GetParam();
    peer other{serve, add_host("other")};
    const auto second_gid = other.receive<ibv_gid>();
    client.id = client.events.routed(other_host);
    ASSERT_EQ(try_option(client.id, RDMA_OPTION_ID_ACK_TIMEOUT, std::uint8_t{10}), 0);
    if (!by_lap) {
        load_alternate(second_gid);
    }
    ASSERT_EQ(try_connect(client.id, offer_of(client.qp.number())), 0);
    client.establish();
    other.await();
    if (by_lap) {
        load_alternate(second_gid);
    }
    for (std::uint64_t round = 0; round < rounds; ++round) {
        if (round == rounds / 2) {
            EXPECT_EQ(client.qp.query().port_num, 1);
            run_uhca({"link", "down", "other:1"});
        }
        fill(client.memory.bytes(0, page_bytes), round);
        client.qp.post({.pieces{client.memory.piece(0, page_bytes)}});
        ASSERT_TRUE(completes(client.cq));
    }
    EXPECT_TRUE(hears_of_migration());
    EXPECT_EQ(client.qp.query().port_num, 2);
    if (by_lap) { // the CM finds the path either way
        EXPECT_EQ(rdma_notify(client.id.get(), IBV_EVENT_PATH_MIG), 0);
    }
    ASSERT_EQ(rdma_disconnect(client.id.get()), 0);
    EXPECT_EQ(client.events.expect(RDMA_CM_EVENT_DISCONNECTED).status, 0);
    other.join();
    run_uhca({"link", "up", "other:1"});
}

INSTANTIATE_TEST_SUITE_P(by_lap, migration, testing::Bool());

} // namespace
} // namespace uhca::test

// librdmacm loses the event of a thread that is cancelled, and a route that it is given twice.
// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] const char* __lsan_default_suppressions() {
    return "leak:rdma_get_cm_event\n";
}
