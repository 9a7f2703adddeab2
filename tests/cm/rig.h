// Owners for librdmacm's objects. The QPs are the tests' own, so that each step can be seen.
#pragma once

#include "support/connections.h"

#include <arpa/inet.h>
#include <cstring>
#include <infiniband/ib.h>
#include <rdma/rdma_cma.h>

namespace uhca::test {

// The errno of a librdmacm call, or 0.
[[nodiscard]] inline int errno_of(int result) {
    return result == 0 ? 0 : errno;
}

struct address : sockaddr_storage {
    address(const std::string& ip, std::uint16_t port) : sockaddr_storage{} {
        sockaddr_in v4{AF_INET, htons(port)};
        sockaddr_in6 v6{AF_INET6, htons(port)};
        if (inet_pton(AF_INET, ip.c_str(), &v4.sin_addr) == 1) {
            std::memcpy(get(), &v4, sizeof(v4));
        } else {
            must(inet_pton(AF_INET6, ip.c_str(), &v6.sin6_addr) - 1, "inet_pton");
            std::memcpy(get(), &v6, sizeof(v6));
        }
    }
    address(const ibv_gid& gid, std::uint64_t service) : sockaddr_storage{} {
        sockaddr_ib made{AF_IB, 0xffff, 0, std::bit_cast<ib_addr>(gid), htobe64(service), ~0ULL};
        std::memcpy(get(), &made, sizeof(made));
    }

    [[nodiscard]] sockaddr* get() { return reinterpret_cast<sockaddr*>(this); }
};

struct cm_closer {
    void operator()(rdma_cm_id* id) const { EXPECT_EQ(errno_of(rdma_destroy_id(id)), 0); }
    void operator()(rdma_event_channel* events) const { rdma_destroy_event_channel(events); }
};
using cm_id = std::unique_ptr<rdma_cm_id, cm_closer>;

struct cm_event : rdma_cm_event {
    std::string private_data;
};

class cm_channel {
public:
    [[nodiscard]] rdma_event_channel* get() const { return _events.get(); }
    [[nodiscard]] bool is_quiet() const { return !wait_readable(get()->fd, glance); }

    // The next event, acknowledged. Throws if it is of another type.
    cm_event expect(rdma_cm_event_type type) const { // NOLINT(modernize-use-nodiscard)
        rdma_cm_event* event = nullptr;
        if (!wait_readable(get()->fd) || rdma_get_cm_event(get(), &event) != 0) {
            throw std::runtime_error(std::string{"no "} + rdma_event_str(type));
        }
        const rdma_conn_param& given = event->param.conn;
        cm_event copy{*event,
                      {static_cast<const char*>(given.private_data), given.private_data_len}};
        rdma_ack_cm_event(event);
        if (copy.event != type) {
            throw std::runtime_error(std::string{rdma_event_str(copy.event)} + " with status " +
                                     std::to_string(copy.status) + " instead of " +
                                     rdma_event_str(type));
        }
        return copy;
    }

    [[nodiscard]] cm_id id(rdma_port_space space = RDMA_PS_TCP) const {
        rdma_cm_id* made = nullptr;
        must(rdma_create_id(get(), &made, nullptr, space), "rdma_create_id");
        return cm_id{made};
    }

    [[nodiscard]] cm_id bound(address local, rdma_port_space space = RDMA_PS_TCP) const {
        cm_id made = id(space);
        must(rdma_bind_addr(made.get(), local.get()), "rdma_bind_addr");
        return made;
    }

    [[nodiscard]] cm_id listening(const address& local, rdma_port_space space = RDMA_PS_TCP,
                                  int backlog = 0) const {
        cm_id made = bound(local, space);
        must(rdma_listen(made.get(), backlog), "rdma_listen");
        return made;
    }

    [[nodiscard]] cm_id addressed(address to, rdma_port_space space = RDMA_PS_TCP) const {
        cm_id made = id(space);
        must(rdma_resolve_addr(made.get(), nullptr, to.get(), timeout), "rdma_resolve_addr");
        expect(RDMA_CM_EVENT_ADDR_RESOLVED);
        return made;
    }

    [[nodiscard]] cm_id routed(const address& to, rdma_port_space space = RDMA_PS_TCP) const {
        cm_id made = addressed(to, space);
        must(rdma_resolve_route(made.get(), timeout), "rdma_resolve_route");
        expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
        return made;
    }

    static constexpr int timeout = 10'000;

private:
    std::unique_ptr<rdma_event_channel, cm_closer> _events{rdma_create_event_channel()};
};

[[nodiscard]] inline rdma_conn_param offer_of(std::uint32_t qpn,
                                              std::string_view private_data = {}) {
    return {.private_data = private_data.data(),
            .private_data_len = static_cast<std::uint8_t>(private_data.size()),
            .responder_resources = 2,
            .initiator_depth = 1,
            .retry_count = 7,
            .rnr_retry_count = 7,
            .qp_num = qpn};
}

[[nodiscard]] inline int try_connect(const cm_id& id, rdma_conn_param offer) {
    return errno_of(rdma_connect(id.get(), &offer));
}
[[nodiscard]] inline int try_accept(const cm_id& id, rdma_conn_param offer) {
    return errno_of(rdma_accept(id.get(), &offer));
}

template <typename Value>
[[nodiscard]] int try_option(const cm_id& id, int name, Value value, int level = RDMA_OPTION_ID) {
    return errno_of(rdma_set_option(id.get(), level, name, &value, sizeof(value)));
}

[[nodiscard]] inline qp_change settings_of(const cm_id& id, ibv_qp_state state) {
    qp_change change{{.qp_state = state}, 0};
    must(rdma_init_qp_attr(id.get(), &change.attributes, &change.mask), "rdma_init_qp_attr");
    return change;
}

// One end of a connection.
struct party : endpoint {
    explicit party(const device& hca, ibv_qp_type type = IBV_QPT_RC)
        : endpoint(hca, {.type = type}) {}

    void bring_up() const {
        qp.modify(settings_of(id, IBV_QPS_INIT));
        for (const ibv_qp_state state : {IBV_QPS_RTR, IBV_QPS_RTS}) {
            qp.modify(qp.get()->qp_type == IBV_QPT_UD ? qp.step_to(state) : settings_of(id, state));
        }
    }

    // Takes the next request of a listener on its channel.
    cm_event accept(std::string_view private_data = {}) {
        cm_event request = events.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
        id.reset(request.id);
        bring_up();
        must(try_accept(id, offer_of(qp.number(), private_data)), "rdma_accept");
        return request;
    }

    cm_event establish() const { // NOLINT(modernize-use-nodiscard)
        cm_event response = events.expect(RDMA_CM_EVENT_CONNECT_RESPONSE);
        bring_up();
        must(rdma_establish(id.get()), "rdma_establish");
        return response;
    }

    cm_channel events;
    cm_id id;
};

// The client's id has its route.
inline void connect(const party& client, party& server) {
    must(try_connect(client.id, offer_of(client.qp.number())), "rdma_connect");
    server.accept();
    client.establish();
    server.events.expect(RDMA_CM_EVENT_ESTABLISHED);
}

[[nodiscard]] inline verdict carries(const endpoint& from, const endpoint& to, std::uint64_t seed,
                                     const datagram_target& target = {}) {
    constexpr std::size_t size = 1000;
    fill(from.memory.bytes(0, size), seed);
    to.qp.receive({to.memory.piece(page_bytes, page_bytes)});
    from.qp.post({.pieces{from.memory.piece(0, size)}, .to = target});
    for (const endpoint* end : {&from, &to}) {
        if (verdict done = completes(end->cq); !done) {
            return done;
        }
    }
    return holds_pattern(to.memory.bytes(page_bytes + (target.ah != nullptr ? grh_bytes : 0), size),
                         seed);
}

} // namespace uhca::test
