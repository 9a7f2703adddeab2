// The fabric's built-in management: one manager for each set of nodes that cables join. It starts
// when the first link there comes up, on the first switch; where there is none, on an HCA's port.
#pragma once

#include "os/event_loop.h"
#include "subnet/listeners.h"

#include <string_view>

namespace uhca::subnet {

class event_log;
class mad_layer;
class network;
struct node;
struct port;

namespace sm {
class subnet_manager;
}

class manager {
public:
    manager(network& subnet, mad_layer& mads, event_log& log);
    manager(const manager&) = delete;
    manager& operator=(const manager&) = delete;
    ~manager();

    // Leaves the fabric to others. Call it before the first link comes up.
    void disable();

    // Whether a port of this node is about to become active, so that it pays to wait.
    [[nodiscard]] bool is_bringing_up(const node& adapter) const;

    // Whether a sweep is under way or due.
    [[nodiscard]] bool is_busy() const;

    // "none", "master" or "standby". One that has not started yet counts as master.
    [[nodiscard]] std::string_view role() const;

private:
    void on_link_change(port& changed, bool is_up);
    void seat_managers();
    // Null if it is cabled to nodes that have a manager.
    [[nodiscard]] port* claim_island(port& start);

    network& _network;
    mad_layer& _mads;
    event_log& _log;
    std::vector<std::unique_ptr<sm::subnet_manager>> _seated;
    std::vector<unsigned> _island_of; // by port id; 0 until it has been claimed
    unsigned _islands = 0;
    std::vector<port*> _unclaimed;
    std::chrono::steady_clock::time_point _last_link_up;
    os::event_loop::wait _next_seating;
    subscription _port_changes;
};

} // namespace uhca::subnet
