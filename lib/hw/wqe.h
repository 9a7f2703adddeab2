// Work queue entries: a next_segment, then the segments that the opcode calls for.
// Sources: rdma-core's providers/mthca/wqe.h, MT25218_PRM.h in iPXE, and illumos's tavor_hw.h.
#pragma once

#include "hw/address_vector.h"
#include "hw/big_endian.h"
#include "hw/chip.h"

#include <cstddef>

namespace uhca::hw {

// Sizes in links and doorbells count these.
inline constexpr std::uint32_t wqe_unit = 16;

enum class opcode : std::uint8_t {
    nop = 0x00,
    rdma_write = 0x08,
    rdma_write_immediate = 0x09,
    send = 0x0a,
    send_immediate = 0x0b,
    rdma_read = 0x10,
    compare_swap = 0x11,
    fetch_add = 0x12,
    bind_window = 0x18,
};

// The two link words describe the *successor*; the other two describe this WQE.
struct next_segment {
    be32 link_address;
    static constexpr std::uint32_t address_mask = ~0x3fU;
    static constexpr field<4, 0, opcode> next_opcode{};
    static constexpr flag<0> receive_link{}; // in Tavor RQs and in all SRQs

    be32 link_size;
    static constexpr flag<7> own_doorbell{}; // "DBD"
    static constexpr flag<6> next_fenced{};
    static constexpr field<5, 0> next_units{};

    be32 flags;
    static constexpr flag<3> signalled{};
    static constexpr flag<2> event{};
    static constexpr flag<1> solicited{};
    static constexpr flag<0> is_send{};

    be32 immediate; // In an SRQ, software keeps its free list here, in host order.
};
static_assert(sizeof(next_segment) == 16 && offsetof(next_segment, immediate) == 0xc);

struct remote_segment {
    be64 address;
    be32 rkey;
    be32 reserved;
};
static_assert(sizeof(remote_segment) == 16);

struct atomic_segment {
    be64 swap_or_add;
    be64 compare;
};
static_assert(sizeof(atomic_segment) == 16);

struct data_segment {
    be32 byte_count;
    static constexpr flag<31> is_inline{};
    static constexpr field<30, 0> length{};       // 0 means 2 GiB
    static constexpr field<9, 0> inline_length{}; // the payload follows byte_count directly

    be32 lkey;
    be64 address;

    // Ends a scatter list that is shorter than its WQE. No region ever has this key.
    static constexpr memory_key end_of_list{0x100};
    static constexpr std::uint32_t inline_header_bytes = 4;
};
static_assert(sizeof(data_segment) == 16 && offsetof(data_segment, address) == 8);

struct tavor_datagram_segment {
    be32 reserved0;
    be32 vector_lkey;
    be64 vector_address;
    std::array<be32, 4> reserved1;
    be32 remote_qpn;
    be32 qkey;
    std::array<be32, 2> reserved2;
};
static_assert(sizeof(tavor_datagram_segment) == 48 &&
              offsetof(tavor_datagram_segment, remote_qpn) == 0x20);

struct arbel_datagram_segment {
    address_vector vector;
    be32 remote_qpn;
    be32 qkey;
    std::array<be32, 2> reserved;
};
static_assert(sizeof(arbel_datagram_segment) == 48 &&
              offsetof(arbel_datagram_segment, remote_qpn) == 0x20);

struct bind_segment {
    be32 rights;
    static constexpr flag<31> atomic{};
    static constexpr flag<30> write{};
    static constexpr flag<29> read{};

    be32 reserved;
    be32 new_rkey;
    be32 lkey;
    be64 address;
    be64 length;
};
static_assert(sizeof(bind_segment) == 32 && offsetof(bind_segment, address) == 0x10);

} // namespace uhca::hw
