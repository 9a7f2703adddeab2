// Setting a connection up and ending it. Alternate paths are in connection_paths.cpp.

#include "cm/connection.h"

#include "cm/communication_manager.h"

namespace uhca::cm {
namespace {

// The HCA's, as ibv_query_device gives it.
constexpr std::uint8_t ack_delay = 15;

} // namespace

connection::connection(communication_manager& manager, comm_id id, const route& paths)
    : _manager(manager), _local_id(id),
      _terms{.paths = paths, .receive_psn = manager.random() & ib::psn_mask},
      _exchange{paths.primary.to_peer()}, _repeater(manager.hca) {}

void connection::open(request wanted) {
    const route& paths = _terms.paths;
    wanted.local_id = _local_id;
    wanted.ca_guid = _manager.hca.guid();
    wanted.starting_psn = _terms.receive_psn;
    wanted.remote_response_time = wanted.local_response_time = response_time;
    wanted.cm_retries = cm_retries;
    wanted.pkey = paths.pkey;
    wanted.mtu = paths.mtu;
    wanted.primary = paths.primary.way;
    if (paths.alternate) {
        wanted.alternate = paths.alternate->way;
    }
    _terms.transport = wanted.transport;
    _terms.local_qpn = wanted.qp.qpn;
    _terms.responder_resources = wanted.qp.responder_resources;
    _terms.initiator_depth = wanted.qp.initiator_depth;
    _terms.retry_count = wanted.retry_count;
    _times = {ib::ack_timeout(response_time), cm_retries};
    _exchange.transaction = _manager.new_transaction();
    _state = state::request_sent;
    insist(wanted, _exchange.transaction);
}

void connection::take(const request& asked, const envelope& origin) {
    _remote_id = asked.local_id;
    _remote_guid = asked.ca_guid;
    _terms.transport = asked.transport;
    _terms.retry_count = asked.retry_count;
    adopt(asked.qp, asked.starting_psn);
    // The peer chooses these, and must not be able to keep an abandoned connection here for hours.
    _times = {ib::ack_timeout(std::min(asked.local_response_time, slow_service_time)),
              asked.cm_retries};
    _exchange = origin;
    _state = state::request_received;
}

void connection::adopt(const offer& peers, std::uint32_t starting_psn) {
    _terms.remote_qpn = peers.qpn;
    _terms.send_psn = starting_psn;
    _terms.responder_resources = peers.initiator_depth;
    _terms.initiator_depth = peers.responder_resources;
    _terms.rnr_retry_count = peers.rnr_retry_count;
}

void connection::expect(state wanted) const {
    if (_state != wanted) {
        os::fail(EINVAL);
    }
}

void connection::accept(const offer& qp, ib::const_mad_bytes private_data) {
    expect(state::request_received);
    reply accepted{_local_id, _remote_id, _manager.hca.guid(), qp, _terms.receive_psn, ack_delay};
    accepted.private_data.assign(private_data);
    _terms.local_qpn = qp.qpn;
    _terms.responder_resources = qp.responder_resources;
    _terms.initiator_depth = qp.initiator_depth;
    _state = state::reply_sent;
    insist(accepted, _exchange.transaction);
}

void connection::confirm() {
    expect(state::reply_received);
    _state = state::established;
    respond(_exchange, ready_to_use{_local_id, _remote_id});
}

void connection::reject(reject_reason reason, ib::const_mad_bytes private_data) {
    if (_state >= state::established) {
        os::fail(EINVAL);
    }
    rejection refusal{_local_id, _remote_id, subject::other, reason};
    refusal.private_data.assign(private_data);
    if (_state == state::request_received || _state == state::reply_received) {
        refusal.about = _state == state::request_received ? subject::request : subject::reply;
    }
    if (reason == reject_reason::timeout) {
        refusal.information_bytes = sizeof(refusal.ca_guid);
        refusal.ca_guid = _manager.hca.guid();
    }
    _rejection = refusal;
    respond(_exchange, refusal);
    enter_time_wait();
}

void connection::ignore() {
    expect(state::request_received);
    close();
}

void connection::assume_established() {
    if (_state == state::established) {
        os::fail(EISCONN);
    }
    expect(state::reply_sent);
    receive(ready_to_use{}, _exchange);
}

void connection::disconnect() {
    if (_state == state::established || _state == state::reply_sent) {
        _state = state::disconnect_sent;
        _negotiating = negotiation::none;
        _manager.release_remote_qp(*this);
        insist(disconnect_request{_local_id, _remote_id, _terms.remote_qpn},
               _manager.new_transaction());
    } else if (_state == state::disconnect_received) {
        respond(_exchange, disconnect_reply{_local_id, _remote_id});
        enter_time_wait();
    }
}

void connection::release() {
    _observer = nullptr;
    _is_held = false;
    if (_state == state::closed) {
        close();
    } else if (_state < state::established) {
        reject(_state == state::request_sent ? reject_reason::timeout : reject_reason::consumer);
    } else {
        disconnect();
    }
}

bool connection::is_with(comm_id sender) const {
    return _state != state::closed && (sender == _remote_id || _state == state::request_sent);
}

void connection::receive(const request& /*repeated*/, const envelope& origin) {
    if (_state == state::request_received) {
        ask_for_time(origin, subject::request);
    } else if (_state == state::reply_sent) {
        _repeater.send();
    } else if (_state == state::time_wait) {
        repeat_rejection(origin, subject::request);
    }
}

void connection::receive(const receipt& notice, const envelope& /*origin*/) {
    if ((notice.about == subject::request && _state == state::request_sent) ||
        (notice.about == subject::reply && _state == state::reply_sent) ||
        (notice.about == subject::other && _negotiating == negotiation::ours)) {
        _repeater.wait(ib::ack_timeout(notice.service_time) + _times.interval);
    }
}

void connection::receive(const rejection& refusal, const envelope& /*origin*/) {
    if (_state == state::disconnect_sent) {
        receive(disconnect_reply{}, {});
    } else if (_state <= state::established) {
        enter_time_wait();
        tell(&connection_observer::rejected, refusal);
    }
}

void connection::receive(const reply& answer, const envelope& origin) {
    if (_state == state::reply_received) {
        ask_for_time(origin, subject::reply);
    } else if (_state == state::established) {
        respond(origin, ready_to_use{_local_id, _remote_id});
    } else if (_state == state::time_wait) {
        repeat_rejection(origin, subject::reply);
    }
    if (_state != state::request_sent) {
        return;
    }
    _repeater.stop();
    _remote_id = answer.local_id;
    _remote_guid = answer.ca_guid;
    adopt(answer.qp, answer.starting_psn);
    if (answer.failover_refusal != 0) {
        _terms.paths.alternate.reset();
    }
    _state = state::reply_received;
    if (_manager.claim_remote_qp(*this)) {
        tell(&connection_observer::replied, answer);
    } else {
        reject(reject_reason::stale_connection);
        tell(&connection_observer::rejected, {.reason = reject_reason::stale_connection});
    }
}

void connection::receive(const ready_to_use& /*ready*/, const envelope& /*origin*/) {
    if (_state == state::reply_sent) {
        _repeater.stop();
        _state = state::established;
        tell(&connection_observer::established);
    }
}

void connection::receive(const disconnect_request& asked, const envelope& origin) {
    if (_state == state::request_sent || _state == state::time_wait) {
        respond(origin, disconnect_reply{_local_id, asked.local_id});
        return;
    }
    if (asked.remote_qpn != _terms.local_qpn || _state == state::request_received) {
        return;
    }
    _exchange = origin;
    const state before = std::exchange(_state, state::disconnect_received);
    if (before == state::disconnect_received) {
        return;
    }
    _repeater.stop();
    _negotiating = negotiation::none;
    _manager.release_remote_qp(*this);
    if (before == state::disconnect_sent) { // the two crossed, so our user has done its part
        disconnect();
    }
    tell(&connection_observer::disconnected, false);
}

void connection::receive(const disconnect_reply& /*answer*/, const envelope& /*origin*/) {
    if (_state == state::disconnect_sent) {
        enter_time_wait();
        tell(&connection_observer::disconnected, false);
    }
}

void connection::respond(const envelope& origin, const message& content) {
    _manager.respond(origin, content);
}

void connection::ask_for_time(const envelope& origin, subject about) {
    respond(origin, receipt{_local_id, _remote_id, about, slow_service_time});
}

void connection::repeat_rejection(const envelope& origin, subject about) {
    respond(origin, _rejection.value_or(
                        rejection{_local_id, _remote_id, about, reject_reason::stale_connection}));
}

// A QP migrates without telling the CM, so what follows the set-up goes by both paths.
void connection::insist(const message& content, std::uint64_t transaction) {
    std::vector hops{_exchange.from};
    if (_state >= state::established && _terms.paths.alternate) {
        hops.push_back(_terms.paths.alternate->to_peer());
    }
    _repeater.start(std::move(hops), encode(content, transaction), _times, [this] { give_up(); });
}

void connection::give_up() {
    const auto self = shared_from_this();
    if (_state == state::established) {
        _negotiating = negotiation::none;
        tell(&connection_observer::path_answered, std::nullopt);
    } else if (_state == state::disconnect_sent) {
        enter_time_wait();
        tell(&connection_observer::disconnected, true);
    } else {
        reject(reject_reason::timeout);
        tell(&connection_observer::went_unanswered);
    }
}

// Long enough for packets under way to die out, and for a message whose answer was lost to recur.
void connection::enter_time_wait() {
    _state = state::time_wait;
    _negotiating = negotiation::none;
    _repeater.stop();
    _manager.release_remote_qp(*this);
    const std::uint8_t round_trip =
        std::min(_terms.paths.primary.way.ack_timeout, slow_service_time);
    _time_wait =
        _manager.hca.after(std::max(ib::ack_timeout(round_trip), 2 * _times.interval), [this] {
            const auto self = shared_from_this();
            close();
            tell(&connection_observer::left_time_wait);
        });
}

void connection::close() {
    if (std::exchange(_state, state::closed) != state::closed) {
        _manager.release_remote_qp(*this);
        _manager.release_remote_id(*this);
    }
    if (!_is_held) {
        _manager.erase(*this);
    }
}

} // namespace uhca::cm
