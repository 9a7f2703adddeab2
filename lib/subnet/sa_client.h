// What Linux's ib_sa does, for every port of the fabric: path queries and multicast memberships,
// asked of whichever manager the port has.
//
// No call here runs a handler before it returns. A handler may call anything here, and may drop any
// ticket, including its own. Failures are also written to the event log.
#pragma once

#include "ib/sa.h"

#include <chrono>
#include <functional>
#include <memory>

namespace uhca::subnet {

class event_log;
class mad_layer;
class network;
struct port;

using path_query = ib::sa::query<ib::sa::path_record>;
using member_query = ib::sa::query<ib::sa::member_record>;

class sa_client {
public:
    // Dropping it ends the query or the membership, and its handler is not called again.
    using ticket = std::shared_ptr<void>;

    // `error` is 0; ETIMEDOUT; EINVAL if the SA refused, or knows no such path; or ENETDOWN if the
    // port is not active. The record counts only without an error.
    using path_handler = std::function<void(int error, const ib::sa::path_record& path)>;
    using member_handler = std::function<void(int error, const ib::sa::member_record& group)>;

    // It must outlive its tickets.
    sa_client(network& subnet, mad_layer& mads, event_log& log);
    sa_client(const sa_client&) = delete;
    sa_client& operator=(const sa_client&) = delete;
    ~sa_client();

    // Asks for one reversible path. Without a source in `wanted`, it starts at the port's first
    // GID.
    [[nodiscard]] ticket find_path(port& from, path_query wanted, std::chrono::milliseconds timeout,
                                   path_handler on_answer);

    // `wanted` needs an MGID and a join state, and gets the port's GID. It can create the group if
    // it has all the components for that; see like(). The SA is asked only for the join states that
    // the port lacks, and each is given up with its last ticket.
    //
    // The handler is called with the outcome. Until the ticket is dropped, the join is repeated
    // whenever the port becomes active, gets another manager or is told to register again, and the
    // handler is called with each new outcome: the MLID may differ.
    [[nodiscard]] ticket join(port& member, member_query wanted, member_handler on_outcome);

    // The same, with the parameters of the broadcast group of `pkey`, which it fetches first. Those
    // that `wanted` has, such as a Q_Key, stand.
    [[nodiscard]] ticket join_like_broadcast(port& member, std::uint16_t pkey, member_query wanted,
                                             member_handler on_outcome);

    class state;

private:
    std::unique_ptr<state> _state;
};

// `wanted`, with what it lacks for creating a group taken from `model`.
[[nodiscard]] member_query like(const ib::sa::member_record& model, member_query wanted);

} // namespace uhca::subnet
