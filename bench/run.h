// One end of a benchmark, from opening the device to the last message.
#pragma once

#include "channel.h"
#include "report.h"

#include <functional>

namespace uhca::bench {

// Meets the peer only after the device has proved fit for the options. After a failure the
// verbs objects may be left for std::_Exit to release.
void run_end(const settings& chosen, bool is_client, const std::function<channel()>& meet_peer,
             report& output);

} // namespace uhca::bench
