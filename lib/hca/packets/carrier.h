// What the packet engine needs of the subnet.
#pragma once

#include "hca/wiring.h"

#include <span>

namespace uhca::hca {

class packet_carrier {
public:
    virtual ~packet_carrier() = default;

    // Takes a packet from an end port, always; it may arrive before this returns. False asks the
    // sender to pause until has_room().
    virtual bool send(port_id from, std::span<const std::byte> packet) = 0;
    [[nodiscard]] virtual bool has_room(port_id from, ib::lid dlid, std::uint16_t pkey) = 0;
};

} // namespace uhca::hca
