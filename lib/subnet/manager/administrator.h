// The SA of the built-in manager. It exists while that is master.
#pragma once

#include "subnet/manager/records.h"

namespace uhca::subnet::sm {

class administrator {
public:
    // Requests wait until serve(), since a sweep leaves the chart inconsistent for a while.
    // `on_request` is called when one has arrived.
    administrator(mad_layer& mads, port& seat, const chart& known, reporter report,
                  std::function<void()> on_request);

    [[nodiscard]] multicast_groups& groups() { return _groups; }

    // Answers the waiting requests, except that it holds back the answers to joins and leaves.
    void serve();
    // Sends those. The caller has had the groups routed, so a member can send at once.
    void confirm();

private:
    struct letter {
        mad_address peer;
        ib::mad mad;
    };

    void answer(const letter& request);
    [[nodiscard]] std::optional<record_table> search(const ib::mad& request) const;
    void send_records(const letter& request, const record_table& found);

    const chart& _chart;
    multicast_groups _groups;
    std::vector<letter> _requests;
    std::vector<letter> _confirmations;
    mad_agent _agent;
};

} // namespace uhca::subnet::sm
