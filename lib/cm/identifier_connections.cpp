// Listening, connecting, and the events that follow. UD has only a service lookup to do.

#include "cm/identifier.h"

namespace uhca::cm {
namespace {

constexpr std::uint8_t most_retries = 7;
constexpr std::uint32_t udp_qkey = 0x0123'4567; // librdmacm's RDMA_UDP_QKEY

ib::const_mad_bytes private_data_of(const rdma_ucm_conn_param& given) {
    return {given.private_data, given.private_data_len};
}

// Linux reports the whole field, whatever part of it the sender filled.
void put_private_data(auto& parameters, ib::const_mad_bytes bytes) {
    std::ranges::copy(bytes, parameters.private_data);
    parameters.private_data_len = static_cast<std::uint8_t>(bytes.size());
}

offer offer_of(const rdma_ucm_conn_param& given) {
    if (given.valid == 0 || given.qp_num > ib::multicast_qpn) {
        os::fail(EINVAL);
    }
    return {.qpn = given.qp_num,
            .responder_resources = given.responder_resources,
            .initiator_depth = given.initiator_depth,
            .rnr_retry_count = std::min(given.rnr_retry_count, most_retries),
            .has_flow_control = given.flow_control != 0,
            .has_srq = given.srq != 0};
}

// The depths are turned round, so that the program can accept with them as they are.
event event_about(event_type type, const offer& peers, ib::const_mad_bytes private_data) {
    event made = make_event(type);
    made.param.conn = {.qp_num = peers.qpn,
                       .srq = static_cast<std::uint8_t>(peers.has_srq),
                       .responder_resources = peers.initiator_depth,
                       .initiator_depth = peers.responder_resources,
                       .flow_control = static_cast<std::uint8_t>(peers.has_flow_control),
                       .rnr_retry_count = peers.rnr_retry_count};
    put_private_data(made.param.conn, private_data);
    return made;
}

transport_type transport_of(ibv_qp_type type) {
    return type == IBV_QPT_UC ? transport_type::uc : transport_type::rc;
}

} // namespace

connection& identifier::required_connection() const {
    if (!_connection) {
        os::fail(EINVAL);
    }
    return *_connection;
}

const char* identifier::state_name() const {
    // In the order of the enumerations.
    constexpr std::array stages{"idle",    "bound",  "listening", "addressed",
                                "routing", "routed", "datagram"};
    constexpr std::array states{"req-sent",      "req-received", "rep-sent",
                                "rep-received",  "established",  "dreq-sent",
                                "dreq-received", "time-wait",    "closed"};
    return _connection ? states.at(static_cast<std::size_t>(_connection->now()))
                       : stages.at(static_cast<std::size_t>(_stage));
}

std::uint32_t identifier::qkey() const {
    return _space == port_space::ipoib ? ib::sa::broadcast_qkey : udp_qkey;
}

void identifier::listen() {
    if (_stage == stage::idle) {
        bind({AF_INET, ip_address::v4(0)});
    }
    if (_stage == stage::listening) {
        return;
    }
    expect(stage::bound);
    _binding.is_reusable = false;
    if (_host.ports.is_contested(_binding)) {
        os::fail(EADDRINUSE);
    }
    listener wanted{source().service(_space),
                    ip_header::filter_for(source(), _binding.own_family_only)};
    if (is_datagram()) {
        wanted.on_lookup = std::bind_front(&identifier::on_lookup, this);
    } else {
        wanted.on_request = std::bind_front(&identifier::on_request, this);
    }
    _listening = _host.manager.listen(std::move(wanted));
    _binding.is_listening = true;
    _stage = stage::listening;
}

std::unique_ptr<identifier> identifier::newcomer(const attachment& ends,
                                                 ib::const_mad_bytes& private_data) const {
    auto made = std::make_unique<identifier>(_host, _space, _type);
    made->_attached = ends;
    if (source().is_ib()) {
        if (_attached && _attached->port != ends.port) {
            return nullptr;
        }
        made->_binding.local =
            socket_address::of_gid(ends.local_gid, ends.pkey, source().service(_space));
        made->_destination = socket_address::of_gid(ends.remote_gid, ends.pkey, {});
    } else if (const std::optional<ip_header> header = ip_header::parse(private_data)) {
        made->_binding.local = header->destination;
        made->_binding.local.port = source().port;
        made->_destination = header->source;
        private_data = private_data.subspan(ip_header::size);
        if (ends.remote_gid == ib::gid{}) { // a lookup does not tell it
            made->_attached->remote_gid = _host.gid_of(header->source.address).value_or(ib::gid{});
        }
    } else {
        return nullptr;
    }
    made->_type_of_service = _type_of_service;
    made->_ack_timeout = _ack_timeout;
    made->_stage = stage::connecting;
    return made;
}

void identifier::on_request(held<connection> offered, const request& asked) {
    const leg& primary = offered->agreed().paths.primary;
    ib::const_mad_bytes private_data = asked.private_data;
    std::unique_ptr<identifier> made = newcomer(
        {primary.port, asked.pkey, primary.way.local_gid, primary.way.remote_gid}, private_data);
    if (!made) {
        offered->reject(reject_reason::invalid_service_id);
    } else if (asked.transport != transport_of(_type)) {
        offered->reject(reject_reason::invalid_transport);
    } else if (!_user->has_room()) {
        offered->ignore();
    } else {
        event request = event_about(event_type::connect_request, asked.qp, private_data);
        request.param.conn.retry_count = asked.retry_count;
        offered->observe(*made);
        made->_connection = std::move(offered);
        _user->admit(std::move(made), request);
    }
}

void identifier::on_lookup(held<service_inquiry> offered, const lookup_request& asked) {
    const hop& asker = offered->asker();
    attachment ends = attachment_at(asker.port, asked.pkey);
    if (asker.peer.global) {
        ends.remote_gid = asker.peer.global->gid;
    }
    ib::const_mad_bytes private_data = asked.private_data;
    std::unique_ptr<identifier> made = newcomer(ends, private_data);
    if (!made) {
        offered->answer(lookup_status::unsupported);
    } else if (!_user->has_room()) {
        offered->ignore();
    } else {
        event request = make_event(event_type::connect_request);
        request.param.ud = {};
        put_private_data(request.param.ud, private_data);
        made->_inquiry = std::move(offered);
        _user->admit(std::move(made), request);
    }
}

void identifier::connect(const rdma_ucm_conn_param& wanted) {
    expect(stage::routed);
    const offer qp = offer_of(wanted);
    std::vector<std::uint8_t> private_data;
    if (!_destination.is_ib()) {
        std::ranges::copy(ip_header{source(), _destination}.bytes(),
                          std::back_inserter(private_data));
    }
    std::ranges::copy(private_data_of(wanted), std::back_inserter(private_data));

    const route& paths = required_route();
    if (is_datagram()) {
        lookup_request asked{.pkey = paths.pkey, .service = _destination.service(_space)};
        asked.private_data.assign(private_data);
        _lookup = _host.manager.look_up(paths.primary, asked,
                                        std::bind_front(&identifier::on_lookup_reply, this));
    } else {
        request asked{.service = _destination.service(_space),
                      .qp = qp,
                      .transport = transport_of(_type),
                      .retry_count = std::min(wanted.retry_count, most_retries)};
        asked.private_data.assign(private_data);
        _connection = _host.manager.connect(paths, asked, *this);
    }
    _stage = stage::connecting;
}

void identifier::on_lookup_reply(const lookup_reply* answer) {
    if (answer == nullptr) {
        went_unanswered();
        return;
    }
    const bool is_found = answer->status == lookup_status::found;
    event made = make_event(is_found ? event_type::established : event_type::unreachable,
                            static_cast<int>(answer->status));
    made.param.ud = {answer->qpn, answer->qkey, address_of(required_route().primary)};
    put_private_data(made.param.ud, answer->private_data);
    report(made);
}

void identifier::accept(const rdma_ucm_conn_param& wanted) {
    if (_inquiry) {
        _inquiry->answer(lookup_status::found, offer_of(wanted).qpn, qkey(),
                         private_data_of(wanted));
    } else if (wanted.valid != 0) {
        required_connection().accept(offer_of(wanted), private_data_of(wanted));
    } else {
        required_connection().confirm();
    }
}

void identifier::reject(reject_reason reason, ib::const_mad_bytes private_data) {
    if (_inquiry) {
        _inquiry->answer(lookup_status::rejected, 0, 0, private_data);
    } else {
        required_connection().reject(reason, private_data);
    }
}

void identifier::disconnect() {
    if (!_lookup && !_inquiry) {
        required_connection().disconnect();
    }
}

void identifier::notify(ibv_event_type happened) {
    if (happened == IBV_EVENT_COMM_EST) {
        required_connection().assume_established();
    } else if (happened == IBV_EVENT_PATH_MIG) {
        required_connection().migrate();
    } else {
        os::fail(EINVAL);
    }
}

ib_uverbs_qp_attr identifier::qp_settings(ibv_qp_state state) const {
    if (_connection) {
        const bool is_early =
            state == IBV_QPS_INIT && _connection->now() == connection::state::request_sent;
        if (!_connection->is_usable() && !is_early) {
            os::fail(EINVAL);
        }
        return settings_for(state, _connection->agreed(), _ack_timeout);
    }
    // Whatever the state that is asked for, this is all that is known so far.
    const attachment& ends = required_attachment();
    const std::optional<std::uint16_t> pkey_index = _host.port(ends.port).index_of(ends.pkey);
    if (!pkey_index) {
        os::fail(ENOENT);
    }
    const std::uint32_t admission = is_datagram() ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
    return {.qp_attr_mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | admission,
            .qp_state = state,
            .qkey = is_datagram() ? qkey() : 0,
            .pkey_index = *pkey_index,
            .port_num = ends.port};
}

void identifier::replied(const reply& answer) {
    report(event_about(event_type::connect_response, answer.qp, answer.private_data));
}

void identifier::established() {
    report(event_type::established);
}

void identifier::rejected(const rejection& refusal) {
    event made = make_event(event_type::rejected, static_cast<int>(refusal.reason));
    put_private_data(made.param.conn, refusal.private_data);
    report(made);
}

void identifier::went_unanswered() {
    report(event_type::unreachable, -ETIMEDOUT);
}

void identifier::disconnected(bool timed_out) {
    _stage = stage::disconnected;
    report(event_type::disconnected, timed_out ? -ETIMEDOUT : 0);
}

void identifier::left_time_wait() {
    if (_stage == stage::disconnected) {
        report(event_type::time_wait_exit);
    }
}

} // namespace uhca::cm
