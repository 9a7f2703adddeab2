// The client's side of fabric/ipoib_requests.h.
#pragma once

#include "fabric/control.h"
#include "fabric/ipoib_requests.h"
#include "os/event_loop.h"

#include <map>

namespace uhca::ipoib {

class daemon_session {
public:
    // Dropping it ends the query or the membership, also from inside its handler.
    using ticket = std::shared_ptr<void>;
    // A join's is called again whenever the join has been repeated, as for a new manager.
    using handler = std::function<void(const fabric::ipoib_outcome&)>;
    using member_query = ib::sa::query<ib::sa::member_record>;

    // The interface's addresses belong to the port while this lasts. Stops the loop when the fabric
    // ends.
    daemon_session(os::event_loop& loop, const std::string& folder, const std::string& host,
                   std::uint8_t port, int interface_index);
    daemon_session(const daemon_session&) = delete;
    daemon_session& operator=(const daemon_session&) = delete;
    ~daemon_session() = default;

    [[nodiscard]] ticket find_path(const ib::gid& destination, std::uint16_t pkey,
                                   handler on_outcome);
    [[nodiscard]] ticket join(const member_query& wanted, handler on_outcome);
    [[nodiscard]] ticket join_like_broadcast(const member_query& wanted, std::uint16_t pkey,
                                             handler on_outcome);

    // For `uhca events`, and on standard output.
    void note(const std::string& sentence);

private:
    std::string ask(fabric::ipoib_request kind, const std::string& words);
    ticket begin(fabric::ipoib_request kind, const std::string& words, handler on_outcome);
    void collect();

    os::event_loop& _loop;
    fabric::control_connection _daemon;
    std::uint64_t _number = 0;
    os::unique_fd _bell;
    os::event_loop::wait _on_bell;
    std::map<std::uint64_t, handler> _handlers;
    std::uint64_t _tickets = 0;
};

} // namespace uhca::ipoib
