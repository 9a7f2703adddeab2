// A send WQE after it has been read and checked: all that its responder needs to know.
#pragma once

#include "hca/keys.h"

namespace uhca::hca {

// What the packets' headers would say.
struct envelope {
    hw::transport service;
    bool has_grh;
    std::uint8_t service_level;
    std::uint8_t mtu;
    std::uint16_t pkey;
    ib::lid slid;
    ib::lid dlid;
    std::uint32_t source_qpn;
    std::uint32_t destination_qpn;
    std::uint32_t psn;
    std::uint32_t qkey;          // UD
    ib::global_route_header grh; // if has_grh
};

// Left uninitialised, like its span list; read_request sets what the opcode uses.
struct request { // NOLINT(cppcoreguidelines-pro-type-member-init)
    hw::opcode opcode;
    bool solicited;
    hw::be32 immediate;
    std::uint32_t length; // of the data alone
    hw::memory_key rkey;
    std::uint64_t remote_address;
    std::uint64_t swap_or_add;
    std::uint64_t compare;
    envelope headers;
    // The data, or for a read or an atomic its destination. A datagram's GRH comes first.
    memory::span_list local;

    [[nodiscard]] std::uint32_t next_psn() const {
        return (headers.psn + ib::packets_for(length, headers.mtu)) & ib::psn_mask;
    }
};

// Reads each word of the WQE once, since its owner could be changing it.
[[nodiscard]] outcome read_request(device& dev, host& on, qp& pair, const hw::next_segment& wqe,
                                   request& read);

} // namespace uhca::hca
