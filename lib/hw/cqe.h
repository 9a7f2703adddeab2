// Completion queue entries. Sources: Linux's mthca_cq.c, and MT25218_PRM.h in iPXE.
#pragma once

#include "hw/big_endian.h"
#include "hw/qp_context.h"

#include <cstddef>

namespace uhca::hw {

enum class syndrome : std::uint8_t {
    none = 0x00,
    local_length = 0x01,
    local_qp_operation = 0x02,
    local_ee_operation = 0x03,
    local_protection = 0x04,
    flushed = 0x05,
    window_bind = 0x06,
    bad_response = 0x10,
    local_access = 0x11,
    remote_invalid_request = 0x12,
    remote_access = 0x13,
    remote_operation = 0x14,
    retries_exhausted = 0x15,
    rnr_retries_exhausted = 0x16,
    local_rdd_violation = 0x20,
    remote_invalid_rd_request = 0x21,
    remote_aborted = 0x22,
    invalid_ee_number = 0x23,
    invalid_ee_state = 0x24,
};

// The low five bits of a receive CQE's opcode: the transport opcode of the last packet.
enum class last_packet : std::uint8_t {
    send_last = 0x02,
    send_last_immediate = 0x03,
    send_only = 0x04,
    send_only_immediate = 0x05,
    write_last_immediate = 0x09,
    write_only_immediate = 0x0b,
};

struct cqe {
    be32 local_qpn;
    be32 ee_context;

    be32 remote_qpn;
    static constexpr field<23, 0> source_qpn{};

    be32 source;
    static constexpr field<31, 28> service_level{};
    static constexpr flag<23> has_grh{};
    static constexpr field<22, 16> path_bits{};
    static constexpr field<15, 0> source_lid{};

    be32 immediate; // or, in an error CQE:
    static constexpr field<31, 24, syndrome> error{};
    static constexpr field<23, 16> vendor_error{};
    static constexpr field<15, 0> doorbell_count{}; // Tavor: how much more this CQE flushes

    be32 byte_count;

    be32 wqe;
    static constexpr std::uint32_t wqe_offset_mask = ~0x3fU;
    static constexpr field<5, 0> wqe_units{}; // Tavor only

    std::uint8_t opcode;
    static constexpr std::uint8_t receive_error = 0xfe;
    static constexpr std::uint8_t send_error = 0xff;
    static constexpr field<7, 5, transport> receive_service{};
    static constexpr field<4, 0, last_packet> receive_kind{};

    std::uint8_t side;
    static constexpr std::uint8_t send_side = 0x80;

    std::uint8_t reserved;

    // Software stores exactly `device_owns` at creation and after each read.
    std::uint8_t owner;
    static constexpr std::uint8_t device_owns = 0x80;
};
static_assert(sizeof(cqe) == 32 && offsetof(cqe, immediate) == 0x10 &&
              offsetof(cqe, owner) == 0x1f);

} // namespace uhca::hw
