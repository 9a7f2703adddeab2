#include "switchboard.h"

#include "endpoint.h"

#include <cstring>
#include <fmt/core.h>
#include <poll.h>
#include <thread>

namespace uhca::bench {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

constexpr int resolve_milliseconds = 2000;

// The status is a REJ's reason, or for UD that of a SIDR_REP.
bool found_no_listener(const cm_event& event) {
    return (event.event == RDMA_CM_EVENT_REJECTED && event.status == 8) ||
           (event.event == RDMA_CM_EVENT_UNREACHABLE && event.status == 1);
}

std::string words_for(const cm_event& event) {
    if (found_no_listener(event)) {
        return "nothing listens there";
    }
    return fmt::format("{} ({})", rdma_event_str(event.event),
                       event.status < 0 ? std::strerror(-event.status)
                                        : std::to_string(event.status));
}

void expect(const cm_event& event, rdma_cm_event_type type, const std::string& failure) {
    if (event.event != type) {
        throw peer_error(failure + ": " + words_for(event));
    }
}

} // namespace

switchboard::switchboard(const settings& chosen)
    : _chosen(chosen), _events(made(rdma_create_event_channel(), "cannot use librdmacm (-R)")) {}

cm_id switchboard::new_id(rdma_port_space space) {
    rdma_cm_id* id = nullptr;
    must(rdma_create_id(_events.get(), &id, nullptr, space), "cannot create an rdma_cm id");
    return cm_id{id};
}

std::optional<cm_event> switchboard::next(std::chrono::milliseconds time) {
    pollfd watched{.fd = file(), .events = POLLIN};
    if (poll(&watched, 1, static_cast<int>(time.count())) <= 0) {
        return std::nullopt;
    }
    rdma_cm_event* event = nullptr;
    must(rdma_get_cm_event(_events.get(), &event), "cannot get an rdma_cm event");
    const cm_event copy = *event;
    rdma_ack_cm_event(event);
    return copy;
}

cm_event switchboard::required_event(bool is_patient) {
    const auto deadline = steady_clock::now() + _chosen.patience();
    while (!is_patient || steady_clock::now() < deadline) {
        if (const std::optional<cm_event> event = next(is_patient ? 100ms : -1ms)) {
            return *event;
        }
    }
    throw peer_error(fmt::format("the peer has not connected for {} s; do both ends run the same "
                                 "tool with the same options?",
                                 _chosen.patience_seconds));
}

cm_id switchboard::listen(rdma_port_space space, std::uint16_t port) {
    cm_id listener = new_id(space);
    sockaddr_in any{.sin_family = AF_INET, .sin_port = htons(port)};
    const std::string failure =
        fmt::format("cannot listen on rdma_cm port {} (-p chooses another)", port);
    must(rdma_bind_addr(listener.get(), reinterpret_cast<sockaddr*>(&any)), failure.c_str());
    must(rdma_listen(listener.get(), 0), failure.c_str());
    return listener;
}

// perftest asks for all its connections at once, so their events come in any order.
cm_event switchboard::await_request(bool is_patient) {
    cm_event event = required_event(is_patient);
    while (event.event == RDMA_CM_EVENT_ESTABLISHED) {
        event = required_event(is_patient);
    }
    expect(event, RDMA_CM_EVENT_CONNECT_REQUEST, "a client gave up");
    return event;
}

void switchboard::await_established() {
    cm_event event = required_event();
    for (; event.event == RDMA_CM_EVENT_CONNECT_REQUEST; event = required_event()) {
        rdma_destroy_id(event.id); // a second client
    }
    expect(event, RDMA_CM_EVENT_ESTABLISHED, "the client gave up");
}

std::pair<cm_id, cm_event>
switchboard::dial(rdma_port_space space, const std::string& host, std::uint16_t port,
                  const std::function<rdma_conn_param(rdma_cm_id*)>& describe) {
    const std::string failure =
        fmt::format("cannot reach a server at {} port {} with -R", host, port);
    sockaddr_in address = address_of(host, port);
    const auto deadline = steady_clock::now() + server_start_allowance;
    while (true) {
        cm_id id = new_id(space);
        must(rdma_resolve_addr(id.get(), nullptr, reinterpret_cast<sockaddr*>(&address),
                               resolve_milliseconds),
             failure.c_str());
        expect(required_event(), RDMA_CM_EVENT_ADDR_RESOLVED, failure);
        must(rdma_resolve_route(id.get(), resolve_milliseconds), failure.c_str());
        expect(required_event(), RDMA_CM_EVENT_ROUTE_RESOLVED, failure);
        rdma_conn_param offer = describe(id.get());
        offer.retry_count = offer.rnr_retry_count = endless_retries;
        must(rdma_connect(id.get(), &offer), failure.c_str());
        const cm_event answer = required_event();
        if (!found_no_listener(answer) || steady_clock::now() > deadline) {
            expect(answer,
                   space == RDMA_PS_TCP ? RDMA_CM_EVENT_CONNECT_RESPONSE
                                        : RDMA_CM_EVENT_ESTABLISHED,
                   failure);
            return {std::move(id), answer};
        }
        std::this_thread::sleep_for(5ms);
    }
}

void move_qp(rdma_cm_id* id, ibv_qp* qp, ibv_qp_state state, const settings& chosen) {
    const char* failure = "cannot connect a QP to the peer";
    ibv_qp_attr values{.qp_state = state};
    int mask = IBV_QP_STATE | (state == IBV_QPS_RTS ? IBV_QP_SQ_PSN : 0);
    if (qp->qp_type != IBV_QPT_UD || state == IBV_QPS_INIT) {
        must(rdma_init_qp_attr(id, &values, &mask), failure);
    }
    values.min_rnr_timer = shortest_rnr_delay;
    values.timeout = static_cast<std::uint8_t>(chosen.qp_timeout);
    must(ibv_modify_qp(qp, &values, mask), failure);
}

} // namespace uhca::bench
