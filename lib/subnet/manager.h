// The built-in subnet manager. All ports hang on one switch, which holds the manager and LID 1.
#pragma once

#include "hca/state.h"

namespace uhca::subnet {

// Gives each port of a new host its LID and the default partition, and makes it active.
void bring_up(hca::fabric_state& fabric, hca::host& added);

} // namespace uhca::subnet
