// What an IPoIB interface asks of the daemon, which has the SA client and the address table.
//
// Each request but `open` begins with the session's number, and is answered at once. The outcomes
// of queries and joins come later: a bell rings, and `collect` fetches the latest of each.
#pragma once

#include "ib/sa.h"

namespace uhca::fabric {

inline constexpr const char* ipoib_service_name = "ipoib";

enum class ipoib_request : std::uint8_t {
    open,      // host, port, interface index and cm::network_sockets; gets the number and the bell
    find_path, // ticket, query
    join,      // ticket, query
    join_like_broadcast, // ticket, query, P_Key
    release,             // ticket
    collect,             // gets an ipoib_outcome for each ticket with news
    note,                // a sentence for the event log
};

struct ipoib_outcome {
    std::uint64_t ticket;
    int error; // as subnet::sa_client gives it
    ib::sa::path_record path;
    ib::sa::member_record group;
};

} // namespace uhca::fabric
