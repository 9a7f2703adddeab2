#include "subnet/membership.h"

#include "subnet/multicast_text.h"
#include "subnet/node.h"

#include <fmt/core.h>

namespace uhca::subnet {
namespace {

using record = ib::sa::member_record;

constexpr std::chrono::seconds join_timeout{3};

member_query group_named(const ib::gid& mgid) {
    return member_query{}.with(record::mgid, mgid);
}

} // namespace

member_query like(const record& model, member_query wanted) {
    const auto fill = [&](const auto& field) {
        if (!wanted.has(field)) {
            wanted.with(field, field.of(model));
        }
    };
    const auto fill_exactly = [&](const auto& selector, const auto& field) {
        if (!wanted.has(field)) {
            wanted.with(selector, ib::sa::selector::exactly).with(field, field.of(model));
        }
    };
    fill(record::qkey);
    fill(record::pkey);
    fill(record::traffic_class);
    fill(record::service_level);
    fill(record::flow_label);
    fill(record::hop_limit);
    fill_exactly(record::mtu_selector, record::mtu);
    fill_exactly(record::rate_selector, record::rate);
    return wanted;
}

membership::membership(os::event_loop& loop, sa_line& line, ib::gid mgid,
                       std::function<void(membership&)> on_end)
    : _loop(loop), _line(line), _mgid(mgid), _on_end(std::move(on_end)) {}

sa_client::ticket membership::add(wish added) {
    user& joined = _users.emplace_back(user{std::move(added)});
    proceed_soon();
    return {&joined, [this](user* leaving) {
                leaving->is_gone = true;
                proceed_soon();
            }};
}

void membership::renew() {
    _confirmed_states = 0;
    for (user& each : _users) {
        each.is_waiting = true;
    }
    _next.reset();
    proceed_soon();
}

void membership::proceed_soon() {
    if (!_next) {
        _next = _loop.after({}, [this] {
            _next.reset();
            proceed();
        });
    }
}

void membership::proceed() {
    _users.remove_if([](const user& each) { return each.is_gone; });
    std::uint8_t needed = 0;
    for (const user& each : _users) {
        if (each.is_member) {
            needed |= each.join_state();
        }
    }
    const auto next = std::ranges::find_if(_users, &user::is_waiting);
    if (next == _users.end()) {
        if (const auto spare = static_cast<std::uint8_t>(_asked_states & ~needed); spare != 0) {
            leave(spare);
        } else if (_users.empty()) {
            std::exchange(_on_end, {})(*this);
        }
    } else if (_confirmed_states != 0 && _group && (next->join_state() & ~_confirmed_states) == 0) {
        const bool differs = next->wanted.has(record::qkey) &&
                             record::qkey.of(next->wanted.record) != record::qkey.of(*_group);
        if (differs) {
            _line.report("multicast",
                         fmt::format("multicast join to {} refused: the group has another Q_Key",
                                     text_of(_mgid)));
        }
        tell(*next, differs ? EINVAL : 0);
    } else if (next->like_broadcast_of) {
        fetch_broadcast(*next, *next->like_broadcast_of);
    } else {
        // A new manager does not know the group, so a member asks in a way that creates it.
        join(*next, next->is_member && _group ? like(*_group, next->wanted) : next->wanted);
    }
}

void membership::ask(const member_query& query, ib::mad_method method, sa_line::handler on_end) {
    _next = _line.ask(query.as_mad(method), join_timeout,
                      [this, on_end = std::move(on_end)](int error, const ib::mad& response) {
                          _next.reset();
                          on_end(error, response);
                      });
}

void membership::fetch_broadcast(user& next, std::uint16_t pkey) {
    ask(group_named(ib::sa::broadcast_gid(pkey)), ib::mad_method::get,
        [this, &next, pkey](int error, const ib::mad& response) {
            if (error == 0) {
                join(next, like(member_query::in(response).record, next.wanted));
            } else {
                _line.report_failure(fmt::format("the broadcast group of P_Key {:#06x}", pkey),
                                     error, response);
                tell(next, error);
            }
        });
}

void membership::join(user& next, member_query wanted) {
    wanted.with(record::mgid, _mgid).with(record::port_gid, _line.from().gid());
    const std::uint8_t asked_before =
        std::exchange(_asked_states, _asked_states | next.join_state());
    ask(wanted, ib::mad_method::set,
        [this, &next, asked_before](int error, const ib::mad& response) {
            if (error == EINVAL) {
                _asked_states = asked_before;
                explain_refused_join(next, response.status());
                return;
            }
            if (error == 0) {
                _group = member_query::in(response).record;
                _mgid = record::mgid.of(*_group);
                _confirmed_states |= next.join_state();
            } else {
                _line.report_failure("a join to " + text_of(_mgid), error, response);
            }
            tell(next, error);
        });
}

// An SA's status does not say what was wrong, but the group's record may.
void membership::explain_refused_join(user& next, ib::mad_status status) {
    ask(group_named(_mgid), ib::mad_method::get,
        [this, &next, status](int error, const ib::mad& response) {
            // If there is no such group, the port may be unfit for the one that it tried to create.
            const record group =
                error == 0 ? member_query::in(response).record : next.wanted.record;
            std::optional<std::string> reason = why_port_cannot_join(_line.from().info, group);
            if (!reason && error != 0 && status == ib::sa::status::insufficient_components) {
                reason = ": there is no such group";
            }
            _line.report("multicast", fmt::format("multicast join of port {} to {} refused{}",
                                                  _line.from().number, text_of(_mgid),
                                                  reason.value_or(": " + explain_refusal(status))));
            tell(next, EINVAL);
        });
}

void membership::leave(std::uint8_t join_states) {
    _asked_states &= static_cast<std::uint8_t>(~join_states);
    _confirmed_states &= _asked_states;
    ask(group_named(_mgid)
            .with(record::port_gid, _line.from().gid())
            .with(record::join_state, join_states),
        ib::mad_method::remove,
        [this](int /*error*/, const ib::mad& /*response*/) { proceed_soon(); });
}

void membership::tell(user& told, int error) {
    told.is_waiting = false;
    told.is_member = error == 0;
    proceed_soon();
    if (!told.is_gone) {
        told.on_outcome(error, _group.value_or(record{}));
    }
}

} // namespace uhca::subnet
