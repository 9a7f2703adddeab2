// The state of every HCA of a fabric, in memory that all of its members share.
//
// Plain fields belong to the holder of the claim above them; the daemon sets an object up while it
// holds all of its claims. Groups that different processes write lie on different cache lines.
#pragma once

#include "hca/bearings.h"
#include "hca/incident_table.h"
#include "hca/tally.h"
#include "hca/wiring.h"
#include "hw/cqe.h"
#include "hw/qp_context.h"
#include "hw/queue_shape.h"
#include "ib/link.h"
#include "memory/claim.h"
#include "memory/region.h"
#include "os/life_sign.h"

#include <chrono>

namespace uhca::hca {

using memory::claim_kind;
using memory::claim_on;
using memory::held_claim;
using memory::process_id;
using os::cell;

// Processors fetch cache lines in pairs.
inline constexpr std::size_t line_pair = 128;

using clock = std::chrono::steady_clock;

// Those that programs have used; the others are only nodes of the subnet.
inline constexpr std::size_t max_hosts = 16384;

// An RQ or an SRQ.
struct receive_queue {
    std::uint16_t consumed;
    std::uint16_t known_posted; // saves reading the poster's cache line for each message
    std::uint32_t head;         // the offset of the next WQE

    // Fixed, and read by both sides.
    alignas(line_pair) hw::queue_shape shape;
    std::uint32_t end; // of the last WQE
    memory::location buffer;
    memory::location record; // Arbel

    alignas(line_pair) cell<std::uint16_t> rung; // Tavor: WQEs announced by doorbell
};

// What a doorbell or a link says about a send WQE.
struct wqe_descriptor {
    std::uint32_t offset;
    hw::opcode opcode;
    std::uint8_t units;
};

enum class send_wait : std::uint8_t {
    none,
    eager,   // any post or poll of the owner tries again, and so does the daemon now and then
    timed,   // only the daemon tries again, at the deadline
    forever, // no answer came, and there is no ACK time-out
};

// Who runs a send queue.
enum class queue_runner : std::uint8_t {
    direct,         // whoever holds it
    packets,        // the daemon, which will look at it again unasked
    packets_asleep, // the daemon, which must be told of the next WQE
};

// How far the WQE at the head has come. Each step is taken once, however often it has to wait.
struct send_progress {
    bool started;
    send_wait wait;
    bool finished; // only the send CQE remains
    bool placed;   // the data of a write with immediate is in place, but not yet reported
    bool has_paused;
    bool uses_head_start;
    bool gives_up; // UC and UD: without a receive it is dropped
    hw::syndrome result;
    std::uint8_t retries;
    std::uint8_t rnr_retries;
    std::uint32_t byte_count;
    std::uint32_t multicast_position;

    [[nodiscard]] bool is_untouched() const { return !started && wait == send_wait::none; }
};

struct alignas(4) port_address {
    host_id host;
    std::uint16_t port; // 0: none
};

// An injected fault: the request that brings the countdown to 0 fails.
struct planned_failure {
    std::uint32_t countdown; // 0: none is planned
    hw::syndrome status;
};

// Only the QP's own process and the daemon ever hold this claim.
struct send_queue {
    claim_on<claim_kind::sq> holder;
    bool has_head;
    cell<queue_runner> runner;
    bool listed;  // for the owner's next poll
    bool watched; // by the daemon's timer
    wqe_descriptor head;
    // Arbel: WQEs announced and not retired. Tavor: doorbells whose first WQE is not reached yet.
    std::uint32_t announced;
    std::uint16_t retired;
    std::uint32_t psn;
    send_progress progress;
    hw::queue_shape shape;
    memory::location buffer;

    clock::time_point deadline;       // of a timed wait
    std::chrono::microseconds period; // between the daemon's attempts in an eager wait
    // How far this sender is ahead of a card, and so how long it may wait for a receive before
    // that counts as missing.
    std::chrono::nanoseconds head_start;
    clock::time_point head_start_ends;
    cell<std::uint32_t> eager_stalls;
    std::uint32_t eager_stalls_seen;

    bearings owners_bearings;
    tallies sent;
    planned_failure planned;
};

// Bits of qp::events, which the engine sets and the daemon reports.
enum class qp_event : std::uint8_t {
    established,
    migration_error,
    // These fail the QP.
    invalid_request,
    access_error,
    fatal,
};

struct alignas(line_pair) qp {
    // The counters and PSNs in it are those of the last command. The live ones are in sq and rq, as
    // they are on a card's chip.
    hw::qp_context context;
    cell<std::uint32_t> number; // 0 while the entry is free
    cell<process_id> owner;
    cell<std::uint32_t> events;
    cell<bool> peer_has_migrated; // the daemon then moves this QP too
    cell<bool> has_lost_its_path; // the packet path's retries have run out
    bool blocks_own_multicast;

    alignas(line_pair) send_queue sq;

    alignas(line_pair) claim_on<claim_kind::responder> responder;
    std::uint32_t expected_psn;
    bool established;
    receive_queue rq;

    [[nodiscard]] hw::qp_state state() const {
        return hw::qp_context::state.of(context.flags.load(std::memory_order_acquire));
    }
    [[nodiscard]] hw::transport service() const {
        return hw::qp_context::service.of(context.flags.load());
    }
};

struct alignas(line_pair) srq {
    cell<std::uint32_t> number;
    cell<process_id> owner;
    cell<std::uint32_t> pd;
    cell<std::uint32_t> limit;
    cell<bool> limit_reached;

    alignas(line_pair) claim_on<claim_kind::srq> holder;
    std::uint16_t consumed_when_armed;
    receive_queue rq;
};

// All that changes when a receive is consumed.
struct receive_step {
    std::uint32_t head;
    std::uint32_t expected_psn;
    std::uint32_t ring_tail; // if is_deferred
    std::uint16_t consumed;
    bool is_deferred;
    bool solicited;
    bool fails_qp;
};

// A completion takes effect through several stores. They are listed in the CQ's journal first,
// and one store commits that: if its writer dies afterwards, the daemon makes them again.
struct completion_journal {
    std::uint32_t position;
    std::uint16_t qp_index;
    std::uint16_t srq_index; // 0: the QP's own RQ
    receive_step step;
};

enum class arming : std::uint8_t { none, solicited, any };

// Changes as a whole, so that disarming and counting the event are one step.
struct alignas(8) cq_trigger {
    std::uint32_t from; // the first position that can fire it, now or when next armed
    std::uint16_t fired;
    arming kind;
    std::uint8_t sequence; // Arbel: of the request that is armed, or that fired last
};

enum class ring_id : std::uint16_t { none = 0 };

struct alignas(line_pair) cq {
    cell<std::uint32_t> number;
    cell<process_id> owner;
    cell<ring_id> ring;
    cell<bool> has_channel;
    cell<bool> overrun;

    alignas(line_pair) claim_on<claim_kind::cq> holder;
    cell<std::uint32_t> produced;
    cell<std::uint32_t> solicited_end; // one past the last solicited or failed completion
    std::uint32_t known_consumed;
    std::uint32_t last_entry; // one less than a power of two
    std::uint32_t layout;     // changes with `buffer`; never 0
    cell<bool> journal_committed;
    completion_journal journal;
    memory::location buffer;
    memory::location record; // Arbel
    hw::cqe lost_entry;      // takes what overruns the CQ

    alignas(line_pair) cell<std::uint32_t> consumed_by_doorbell; // Tavor
    cell<cq_trigger> trigger;
};

// Small sends on their way into memory that only the kernel could reach. One belongs to a CQ, whose
// claim covers appending. Positions count bytes and wrap; an entry that starts near the end of the
// ring runs on into the slack behind it.
struct alignas(line_pair) payload_ring {
    struct entry {
        std::uint64_t address;
        std::uint32_t position; // tells it from what an earlier lap left there
        std::uint32_t region_id;
        std::uint16_t length;
        std::uint16_t qp_index;
    };
    static constexpr std::uint32_t capacity = 1U << 17;
    static constexpr std::uint32_t alignment = 64;
    static constexpr std::uint32_t longest_payload = 4096 + sizeof(ib::global_route_header);

    cell<std::uint32_t> tail;
    std::uint32_t known_head;
    std::uint64_t pages; // a bit for each page number, modulo 64, that an entry may be meant for
    std::uint32_t tail_seen; // by the daemon at its last look
    std::uint8_t bit;        // in its process's ring_set

    alignas(line_pair) claim_on<claim_kind::ring> placing;
    cell<std::uint32_t> head;

    alignas(line_pair) std::array<std::byte, capacity + sizeof(entry) + longest_payload> bytes;
};
inline constexpr std::size_t max_rings = 1024;

struct ring_set {
    cell<std::uint64_t> in_use; // those that may hold something, and that the daemon is watching
    std::array<cell<ring_id>, 64> rings;
};

// The engine's copy of what the port's SMA holds.
struct port {
    port_id link;
    cell<bool> active;
    cell<ib::lid> lid;
    cell<std::uint8_t> lmc;
    cell<std::uint64_t> gid_prefix;
    std::array<cell<std::uint16_t>, hw::pkey_table_length> pkeys;
    std::array<cell<std::uint64_t>, hw::gid_table_length> guids; // 0: unassigned
    // Until the SMA takes them over.
    cell<std::uint32_t> pkey_violations;
    cell<std::uint32_t> qkey_violations;

    [[nodiscard]] ib::gid gid(std::uint32_t index) const {
        return ib::make_gid(gid_prefix.get(), guids[index % guids.size()].get());
    }
    [[nodiscard]] ib::lid lid_with(std::uint32_t path_bits) const {
        return ib::with_path_bits(lid.get(), lmc.get(), path_bits);
    }
};

struct multicast_group {
    ib::gid gid;
    cell<ib::lid> lid;                                                  // 0 while unused
    std::array<cell<std::uint32_t>, hw::max_multicast_members> members; // QPNs, with gaps
};

struct host {
    host_id id;
    hw::chip chip;
    std::uint32_t mtu; // as a code
    std::uint32_t port_count;
    std::array<port, hw::port_count> ports;

    // An atomic operation holds the claim that its target word hashes to.
    alignas(line_pair) std::array<claim_on<claim_kind::word>, 4096> atomic_words;
    cell<std::uint32_t> groups_used;
    std::array<multicast_group, hw::max_multicast_groups> groups;

    std::array<qp, hw::qp_table.entries> qps;
    std::array<cq, hw::cq_table.entries> cqs;
    std::array<srq, hw::srq_table.entries> srqs;
    std::array<memory::region, hw::mpt_table.entries> regions;

    [[nodiscard]] qp& qp_at(std::uint32_t number) { return qps[hw::qp_table.index_of(number)]; }
    [[nodiscard]] cq& cq_at(std::uint32_t number) { return cqs[hw::cq_table.index_of(number)]; }
    [[nodiscard]] srq& srq_at(std::uint32_t number) { return srqs[hw::srq_table.index_of(number)]; }
    [[nodiscard]] memory::region& region_at(hw::memory_key key) {
        return regions[hw::mpt_index_of(chip, key)];
    }
    [[nodiscard]] port& port_at(std::uint32_t number) {
        return ports[(number - 1) % hw::port_count];
    }
};

struct fabric_state {
    // Changes with anything that decides where a request goes or whether it is let in. Never 0.
    cell<std::uint64_t> generation;

    cell<std::uint32_t> host_count;
    std::array<cell<std::uint32_t>, max_hosts> multicast_groups; // how many each host is in
    memory::tables memory;
    std::array<ring_set, memory::max_processes> ring_sets;
    std::array<payload_ring, max_rings> rings;
    wiring subnet;
    incident_table incidents;
    alignas(line_pair) os::life_sign daemon_life;

    // For the daemon, which holds the claims on any QP that it has changed.
    void forget_routes() { generation.publish(generation.get() + 1); }

    [[nodiscard]] ring_set& rings_of(process_id process) {
        return ring_sets[static_cast<std::size_t>(process) % memory::max_processes];
    }
    [[nodiscard]] payload_ring& ring(ring_id id) {
        return rings[static_cast<std::size_t>(id) % max_rings];
    }
};

} // namespace uhca::hca
