// Loading an alternate path into a connection that is up: LAP and APR.

#include "cm/communication_manager.h"

namespace uhca::cm {

void connection::propose_path(const leg& alternate) {
    expect(state::established);
    if (_negotiating != negotiation::none) {
        os::fail(EBUSY);
    }
    _negotiating = negotiation::ours;
    _proposed = alternate;
    _path_verdict.reset();
    _path_exchange.transaction = _manager.new_transaction();
    insist(path_request{_local_id, _remote_id, _terms.remote_qpn, response_time, alternate.way},
           _path_exchange.transaction);
}

void connection::receive(const path_request& asked, const envelope& origin) {
    const auto answer_with = [&](path_status verdict) {
        respond(origin, path_reply{_local_id, asked.local_id, verdict});
    };
    if (_state == state::reply_sent) { // its repeat will find the RTU here
        return;
    }
    if (_state != state::established) {
        answer_with(path_status::invalid_comm_id);
        return;
    }
    if (origin.transaction == _path_exchange.transaction &&
        (_path_verdict || _negotiating == negotiation::theirs)) {
        if (_path_verdict) {
            answer_with(*_path_verdict);
        } else {
            ask_for_time(origin, subject::other);
        }
        return;
    }
    const std::optional<leg> alternate =
        _manager.hca.attach(asked.alternate.reversed(), _terms.paths.pkey);
    if (asked.remote_qpn != _terms.local_qpn) {
        answer_with(path_status::wrong_qpn);
    } else if (!alternate) {
        answer_with(path_status::invalid_gid);
    } else if (_negotiating != negotiation::none) {
        answer_with(path_status::rejected);
    } else {
        _negotiating = negotiation::theirs;
        _proposed = *alternate;
        _path_exchange = origin;
        _path_verdict.reset();
        tell(&connection_observer::path_proposed, *alternate);
    }
}

void connection::answer_path(path_status status) {
    if (_negotiating != negotiation::theirs) {
        os::fail(EINVAL);
    }
    _path_verdict = status;
    respond(_path_exchange, path_reply{_local_id, _remote_id, status});
    settle_path(status, _path_exchange.from);
}

void connection::receive(const path_reply& answer, const envelope& origin) {
    if (_negotiating == negotiation::ours && origin.transaction == _path_exchange.transaction) {
        _repeater.stop();
        settle_path(answer.status, origin.from);
        tell(&connection_observer::path_answered, answer.status);
    }
}

void connection::settle_path(path_status status, const hop& proven) {
    _negotiating = negotiation::none;
    if (status == path_status::loaded) {
        // The alternate that is being replaced may be the only path that still works.
        _exchange.from = proven;
        _terms.paths.alternate = _proposed;
        _terms.alternate_came_late = true;
    }
}

void connection::migrate() {
    expect(state::established);
    route& paths = _terms.paths;
    if (!paths.alternate) {
        os::fail(EINVAL);
    }
    paths.primary = *paths.alternate;
    paths.alternate.reset();
    _terms.alternate_came_late = false;
    _exchange.from = paths.primary.to_peer();
}

} // namespace uhca::cm
