// What the driver knows of a host's ports. It learns all of it by asking their agents.
#pragma once

#include "hw/chip.h"
#include "ib/performance.h"
#include "ib/smp.h"

namespace uhca::subnet {
class network;
struct port;
enum class port_change : std::uint8_t;
} // namespace uhca::subnet

namespace uhca::driver {

class kernel;
struct host_driver;

struct port_attributes {
    ib::smp_data info{}; // PortInfo
    ib::link_rate rate;
    std::array<ib::gid, hw::gid_table_length> gids{}; // zero where no GUID is assigned
    std::array<std::uint16_t, hw::pkey_table_length> pkeys{};
};

// The PMA's answers.
struct port_counter_values {
    ib::mad basic;
    ib::mad extended;
};

// What sysfs shows.
struct port_record {
    port_attributes attributes;
    port_counter_values counters;
};

[[nodiscard]] port_attributes query_attributes(subnet::network& network, subnet::port& end);

// Asks again, and passes on what has changed: to sysfs, and as events to the host's programs.
void handle_port_event(kernel& core, subnet::port& end, subnet::port_change what);

// For a program that is about to read them in sysfs.
void refresh_counters(kernel& core, host_driver& host);

} // namespace uhca::driver
