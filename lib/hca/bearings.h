// What the engine has worked out about a QP from its context, its CQs and the subnet, kept so that
// the next message need not work it out again. All of it holds for one generation of the fabric.
// The pointers are those of one process: the QP's owner, or the daemon in a copy of its own.
#pragma once

#include "hw/cqe.h"
#include "hw/qp_context.h"
#include "ib/link.h"
#include "memory/region.h"

namespace uhca::hca {

enum class port_id : std::uint32_t;
struct host;
struct qp;
struct srq;
struct cq;
struct receive_queue;
struct ring_set;
struct tally;

// The keys of one protection domain.
struct key_space {
    const memory::region* regions;
    const os::cell<bool>* unmapping; // of its process
    std::uint32_t pd;
    std::uint8_t index_shift;
};

// See open_region.h.
struct open_region {
    hw::memory_key key;
    std::uint32_t changes;
    std::uint64_t iova;
    std::uint64_t length;
    std::byte* direct;
    std::uint64_t address;
    const memory::region* entry;
};

struct cq_bearings {
    host* on;
    cq* queue;
    hw::cqe* entries;
    std::uint32_t layout; // the CQ's, when `entries` was looked up
};

struct requester_bearings {
    std::uint64_t generation;
    const std::byte* wqes;
    key_space keys;
    cq_bearings completions;
    std::uint32_t longest_message;
    std::uint32_t opcodes; // a bit for each that it may issue
    hw::transport service;
    hw::chip chip;
    bool signals_all;
    open_region source;
};

struct responder_bearings {
    host* on;
    qp* pair;
    srq* shared;
    receive_queue* queue;
    const std::byte* wqes;
    const ring_set* rings;
    key_space keys;
    key_space receive_keys; // an SRQ has a domain of its own
    cq_bearings completions;
    std::uint32_t rights; // the context's responder word
    std::uint16_t qp_index;
    std::uint16_t srq_index;
    bool sized_wqes; // Tavor's RQ
    open_region target;
};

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
    std::uint32_t qkey;          // UD
    ib::global_route_header grh; // if has_grh
};

// The words of a datagram's WQE and address vector that say where it goes.
struct datagram_words {
    hw::be32 port_pd;
    hw::be32 destination;
    hw::be32 service;
    hw::be32 qpn;
    hw::be32 qkey;

    friend bool operator==(const datagram_words&, const datagram_words&) = default;
};

// Where the last request went. In the same generation the next one has the same headers, takes the
// same way, and is let in as well.
struct route {
    std::uint64_t generation; // 0 until the responder has let a request in
    responder_bearings to;
    std::uint32_t longest_accepted;
    std::uint32_t longest_in_train; // 0 until a message has gone alone; see train.h

    std::array<hw::be32, 4> cqe_start; // the words of a receive CQE that every message shares
    std::uint8_t port;                 // the responder's
    port_id origin;                    // the requester's
    tally* sent;                       // null if each datagram is counted at once
    datagram_words datagram;
    envelope headers;
};

struct bearings {
    requester_bearings from;
    route way;
};

} // namespace uhca::hca
