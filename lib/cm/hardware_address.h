// The link-layer address of an IPoIB interface (RFC 4391, section 9.1.1).
#pragma once

#include "ib/link.h"

namespace uhca::cm {

struct hardware_address {
    hw::be32 flags_and_qpn;
    ib::gid gid;
};
static_assert(sizeof(hardware_address) == 20);

} // namespace uhca::cm
