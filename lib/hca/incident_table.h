// Where members leave word of what went wrong, for the daemon to log. incidents.h writes and reads
// it.
#pragma once

#include "ib/link.h"
#include "os/cell.h"

namespace uhca::hca {

enum class host_id : std::uint16_t;

// One end of a transfer.
struct party {
    bool has_host; // otherwise the LID is all that is known
    host_id host;
    ib::lid lid;
    std::uint32_t qpn;
};

// What has become of a request or a packet.
enum class fate : std::uint8_t {
    failed,   // by a fault of its own side
    refused,  // the responder says no
    dropped,  // nobody is told
    waiting,  // it may still go through
    reported, // its completion has an error status
    flushed,
    disturbed, // by an injected fault, but not lost
};

// How a number is put into words.
enum class fact_kind : std::uint8_t {
    number,
    hex,
    bytes,
    microseconds,
    qp_state,
    service,
    operation,
    status,
    right,
    port,
};

struct incident {
    static constexpr std::size_t max_facts = 8;

    std::int64_t time; // nanoseconds on the steady clock
    party requester;
    party responder; // all zero if there is none
    fate result;
    std::array<fact_kind, max_facts> kinds;
    std::array<std::uint64_t, max_facts> values;
    std::array<char, 208> cause; // with {} for each fact, and ended by a zero
};
static_assert(sizeof(incident) == 320);

// Each change of an entry's state is one store to its ticket, so a writer may die anywhere.
struct alignas(8) incident_ticket {
    std::uint32_t fingerprint; // while it is being written, the writer's process_id; 0 when free
    std::uint32_t count;       // of incidents with this fingerprint; 0 until it is written

    friend bool operator==(incident_ticket, incident_ticket) = default;
};

struct incident_table {
    static constexpr std::size_t capacity = 1024;

    os::cell<bool> watched;       // the daemon has been told, and will look again by itself
    os::cell<std::uint64_t> lost; // for want of room
    std::array<os::cell<incident_ticket>, capacity> tickets;
    std::array<incident, capacity> entries;
};

} // namespace uhca::hca
