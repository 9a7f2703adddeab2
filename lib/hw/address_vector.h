// Where a datagram goes. Sources: Linux's mthca_av.c, and MT25218_PRM.h in iPXE.
#pragma once

#include "hw/big_endian.h"

#include <array>
#include <cstddef>

namespace uhca::hw {

struct address_vector {
    be32 port_pd;
    static constexpr field<25, 24> port{};
    static constexpr field<23, 0> pd{};

    be32 destination;
    static constexpr flag<23> has_grh{};
    static constexpr field<22, 16> source_path_bits{};
    static constexpr field<15, 0> dlid{};

    be32 route;
    static constexpr field<21, 16> gid_index{}; // (port - 1) * gid_table_length + index
    static constexpr field<13, 12> message_limit{};
    static constexpr field<10, 8> rate{};
    static constexpr field<7, 0> hop_limit{};

    be32 service;
    static constexpr field<31, 28> service_level{};
    static constexpr field<27, 20> traffic_class{};
    static constexpr field<19, 0> flow_label{};

    std::array<be32, 4> dgid;

    static constexpr std::uint32_t message_limit_2048 = 3;
    static constexpr std::uint32_t last_dgid_word_without_grh = 2;
};
static_assert(sizeof(address_vector) == 32 && offsetof(address_vector, dgid) == 0x10);

} // namespace uhca::hw
