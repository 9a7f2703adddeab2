// The kernel's ABI without librdmacm: the commands of older libraries, and malformed ones.

#include "support/connections.h"
#include "support/settings.h"

#include <algorithm>
#include <arpa/inet.h>
#include <fcntl.h>
#include <random>
#include <rdma/rdma_user_cm.h>
#include <sys/stat.h>

namespace uhca::test {
namespace {

std::uint64_t address_of(const void* object) {
    return reinterpret_cast<std::uintptr_t>(object);
}

sockaddr_in6 ipv4(std::uint32_t host, std::uint16_t port) {
    return {AF_INET, htons(port), htonl(host)};
}

struct commands : testing::Test {
    // The errno value, or 0.
    template <typename Body>
    [[nodiscard]] int issue(std::uint32_t number, const Body& body, std::size_t room = 0,
                            std::size_t size = sizeof(Body)) const {
        const struct {
            rdma_ucm_cmd_hdr header;
            Body body;
        } command{{number, static_cast<std::uint16_t>(size), static_cast<std::uint16_t>(room)},
                  body};
        return write(file.get(), &command, sizeof(command.header) + size) < 0 ? errno : 0;
    }

    template <typename Response, typename Body>
    [[nodiscard]] Response ask(std::uint32_t number, Body body) const {
        Response response{};
        body.response = address_of(&response);
        must(issue(number, body, sizeof(response)), "an rdma_cm command");
        return response;
    }

    [[nodiscard]] std::uint32_t create(std::uint16_t space) const {
        return ask<rdma_ucm_create_id_resp>(RDMA_USER_CM_CMD_CREATE_ID,
                                            rdma_ucm_create_id{.uid = 1, .ps = space})
            .id;
    }

    [[nodiscard]] rdma_ucm_event_resp next_event() const {
        EXPECT_TRUE(wait_readable(file.get()));
        return ask<rdma_ucm_event_resp>(RDMA_USER_CM_CMD_GET_EVENT, rdma_ucm_get_event{});
    }

    os::unique_fd file = os::open_file("/dev/infiniband/rdma_cm", O_RDWR | O_NONBLOCK);
};

TEST_F(commands, the_file_is_a_character_device_of_abi_4) {
    struct stat status{};
    ASSERT_EQ(fstat(file.get(), &status), 0);
    EXPECT_TRUE(S_ISCHR(status.st_mode));
    EXPECT_EQ(file_text("/sys/class/misc/rdma_cm/abi_version"), "4\n");
}

TEST_F(commands, those_from_before_af_ib_connect_and_join) {
    const device hca;
    const std::uint32_t server = create(RDMA_PS_TCP);
    const std::uint32_t client = create(RDMA_PS_TCP);
    const sockaddr_in6 place = ipv4(INADDR_LOOPBACK, 7100);
    ASSERT_EQ(issue(RDMA_USER_CM_CMD_BIND_IP, rdma_ucm_bind_ip{.addr = place, .id = server}), 0);
    ASSERT_EQ(issue(RDMA_USER_CM_CMD_LISTEN, rdma_ucm_listen{server}), 0);
    ASSERT_EQ(
        issue(RDMA_USER_CM_CMD_RESOLVE_IP, rdma_ucm_resolve_ip{.dst_addr = place, .id = client}),
        0);
    EXPECT_EQ(next_event().event, 0U);
    ASSERT_EQ(issue(RDMA_USER_CM_CMD_RESOLVE_ROUTE, rdma_ucm_resolve_route{client, 10'000}), 0);
    EXPECT_EQ(next_event().event, 2U);
    ASSERT_EQ(issue(RDMA_USER_CM_CMD_CONNECT, rdma_ucm_connect{{.qp_num = 9, .valid = 1}, client},
                    0, offsetof(rdma_ucm_connect, ece)),
              0);
    const auto route = ask<rdma_ucm_query_route_resp>(RDMA_USER_CM_CMD_QUERY_ROUTE,
                                                      rdma_ucm_query{.id = next_event().id});
    EXPECT_EQ(route.node_guid, hca.attributes().node_guid);
    EXPECT_EQ(std::tuple(route.num_paths, route.port_num, ntohs(route.ib_route[0].dlid),
                         ntohs(route.src_addr.sin6_port)),
              std::tuple(1U, 1, hca.lid(), 7100));

    const std::uint32_t member = create(RDMA_PS_UDP);
    ASSERT_EQ(issue(RDMA_USER_CM_CMD_BIND_IP, rdma_ucm_bind_ip{.addr = place, .id = member}), 0);
    const auto group = ask<rdma_ucm_create_id_resp>(
        RDMA_USER_CM_CMD_JOIN_IP_MCAST,
        rdma_ucm_join_ip_mcast{.uid = 5, .addr = ipv4(0xef000005, 0), .id = member});
    const rdma_ucm_event_resp joined = next_event();
    EXPECT_EQ(std::tuple(joined.event, joined.uid), std::tuple(12U, 5U));
    const auto reported = [&](std::uint32_t number, std::uint32_t id) {
        return ask<rdma_ucm_destroy_id_resp>(number, rdma_ucm_destroy_id{.id = id}).events_reported;
    };
    EXPECT_EQ(reported(RDMA_USER_CM_CMD_LEAVE_MCAST, group.id), 1U);
    EXPECT_EQ(reported(RDMA_USER_CM_CMD_DESTROY_ID, server), 1U);
    EXPECT_EQ(reported(RDMA_USER_CM_CMD_DESTROY_ID, client), 2U);
}

TEST_F(commands, malformed_ones_get_the_errors_that_linux_gives) {
    const std::uint32_t id = create(RDMA_PS_TCP);
    std::uint32_t response = 0;
    const std::uint64_t there = address_of(&response);
    EXPECT_EQ(issue(99, id), EINVAL);
    EXPECT_EQ(issue(RDMA_USER_CM_CMD_GET_OPTION, id), ENOSYS);
    EXPECT_EQ(issue(RDMA_USER_CM_CMD_LISTEN, id), EINVAL);
    EXPECT_EQ(issue(RDMA_USER_CM_CMD_LISTEN, rdma_ucm_listen{id + 1}), ENOENT);
    EXPECT_EQ(issue(RDMA_USER_CM_CMD_DISCONNECT, id), EINVAL);
    EXPECT_EQ(issue(RDMA_USER_CM_CMD_RESOLVE_ROUTE, rdma_ucm_resolve_route{id}), EINVAL);
    EXPECT_EQ(issue(RDMA_USER_CM_CMD_BIND, rdma_ucm_bind{id, 500}), EINVAL);
    EXPECT_EQ(issue(RDMA_USER_CM_CMD_CREATE_ID, rdma_ucm_create_id{1, 0, RDMA_PS_TCP}, 4), EFAULT);
    EXPECT_EQ(issue(RDMA_USER_CM_CMD_CREATE_ID, rdma_ucm_create_id{1, there, RDMA_PS_TCP}, 3),
              ENOSPC);
    EXPECT_EQ(issue(RDMA_USER_CM_CMD_CREATE_ID, rdma_ucm_create_id{1, there, 77}, 4), EINVAL);
    EXPECT_EQ(issue(RDMA_USER_CM_CMD_MIGRATE_ID, rdma_ucm_migrate_id{there, id, STDERR_FILENO}, 4),
              EINVAL);
    EXPECT_EQ(cm_ids().size(), 1U);
}

// Each command is well formed, and takes its fields from a few likely values.
TEST_F(commands, a_random_walk_harms_nothing_and_closing_the_file_ends_it_all) {
    std::mt19937 random{static_cast<std::uint32_t>(seed())};
    const auto one_of = [&](const auto& choices) { return choices[random() % choices.size()]; };
    const auto few = [&](unsigned count) { return static_cast<std::uint8_t>(random() % count); };
    std::vector<std::uint32_t> ids{0};
    std::array<std::uint32_t, 256> response{};
    const std::uint64_t there = address_of(response.data());
    constexpr std::array<std::uint16_t, 3> spaces{RDMA_PS_TCP, RDMA_PS_TCP, RDMA_PS_UDP};
    constexpr std::array<std::uint32_t, 4> hosts{INADDR_LOOPBACK, INADDR_LOOPBACK, 0, 0xef000001};
    std::set<std::uint32_t> events_seen;
    for (int step = long_run() ? 1'000'000 : 12'000; step > 0; --step) {
        const std::uint32_t id = one_of(ids);
        const sockaddr_in6 place = ipv4(one_of(hosts), 7200);
        const rdma_ucm_conn_param offer{
            .qp_num = few(50), .private_data_len = few(64), .valid = few(3)};
        const auto next = [&](std::uint32_t number, const auto& body) {
            return issue(number, body, sizeof(response)) == 0;
        };
        if (ids.size() < 8) {
            ids.push_back(create(one_of(spaces)));
        }
        const std::array<std::function<bool()>, 12> steps{
            [&] {
                return next(RDMA_USER_CM_CMD_BIND_IP, rdma_ucm_bind_ip{0, place, id}) &&
                       next(RDMA_USER_CM_CMD_LISTEN, rdma_ucm_listen{id, few(3)});
            },
            [&] { return next(RDMA_USER_CM_CMD_RESOLVE_IP, rdma_ucm_resolve_ip{{}, place, id}); },
            [&] { return next(RDMA_USER_CM_CMD_RESOLVE_ROUTE, rdma_ucm_resolve_route{id, 1000}); },
            [&] { return next(RDMA_USER_CM_CMD_CONNECT, rdma_ucm_connect{offer, id}); },
            [&] { return next(RDMA_USER_CM_CMD_ACCEPT, rdma_ucm_accept{1, offer, id}); },
            [&] {
                return few(4) == 0 && next(RDMA_USER_CM_CMD_REJECT, rdma_ucm_reject{id, few(200)});
            },
            [&] { return next(RDMA_USER_CM_CMD_DISCONNECT, id); },
            [&] { return next(RDMA_USER_CM_CMD_NOTIFY, rdma_ucm_notify{id, few(9)}); },
            [&] {
                return next(one_of(std::array{RDMA_USER_CM_CMD_QUERY, RDMA_USER_CM_CMD_QUERY_ROUTE,
                                              RDMA_USER_CM_CMD_INIT_QP_ATTR}),
                            rdma_ucm_query{there, id, few(4)});
            },
            [&] {
                return next(RDMA_USER_CM_CMD_JOIN_IP_MCAST,
                            rdma_ucm_join_ip_mcast{there, 1, place, id}) &&
                       few(2) == 0 &&
                       next(RDMA_USER_CM_CMD_LEAVE_MCAST, rdma_ucm_destroy_id{there, response[0]});
            },
            [&] {
                return few(4) == 0 && std::erase(ids, id) != 0 &&
                       next(RDMA_USER_CM_CMD_DESTROY_ID, rdma_ucm_destroy_id{there, id});
            },
            [&] {
                while (next(RDMA_USER_CM_CMD_GET_EVENT, there)) {
                    events_seen.insert(response[3]);
                    if (response[3] == 4) { // a request, with a new id
                        ids.push_back(response[2]);
                    }
                }
                return true;
            }};
        one_of(steps)();
    }
    EXPECT_TRUE(std::ranges::includes(events_seen, std::array{0U, 2U, 4U, 5U, 8U, 9U, 12U}))
        << testing::PrintToString(events_seen);
    EXPECT_FALSE(cm_ids().empty());
    file.reset();
    EXPECT_EQ(cm_ids(), std::vector<arguments>{});
}

} // namespace
} // namespace uhca::test
