#include "driver/kernel/rdma_cm_commands.h"

#include "driver/kernel/cm_hosts.h"
#include "driver/kernel/rdma_cm_channel.h"
#include "driver/kernel/rdma_cm_queries.h"
#include "driver/kernel/verbs.h"

namespace uhca::driver {
namespace {

using cm::socket_address;

// Linux's is 1,024 by default, past which each request of a burst would cost a time-out.
constexpr std::uint32_t largest_backlog = hw::qp_table.entries;

struct cm_call {
    reader in;
    std::span<const std::byte> referent;
    std::size_t room;
    std::vector<std::byte> response{};

    // Before the command has any effect.
    void needs_room(std::size_t bytes) const { require(room >= bytes, ENOSPC); }

    // Older libraries leave out the ECE at the end, which these cards do not have anyway.
    template <typename Command>
    [[nodiscard]] Command take_without_ece() {
        Command command{};
        const auto given = in.take<std::array<std::byte, offsetof(Command, ece)>>();
        std::memcpy(&command, given.data(), given.size());
        return command;
    }

    template <typename Value>
    [[nodiscard]] Value option_value() const {
        require(referent.size() == sizeof(Value));
        return reader{referent}.take<Value>();
    }
};

socket_address address_in(const auto& field, std::size_t size) {
    require(size <= sizeof(field));
    return socket_address::parse(std::as_bytes(std::span{&field, 1}).first(size));
}

ibv_qp_type qp_type_of(const rdma_ucm_create_id& command) {
    switch (command.ps) {
    case RDMA_PS_TCP:
        return IBV_QPT_RC;
    case RDMA_PS_UDP:
    case RDMA_PS_IPOIB:
        return IBV_QPT_UD;
    default:
        require(command.ps == RDMA_PS_IB && command.qp_type >= IBV_QPT_RC &&
                command.qp_type <= IBV_QPT_UD);
        return static_cast<ibv_qp_type>(command.qp_type);
    }
}

class rdma_cm_commands final : public served_file {
public:
    explicit rdma_cm_commands(const file_opening& opening)
        : _files(opening.table), _host(opening.core.connections->of(opening.host)),
          _channel(*opening.core.connections, opening.pipe) {}

    reply serve(reader request, std::vector<os::unique_fd>& /*files*/) override {
        const auto header = request.take<rdma_ucm_cmd_hdr>();
        require(header.in <= request.rest().size());
        cm_call call{reader{request.rest().first(header.in)}, request.rest().subspan(header.in),
                     header.out};
        execute(header.cmd, call);
        reply answer = reply::of();
        append_bytes(answer.bytes, call.response);
        return answer;
    }

private:
    void execute(std::uint32_t number, cm_call& call) {
        using self = rdma_cm_commands;
        // In the order of the commands' numbers.
        static constexpr std::array handlers{
            &self::create_id,     &self::destroy_id,   &self::bind_ip,    &self::resolve_ip,
            &self::resolve_route, &self::query_route,  &self::connect,    &self::listen,
            &self::accept,        &self::reject,       &self::disconnect, &self::init_qp_attr,
            &self::get_event,     &self::get_option,   &self::set_option, &self::notify,
            &self::join_ip,       &self::leave,        &self::migrate_id, &self::query,
            &self::bind,          &self::resolve_addr, &self::join};
        static_assert(handlers.size() == RDMA_USER_CM_CMD_JOIN_MCAST + 1);
        require(number < handlers.size());
        (this->*handlers[number])(call);
    }

    cm::identifier& endpoint(std::uint32_t handle) { return *_channel.find(handle).endpoint; }

    void create_id(cm_call& call) {
        const auto command = call.in.take<rdma_ucm_create_id>();
        call.needs_room(sizeof(rdma_ucm_create_id_resp));
        rdma_cm_id& id = _channel.add(std::make_unique<cm::identifier>(
            _host, static_cast<cm::port_space>(command.ps), qp_type_of(command)));
        id.account.uid = command.uid;
        append(call.response, rdma_ucm_create_id_resp{id.handle});
    }

    void destroy_id(cm_call& call) {
        call.needs_room(sizeof(rdma_ucm_destroy_id_resp));
        append(call.response, _channel.destroy(call.in.take<rdma_ucm_destroy_id>().id));
    }

    void migrate_id(cm_call& call) {
        call.needs_room(sizeof(rdma_ucm_migrate_resp));
        auto* from = dynamic_cast<rdma_cm_commands*>(_files.find(call.option_value<file_id>()));
        if (from == nullptr) {
            os::fail(EINVAL);
        }
        append(call.response,
               _channel.take_over(from->_channel, call.in.take<rdma_ucm_migrate_id>().id));
    }

    // No response tells the caller to wait again.
    void get_event(cm_call& call) {
        if (call.room < offsetof(rdma_ucm_event_resp, reserved)) {
            _channel.update_token();
            os::fail(ENOSPC);
        }
        if (const std::optional<cm::event> next = _channel.next_event()) {
            append(call.response, *next);
        }
    }

    void bind_ip(cm_call& call) {
        const auto command = call.in.take<rdma_ucm_bind_ip>();
        endpoint(command.id).bind(address_in(command.addr, sizeof(command.addr)));
    }

    void bind(cm_call& call) {
        const auto command = call.in.take<rdma_ucm_bind>();
        endpoint(command.id).bind(address_in(command.addr, command.addr_size));
    }

    void resolve_ip(cm_call& call) {
        const auto command = call.in.take<rdma_ucm_resolve_ip>();
        constexpr std::size_t size = sizeof(sockaddr_in6);
        endpoint(command.id)
            .resolve_address(command.src_addr.sin6_family == AF_UNSPEC
                                 ? std::nullopt
                                 : std::optional{address_in(command.src_addr, size)},
                             address_in(command.dst_addr, size));
    }

    void resolve_addr(cm_call& call) {
        const auto command = call.in.take<rdma_ucm_resolve_addr>();
        endpoint(command.id)
            .resolve_address(command.src_size == 0
                                 ? std::nullopt
                                 : std::optional{address_in(command.src_addr, command.src_size)},
                             address_in(command.dst_addr, command.dst_size));
    }

    void resolve_route(cm_call& call) {
        const auto command = call.in.take<rdma_ucm_resolve_route>();
        endpoint(command.id)
            .resolve_route(std::chrono::milliseconds{std::max(command.timeout_ms, 1U)});
    }

    void query_route(cm_call& call) {
        call.needs_room(offsetof(rdma_ucm_query_route_resp, ibdev_index));
        append(call.response, driver::query_route(endpoint(call.in.take<rdma_ucm_query>().id)));
    }

    void query(cm_call& call) {
        const auto command = call.in.take<rdma_ucm_query>();
        call.response = driver::query(endpoint(command.id), command.option, call.room);
    }

    void listen(cm_call& call) {
        const auto command = call.in.take<rdma_ucm_listen>();
        rdma_cm_id& id = _channel.find(command.id);
        id.endpoint->listen();
        id.backlog =
            command.backlog == 0 ? largest_backlog : std::min(command.backlog, largest_backlog);
    }

    void connect(cm_call& call) {
        const auto command = call.take_without_ece<rdma_ucm_connect>();
        endpoint(command.id).connect(command.conn_param);
    }

    void accept(cm_call& call) {
        const auto command = call.take_without_ece<rdma_ucm_accept>();
        rdma_cm_id& id = _channel.find(command.id);
        id.endpoint->accept(command.conn_param);
        if (command.conn_param.valid != 0) {
            id.account.uid = command.uid;
        }
    }

    void reject(cm_call& call) {
        using cm::reject_reason;
        const auto command = call.in.take<rdma_ucm_reject>();
        const auto reason =
            command.reason == 0 ? reject_reason::consumer : reject_reason{command.reason};
        require(reason == reject_reason::consumer || reason == reject_reason::vendor_option);
        endpoint(command.id).reject(reason, {command.private_data, command.private_data_len});
    }

    void disconnect(cm_call& call) {
        endpoint(call.in.take<rdma_ucm_disconnect>().id).disconnect();
    }

    void notify(cm_call& call) {
        const auto command = call.in.take<rdma_ucm_notify>();
        require(command.event <= IBV_EVENT_PATH_MIG);
        endpoint(command.id).notify(static_cast<ibv_event_type>(command.event));
    }

    void init_qp_attr(cm_call& call) {
        const auto command = call.in.take<rdma_ucm_init_qp_attr>();
        call.needs_room(sizeof(ib_uverbs_qp_attr));
        require(command.qp_state <= IBV_QPS_ERR);
        append(call.response,
               endpoint(command.id).qp_settings(static_cast<ibv_qp_state>(command.qp_state)));
    }

    // NOLINTNEXTLINE(readability-convert-member-functions-to-static): it has a place in the table
    void get_option(cm_call& /*call*/) { os::fail(ENOSYS); }

    void set_option(cm_call& call) {
        const auto command = call.in.take<rdma_ucm_set_option>();
        cm::identifier& target = endpoint(command.id);
        if (command.level == RDMA_OPTION_IB && command.optname == RDMA_OPTION_IB_PATH) {
            std::vector<ib_path_rec_data> paths;
            for (reader given{call.referent}; !given.rest().empty();) {
                paths.push_back(given.take<ib_path_rec_data>());
            }
            target.set_paths(paths);
            return;
        }
        require(command.level == RDMA_OPTION_ID, ENOSYS);
        switch (command.optname) {
        case RDMA_OPTION_ID_TOS:
            target.set_type_of_service(call.option_value<std::uint8_t>());
            break;
        case RDMA_OPTION_ID_REUSEADDR:
            target.set_reusable(call.option_value<int>() != 0);
            break;
        case RDMA_OPTION_ID_AFONLY:
            target.set_own_family_only(call.option_value<int>() != 0);
            break;
        case RDMA_OPTION_ID_ACK_TIMEOUT:
            target.set_ack_timeout(call.option_value<std::uint8_t>());
            break;
        default:
            os::fail(ENOSYS);
        }
    }

    void join_ip(cm_call& call) {
        const auto command = call.in.take<rdma_ucm_join_ip_mcast>();
        call.needs_room(sizeof(rdma_ucm_create_id_resp));
        append(call.response, _channel.join(_channel.find(command.id), command.uid,
                                            address_in(command.addr, sizeof(command.addr)), false));
    }

    void join(cm_call& call) {
        const auto command = call.in.take<rdma_ucm_join_mcast>();
        call.needs_room(sizeof(rdma_ucm_create_id_resp));
        require(command.join_flags < RDMA_MC_JOIN_FLAG_RESERVED);
        append(call.response,
               _channel.join(_channel.find(command.id), command.uid,
                             address_in(command.addr, command.addr_size),
                             command.join_flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER));
    }

    void leave(cm_call& call) {
        call.needs_room(sizeof(rdma_ucm_destroy_id_resp));
        append(call.response, _channel.leave(call.in.take<rdma_ucm_destroy_id>().id));
    }

    file_table& _files;
    cm::station& _host;
    rdma_cm_channel _channel;
};

} // namespace

std::unique_ptr<served_file> open_rdma_cm(const file_opening& opening) {
    return std::make_unique<rdma_cm_commands>(opening);
}

} // namespace uhca::driver
