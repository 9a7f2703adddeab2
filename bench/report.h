// What a run prints on standard output.
#pragma once

#include "endpoint.h"

namespace uhca::bench {

// This one prints nothing, as the server of --local must.
class report {
public:
    report() = default;
    report(const report&) = delete;
    report& operator=(const report&) = delete;
    virtual ~report() = default;

    virtual void listening() {}
    virtual void connected(const endpoint& /*end*/, std::uint32_t /*mtu*/) {}
    virtual void add(const bandwidth_result& /*result*/) {}
    virtual void add(const latency_result& /*result*/) {}
    virtual void finish() {}
};

// perftest's table, with more percentiles at the right.
[[nodiscard]] std::unique_ptr<report> table_report(const settings& chosen);
// One document, at the end of a run that succeeded.
[[nodiscard]] std::unique_ptr<report> json_report(const settings& chosen);

} // namespace uhca::bench
