// Makes the nodes what the chart says they should be. Each call queues on the batch the SMPs for
// whatever differs, and must have finished before the next one in this order.
#pragma once

#include "subnet/manager/smp_batch.h"

namespace uhca::subnet::sm {

// How long a packet may live, as 4.096 us times a power of two: 268 ms, which allows for a cable.
inline constexpr std::uint8_t packet_lifetime = 16;

void write_tables(chart& known, smp_batch& smps);
// Gives out the LIDs and the partition, and takes ports from Init to Armed.
void arm_ports(chart& known, smp_batch& smps);
// The switches go first, so that an HCA's port can reach all others as soon as it is active.
void activate_switches(chart& known, smp_batch& smps);
// Also tells the clients on ports that were active under another manager to register again.
void activate_adapters(chart& known, smp_batch& smps);

} // namespace uhca::subnet::sm
