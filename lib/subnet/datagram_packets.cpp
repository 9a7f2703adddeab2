#include "subnet/datagram_packets.h"

#include <cstring>

namespace uhca::subnet {

std::vector<std::byte> packet_of(const management_datagram& datagram) {
    const ib::packet content{
        {.virtual_lane = datagram.destination_qpn == 0 ? ib::management_lane : std::uint8_t{0},
         .service_level = datagram.service_level,
         .dlid = datagram.dlid,
         .slid = datagram.slid,
         .has_grh = datagram.grh.has_value(),
         .grh = datagram.grh.value_or(ib::global_route_header{}),
         .service = hw::transport::ud,
         .kind = ib::operation::send_only,
         .pkey = datagram.pkey,
         .destination_qpn = datagram.destination_qpn,
         .qkey = datagram.qkey,
         .source_qpn = datagram.source_qpn},
        std::as_bytes(std::span{&datagram.mad, 1})};
    std::vector<std::byte> bytes(ib::encoded_bytes(content.headers, content.payload.size()));
    ib::encode(content, bytes);
    return bytes;
}

std::optional<management_datagram> datagram_of(const ib::packet& packet) {
    const ib::packet_headers& headers = packet.headers;
    if (headers.service != hw::transport::ud ||
        headers.destination_qpn > ib::general_services_qpn ||
        packet.payload.size() != sizeof(ib::mad)) {
        return std::nullopt;
    }
    management_datagram datagram{.dlid = headers.dlid,
                                 .slid = headers.slid,
                                 .source_qpn = headers.source_qpn,
                                 .destination_qpn = headers.destination_qpn,
                                 .qkey = headers.qkey,
                                 .pkey = headers.pkey,
                                 .service_level = headers.service_level,
                                 .grh =
                                     headers.has_grh ? std::optional{headers.grh} : std::nullopt};
    std::memcpy(static_cast<void*>(&datagram.mad), packet.payload.data(), sizeof(ib::mad));
    return datagram;
}

} // namespace uhca::subnet
