#pragma once

#include "driver/kernel/objects.h"

namespace uhca::driver {

// Writes the host's sys/ and dev/ in its folder. They are real folders, so that the preload has
// only to redirect paths, and whatever a program does with them afterwards works unaided.
void write_sysfs(const host_driver& host);

// Each rewrites the files that differ between `before` and the port's record.
void update_sysfs(const host_driver& host, unsigned port, const port_attributes& before);
void update_sysfs(const host_driver& host, unsigned port, const port_counter_values& before);

} // namespace uhca::driver
