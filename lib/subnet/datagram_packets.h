// Management datagrams as the packets that they stand for.
#pragma once

#include "ib/packet.h"
#include "subnet/datagram.h"

#include <vector>

namespace uhca::subnet {

[[nodiscard]] std::vector<std::byte> packet_of(const management_datagram& datagram);

// Empty unless the packet is one whole MAD for QP0 or QP1.
[[nodiscard]] std::optional<management_datagram> datagram_of(const ib::packet& packet);

} // namespace uhca::subnet
