// Brings the chart up to date, breadth first from the manager's own port.
//
// Each switch is asked whether a port has changed, and only then for its ports. So a sweep of an
// unchanged subnet costs one SMP for each switch, and no SMP is sent into a link that is down.
#pragma once

#include "subnet/manager/smp_batch.h"

namespace uhca::subnet::sm {

// Writes a sentence to the event log.
using reporter = std::function<void(std::string)>;

class discovery {
public:
    discovery(chart& known, smp_batch& smps, reporter report)
        : _chart(known), _smps(smps), _report(std::move(report)) {}

    // Queues a sweep on the batch. Only a sweep that `acknowledges` resets the switches' notes of
    // changes, which belong to the master.
    void start(bool acknowledges);
    // Once the batch is done: removes what was not reached, and says whether anything has changed.
    bool finish();

private:
    void visit(station& found, const directed_path& path);
    void look_at_switch(station& found);
    void read_ports(station& found);
    void follow(station& from, std::uint8_t index, bool has_been_down);
    void identify(station& from, std::uint8_t index, const ib::smp_data& node_info);

    chart& _chart;
    smp_batch& _smps;
    reporter _report;
    std::uint64_t _sweep = 0;
    bool _acknowledges = false;
    bool _has_read = false;
};

} // namespace uhca::subnet::sm
