#include "subnet/sa_client.h"

#include "subnet/membership.h"
#include "subnet/multicast_text.h"
#include "subnet/network.h"

#include <fmt/core.h>
#include <map>

namespace uhca::subnet {

using ib::sa::path_record;

// What a port's memberships depend on.
struct membership_basis { // NOLINT(misc-use-internal-linkage): sa_client::state holds one
    bool is_active;
    ib::lid lid;
    ib::lid manager;

    explicit membership_basis(const port& of)
        : is_active(of.is_active()), lid(of.lid()), manager(of.sm_lid()) {}
    bool operator==(const membership_basis&) const = default;
};

namespace {

std::string subject_of(const path_query& wanted) {
    return wanted.has(path_record::dgid)
               ? "a path to " + text_of(path_record::dgid.of(wanted.record))
               : fmt::format("a path to LID {}",
                             static_cast<unsigned>(path_record::dlid.of(wanted.record)));
}

} // namespace

class sa_client::state {
public:
    state(network& subnet, mad_layer& mads, event_log& log)
        : _loop(subnet.loop()), _mads(mads), _log(log),
          _port_changes(subnet.port_changes.add(
              [this](port& changed, port_change what) { follow(changed, what); })) {}

    [[nodiscard]] sa_line& line_of(port& from) { return client_on(from).line; }

    [[nodiscard]] ticket join(port& member, membership::wish wish) {
        std::list<membership>& groups = client_on(member).groups;
        const ib::gid mgid = ib::sa::member_record::mgid.of(wish.wanted.record);
        auto shared = std::ranges::find(groups, mgid, &membership::mgid);
        if (shared == groups.end() || mgid == ib::gid{}) {
            shared = groups.emplace(
                groups.end(), _loop, line_of(member), mgid, [&groups](membership& ended) {
                    groups.remove_if([&ended](const membership& each) { return &each == &ended; });
                });
        }
        return shared->add(std::move(wish));
    }

private:
    struct client {
        client(state& all, port& on) : line(all._loop, all._mads, all._log, on), last_seen(on) {}

        sa_line line;
        membership_basis last_seen;
        std::list<membership> groups;
    };

    client& client_on(port& from) {
        return _clients.try_emplace(from.id, *this, from).first->second;
    }

    void follow(const port& changed, port_change what) {
        const auto found = _clients.find(changed.id);
        if (found == _clients.end()) {
            return;
        }
        const membership_basis now{changed};
        const bool differs = std::exchange(found->second.last_seen, now) != now;
        if (now.is_active && (differs || what == port_change::reregister)) {
            std::ranges::for_each(found->second.groups, &membership::renew);
        }
    }

    os::event_loop& _loop;
    mad_layer& _mads;
    event_log& _log;
    std::map<hca::port_id, client> _clients;
    subscription _port_changes;
};

sa_client::sa_client(network& subnet, mad_layer& mads, event_log& log)
    : _state(std::make_unique<state>(subnet, mads, log)) {}

sa_client::~sa_client() = default;

sa_client::ticket sa_client::find_path(port& from, path_query wanted,
                                       std::chrono::milliseconds timeout, path_handler on_answer) {
    if (!wanted.has(path_record::sgid) && !wanted.has(path_record::slid)) {
        wanted.with(path_record::sgid, from.gid());
    }
    wanted.with(path_record::reversible, true).with(path_record::path_count, 1);
    sa_line& line = _state->line_of(from);
    return line.ask(
        wanted.as_mad(ib::mad_method::get), timeout,
        [&line, wanted, on_answer = std::move(on_answer)](int error, const ib::mad& response) {
            if (error != 0) {
                line.report_failure(subject_of(wanted), error, response);
            }
            on_answer(error, path_query::in(response).record);
        });
}

sa_client::ticket sa_client::join(port& member, member_query wanted, member_handler on_outcome) {
    return _state->join(member, {wanted, std::nullopt, std::move(on_outcome)});
}

sa_client::ticket sa_client::join_like_broadcast(port& member, std::uint16_t pkey,
                                                 member_query wanted, member_handler on_outcome) {
    return _state->join(member, {wanted, pkey, std::move(on_outcome)});
}

} // namespace uhca::subnet
