// The built-in subnet manager. The first switch holds it, and LID 1.
#pragma once

#include "subnet/network.h"

namespace uhca::subnet {

// Gives each new port its LID and its routes, and makes it active.
void bring_up(network& subnet);

} // namespace uhca::subnet
