// Tells each cable's far end the IP addresses of all the fabrics that this one can reach otherwise.
//
// An `addresses` frame replaces the one before it. It is a list of tables, each of one fabric:
//   be32 hops, be32 entries, a be64 id for each fabric on the way (the owner first), the entries.
// A table never goes to a fabric that it has passed, so in a ring it dies with its owner.
#pragma once

#include "cm/addresses.h"
#include "fabric/cable/session.h"

#include <list>

namespace uhca::fabric::cable {

class address_exchange {
public:
    struct table {
        std::vector<hw::be64> way;
        std::vector<cm::address_entry> entries;
    };
    struct neighbour {
        session& line;
        hw::be64 fabric;
        std::vector<table> heard{};
        std::vector<std::byte> told{};
        cm::address_table::tenure imported{};
    };

    address_exchange(os::event_loop& loop, cm::address_table& addresses, hw::be64 own_fabric);

    // What it has told is forgotten when the result is dropped.
    [[nodiscard]] std::shared_ptr<neighbour> meet(session& line, hw::be64 fabric);
    // Throws malformed_frame.
    void hear(neighbour& from, bytes body);
    // To be called when a session has room again.
    void resume();

private:
    void tell_soon();
    void tell_all();
    [[nodiscard]] std::vector<std::byte> news_for(hw::be64 fabric) const;

    os::event_loop& _loop;
    cm::address_table& _addresses;
    hw::be64 _own_fabric;
    std::list<neighbour> _neighbours;
    bool _is_behind = false;
    os::event_loop::wait _next_telling;
    cm::address_table::tenure _watch;
};

} // namespace uhca::fabric::cable
