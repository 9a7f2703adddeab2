// What stands behind an rdma_cm_id: an endpoint that is named by addresses, and turns them into a
// route and a connection. Calls fail, and events come, as they do on Linux.
#pragma once

#include "cm/qp_settings.h"
#include "cm/station.h"
#include "ib/sa.h"

#include <netinet/in.h> // before the kernel's header, which then leaves its types alone

#include <rdma/rdma_user_cm.h>

namespace uhca::cm {

// librdmacm's numbers. Its header cannot be included beside the kernel's.
enum class event_type : std::uint32_t {
    address_resolved = 0,
    address_error = 1,
    route_resolved = 2,
    route_error = 3,
    connect_request = 4,
    connect_response = 5,
    unreachable = 7,
    rejected = 8,
    established = 9,
    disconnected = 10,
    multicast_join = 12,
    multicast_error = 13,
    time_wait_exit = 15,
};

using event = rdma_ucm_event_resp; // without its uid and id

[[nodiscard]] inline event make_event(event_type type, int status = 0) {
    return {.event = static_cast<std::uint32_t>(type),
            .status = static_cast<std::uint32_t>(status)};
}

class identifier;

// These calls may come during one of the identifier's, and must not call it back.
class identifier_user {
public:
    virtual ~identifier_user() = default;

    virtual void report(const event& happened) = 0;
    // For a listener.
    [[nodiscard]] virtual bool has_room() const = 0;
    virtual void admit(std::unique_ptr<identifier> newcomer, const event& request) = 0;
};

class identifier final : public connection_observer {
public:
    // The port in use, and the two ends on it.
    struct attachment {
        std::uint8_t port = 0;
        std::uint16_t pkey = 0;
        ib::gid local_gid{};
        ib::gid remote_gid{}; // zero until it is known
    };

    identifier(station& host, port_space space, ibv_qp_type type);
    identifier(const identifier&) = delete;
    identifier& operator=(const identifier&) = delete;
    ~identifier() override { _host.identifiers.erase(_listed); }

    // Without a user, its events are lost.
    void serve(identifier_user& user) { _user = &user; }

    // identifier_addresses.cpp
    void bind(socket_address local);
    // `source` counts only if it is not bound yet.
    void resolve_address(const std::optional<socket_address>& source, socket_address destination);
    void set_reusable(bool is_reusable);
    void set_own_family_only(bool only);
    void set_type_of_service(std::uint8_t value) { _type_of_service = value; }
    void set_ack_timeout(std::uint8_t code);

    // identifier_routes.cpp
    void resolve_route(std::chrono::milliseconds timeout);
    // A primary path takes the place of resolve_route(). An alternate one goes into the request, or
    // by LAP into a connection that is up; if it has no DLID, the SA is asked for the rest.
    void set_paths(std::span<const ib_path_rec_data> given);
    // The primary, and then any alternate.
    [[nodiscard]] std::vector<ib::sa::path_record> paths() const;

    // identifier_connections.cpp
    void listen();
    void connect(const rdma_ucm_conn_param& wanted);
    // Answers a request; or, without valid parameters, a response.
    void accept(const rdma_ucm_conn_param& wanted);
    void reject(reject_reason reason, ib::const_mad_bytes private_data);
    void disconnect();
    void notify(ibv_event_type happened);
    [[nodiscard]] ib_uverbs_qp_attr qp_settings(ibv_qp_state state) const;

    // identifier_multicast.cpp. The membership lasts until the ticket is dropped.
    [[nodiscard]] station::ticket join(const socket_address& group, bool only_sends,
                                       std::function<void(const event&)> on_outcome);

    [[nodiscard]] station& host() const { return _host; }
    [[nodiscard]] const socket_address& source() const { return _binding.local; }
    [[nodiscard]] const socket_address& destination() const { return _destination; }
    [[nodiscard]] const std::optional<attachment>& attached() const { return _attached; }
    [[nodiscard]] port_space space() const { return _space; }
    [[nodiscard]] const char* state_name() const;
    // Null unless it has come as far as a request.
    [[nodiscard]] const terms* agreed() const {
        return _connection ? &_connection->agreed() : nullptr;
    }
    // Both ends as AF_IB addresses.
    [[nodiscard]] std::pair<socket_address, socket_address> gid_addresses() const;

private:
    enum class stage : std::uint8_t {
        idle,
        bound,
        listening,
        addressed,
        routing,
        routed,
        connecting, // and connected
        disconnected,
    };

    void expect(stage wanted) const;
    void report(const event& happened) const;
    void report(event_type type, int status = 0) const { report(make_event(type, status)); }
    [[nodiscard]] bool is_datagram() const { return _type == IBV_QPT_UD; }
    [[nodiscard]] std::uint32_t qkey() const;
    [[nodiscard]] const attachment& required_attachment() const;
    [[nodiscard]] const route& required_route() const;
    [[nodiscard]] connection& required_connection() const;

    [[nodiscard]] attachment attachment_at(std::uint8_t port, std::uint16_t pkey) const;
    [[nodiscard]] std::optional<attachment> attachment_of(const socket_address& local) const;
    [[nodiscard]] std::optional<attachment> reach_gid();
    [[nodiscard]] std::optional<attachment> reach_ip();
    [[nodiscard]] ib::gid group_gid(const socket_address& group, std::uint16_t pkey) const;

    using path_taker = int (identifier::*)(const ib::sa::path_record&);
    void ask_for_path(std::uint8_t port, const ib::gid& from, const ib::gid& to,
                      std::chrono::milliseconds timeout, path_taker take);
    // These two return an errno value.
    [[nodiscard]] int take_primary(const ib::sa::path_record& found);
    [[nodiscard]] int take_alternate(const ib::sa::path_record& found);
    void add_alternate(const ib::sa::path_record& wanted);
    void load(const leg& alternate, std::function<void(bool)> done);

    // Null unless the request is for this listener. Takes the IP header off `private_data`.
    [[nodiscard]] std::unique_ptr<identifier> newcomer(const attachment& ends,
                                                       ib::const_mad_bytes& private_data) const;
    void on_request(held<connection> offered, const request& asked);
    void on_lookup(held<service_inquiry> offered, const lookup_request& asked);
    void on_lookup_reply(const lookup_reply* answer);

    void replied(const reply& answer) override;
    void established() override;
    void rejected(const rejection& refusal) override;
    void went_unanswered() override;
    void disconnected(bool timed_out) override;
    void left_time_wait() override;
    void path_proposed(const leg& alternate) override;
    void path_answered(std::optional<path_status> status) override;

    station& _host;
    std::list<const identifier*>::iterator _listed;
    identifier_user* _user = nullptr;
    port_space _space;
    ibv_qp_type _type;
    stage _stage = stage::idle;

    binding _binding;
    std::optional<std::uint8_t> _type_of_service;
    std::optional<std::uint8_t> _ack_timeout;
    socket_address _destination;
    std::optional<attachment> _attached;
    std::optional<route> _route; // until a connection has it

    std::shared_ptr<void> _port;
    communication_manager::listening _listening;
    station::ticket _query;
    station::ticket _loading;
    held<connection> _connection;
    held<service_lookup> _lookup;
    held<service_inquiry> _inquiry;
};

} // namespace uhca::cm
