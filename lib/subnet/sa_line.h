// Single requests from one port to its SA.
#pragma once

#include "os/event_loop.h"
#include "subnet/mad_layer.h"

#include <string>

namespace uhca::subnet {

class event_log;

class sa_line {
public:
    // Dropping it ends the request. The line must outlive it.
    using ticket = std::shared_ptr<void>;
    // `error` is as in sa_client. After a refusal `response` has the status.
    using handler = std::function<void(int error, const ib::mad& response)>;

    sa_line(os::event_loop& loop, mad_layer& mads, event_log& log, port& from);

    [[nodiscard]] port& from() const { return _port; }

    // The request is repeated a few times within the time-out.
    [[nodiscard]] ticket ask(const ib::mad& request, std::chrono::milliseconds timeout,
                             handler on_end);

    // Logs how a query about `subject` failed.
    void report_failure(std::string_view subject, int error, const ib::mad& response) const;
    void report(std::string_view kind, std::string sentence) const;

private:
    os::event_loop& _loop;
    event_log& _log;
    port& _port;
    mad_agent _agent;
};

// What an SA means by a status, as in "it has no such record".
[[nodiscard]] std::string explain_refusal(ib::mad_status status);

} // namespace uhca::subnet
