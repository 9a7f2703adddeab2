// --local: both ends from one command.
#pragma once

#include "report.h"

namespace uhca::bench {

// Returns if this process is on a fabric, or the options name one of the machine's own devices.
// Otherwise the process starts over on a private fabric.
void ensure_fabric(const settings& chosen, const std::vector<std::string>& words);

// This process is the client and a child is the server. They talk over a socket pair, so no port
// opens. Throws the more telling of the two ends' failures.
void run_both_ends(const settings& chosen, report& output);

} // namespace uhca::bench
