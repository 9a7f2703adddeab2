// One port's membership of one multicast group, which all its users share.
#pragma once

#include "subnet/sa_client.h"
#include "subnet/sa_line.h"

#include <list>

namespace uhca::subnet {

// One request to the SA is under way at a time, so that joins and leaves cannot overtake each
// other.
class membership {
public:
    struct wish {
        member_query wanted;
        std::optional<std::uint16_t> like_broadcast_of; // a P_Key
        sa_client::member_handler on_outcome;
    };

    // `on_end` destroys it, once it has no user left and has told the SA.
    membership(os::event_loop& loop, sa_line& line, ib::gid mgid,
               std::function<void(membership&)> on_end);

    // Zero while the SA has yet to choose it.
    [[nodiscard]] const ib::gid& mgid() const { return _mgid; }

    [[nodiscard]] sa_client::ticket add(wish added);
    // The SA may have forgotten it.
    void renew();

private:
    struct user : wish {
        bool is_waiting = true;
        bool is_member = false;
        bool is_gone = false; // its ticket has been dropped

        [[nodiscard]] std::uint8_t join_state() const {
            return ib::sa::member_record::join_state.of(wanted.record);
        }
    };

    void proceed_soon();
    void proceed();
    void ask(const member_query& query, ib::mad_method method, sa_line::handler on_end);
    void fetch_broadcast(user& next, std::uint16_t pkey);
    void join(user& next, member_query wanted);
    void explain_refused_join(user& next, ib::mad_status status);
    void leave(std::uint8_t join_states);
    void tell(user& told, int error);

    os::event_loop& _loop;
    sa_line& _line;
    ib::gid _mgid;
    std::function<void(membership&)> _on_end;
    std::list<user> _users;
    std::optional<ib::sa::member_record> _group;
    std::uint8_t _asked_states = 0;     // those that the SA may hold
    std::uint8_t _confirmed_states = 0; // those that it does
    std::shared_ptr<void> _next;        // a request, or a timer
};

} // namespace uhca::subnet
