// The QP context, which the driver encodes and the device works from.
// Sources: Linux's mthca_qp.c, and MT25218_PRM.h in iPXE.
#pragma once

#include "hw/big_endian.h"

#include <array>
#include <cstddef>

namespace uhca::hw {

enum class qp_state : std::uint8_t { reset, init, rtr, rts, sqe, sqd, error, draining };
enum class transport : std::uint8_t { rc = 0, uc = 1, ud = 3 };
enum class migration_state : std::uint8_t { armed = 0, rearm = 1, migrated = 3 };

// `destination`, `route` and `service` also have the fields of their namesakes in address_vector,
// except that the GID index counts within the port.
struct qp_path {
    be32 port_pkey;
    static constexpr field<25, 24> port{};
    static constexpr field<6, 0> pkey_index{};

    be32 destination;
    static constexpr field<31, 29> rnr_retries{};

    be32 route;
    static constexpr field<31, 27> ack_timeout{};

    be32 service;
    std::array<be32, 4> dgid;
};
static_assert(sizeof(qp_path) == 32);

struct qp_context {
    be32 flags;
    static constexpr field<31, 28, qp_state> state{};
    static constexpr field<18, 16, transport> service{};
    static constexpr field<12, 11, migration_state> migration{};
    static constexpr flag<8> wqe_events{};

    be32 tavor_schedule_queue;

    // Four bytes: mtu_msgmax, then Arbel's RQ shape, SQ shape and schedule queue.
    be32 sizes;
    static constexpr field<31, 29> mtu{};
    static constexpr field<28, 24> log_max_message{};
    static constexpr field<22, 19> log_rq_depth{};
    static constexpr field<18, 16> log_rq_units{};
    static constexpr field<14, 11> log_sq_depth{};
    static constexpr field<10, 8> log_sq_units{};

    be32 uar;
    be32 local_qpn;
    be32 remote_qpn;
    std::array<be32, 2> reserved0;
    qp_path primary;
    qp_path alternate;
    be32 rd_domain;
    be32 pd;
    be32 wqe_base;
    be32 wqe_lkey;

    // The two words share log_reads, the three rights and signal_all.
    be32 requester;
    static constexpr field<31, 28> log_ack_interval{};
    static constexpr field<27, 24> log_in_flight{};
    static constexpr field<23, 21> log_reads{};
    static constexpr field<18, 16> retries{};
    static constexpr flag<15> reads{};
    static constexpr flag<14> writes{};
    static constexpr flag<13> atomics{};
    static constexpr flag<4> no_credits{};
    static constexpr flag<3> signal_all{};

    be32 reserved1;
    be32 next_send_psn;
    be32 send_cqn;
    be32 sq_offset;
    be32 sq_record;
    be32 last_acked_psn;
    be32 send_sequence;
    be32 responder;

    be32 next_receive;
    static constexpr field<28, 24> rnr_timer{};
    static constexpr field<23, 0> psn{};

    be32 responder_buffer;
    be32 receive_cqn;
    be32 rq_offset;
    be32 rq_record;
    be32 qkey;

    be32 srq;
    static constexpr flag<24> has_srq{};
    static constexpr field<23, 0> srqn{};

    be32 responder_message;

    be32 counters;
    static constexpr field<31, 16> rq_counter{};
    static constexpr field<15, 0> sq_counter{};

    std::array<be32, 18> reserved2;
};
static_assert(sizeof(qp_context) == 256);
static_assert(offsetof(qp_context, sizes) == 0x08 && offsetof(qp_context, primary) == 0x20 &&
              offsetof(qp_context, requester) == 0x70 && offsetof(qp_context, responder) == 0x90 &&
              offsetof(qp_context, qkey) == 0xa8 && offsetof(qp_context, counters) == 0xb4);

} // namespace uhca::hw
