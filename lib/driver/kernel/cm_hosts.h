// Connection management for each of the fabric's hosts.
#pragma once

#include "cm/station.h"

namespace uhca::driver {

class kernel;
struct host_driver;

class cm_hosts {
public:
    explicit cm_hosts(kernel& core);

    // From now on the host answers CM MADs, whether or not a program uses it.
    void add(host_driver& host);
    [[nodiscard]] cm::station& of(const host_driver& host) const { return *_stations.at(&host); }

    // For rdma_cm's ids and groups. They move between channels, so all count together.
    [[nodiscard]] std::uint32_t next_handle() { return _handles++; }

private:
    kernel& _core;
    cm::surroundings _shared;
    std::map<const host_driver*, std::unique_ptr<cm::station>> _stations;
    std::uint32_t _handles = 0;
};

} // namespace uhca::driver
