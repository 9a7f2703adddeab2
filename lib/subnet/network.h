// The subnet's hardware: nodes, cables, each node's own agents, and the carriage of MADs. Nodes and
// ports live as long as the network, at fixed addresses.
#pragma once

#include "ib/performance.h"
#include "os/event_loop.h"
#include "subnet/event_log.h"
#include "subnet/listeners.h"
#include "subnet/node.h"

#include <deque>
#include <unordered_map>

namespace uhca::hca {
struct device;
struct fabric_state;
} // namespace uhca::hca

namespace uhca::subnet {

enum class port_change : std::uint8_t {
    attributes, // anything in its PortInfo, GUIDInfo or P_Key table; perhaps nothing
    link_up,
    link_down,
    reregister, // the manager asks its clients to
};

class network {
public:
    // `seed` makes generated GUIDs differ from those of other fabrics.
    network(os::event_loop& loop, event_log& log, hca::fabric_state& shared, std::uint64_t seed);
    network(const network&) = delete;
    network& operator=(const network&) = delete;
    ~network();

    // Building. Each throws std::system_error with a sentence for the user.

    node& add_node(node_settings settings);
    // The link comes up in Init, at the rate given.
    void connect(port& one, port& other, ib::link_rate rate = {});
    // Adds an HCA with each of its ports on one switch.
    node& add_cabled_host(node_settings settings);
    // A port without a cable, on a switch that this adds if need be. Cable it before asking again.
    [[nodiscard]] port& spare_switch_port();
    // The first switch, which this adds if there is none.
    [[nodiscard]] node& first_switch();

    [[nodiscard]] std::deque<node>& nodes() { return _nodes; }
    [[nodiscard]] const std::deque<node>& nodes() const { return _nodes; }
    // By its name; or else by its description or that one's first word, if no other node has it.
    [[nodiscard]] node* find_node(const std::string& name) const;
    // By the GUID of a node, or of one of its ports.
    [[nodiscard]] node* find_node(std::uint64_t guid) const;
    // From NODE:PORT, where NODE is a name or a GUID. Throws.
    [[nodiscard]] port& port_named(const std::string& text) const;
    [[nodiscard]] port& port_at(hca::port_id id) const;

    // Links.

    // Pulls the cable out of a port, or puts it back.
    void set_plugged(port& end, bool is_plugged);
    // Gives a switch port a cable to another fabric, whose far end is not ready yet.
    void attach_remote(port& end, remote_end far_end, ib::link_rate rate = {});
    void set_far_end_ready(port& end, bool is_ready);
    void detach_remote(port& end);
    // Routes over a marked link say so (hca::route_end), and datagrams on it pass the link filter.
    // Marks are counted, and cover both directions.
    void mark_link(port& end, bool is_marked);

    // Changes bits of an end port's CapabilityMask, such as ib::port_capability::is_sm.
    void set_capabilities(port& end, std::uint32_t bits, bool are_set);
    // While it is open, a multicast also reaches the ports that unicast routes reach.
    void set_open_multicast(bool is_open);

    // MADs. Sending only queues; the event loop delivers, unless deliver_queued() does so first.

    // `from` is an end port. A directed-route SMP starts as libibumad's do: with hop pointer 0, or
    // as the request that arrived, turned round.
    void send(port& from, const management_datagram& datagram);
    // For a datagram that has come in by a cable from another fabric.
    void inject(port& entry, const management_datagram& datagram);
    // For a datagram to QP1 that has reached its end port as a packet.
    void hand_over(port& end, const management_datagram& datagram);
    // Delivers until nothing is queued, or for a few milliseconds. Does nothing inside a delivery.
    void deliver_queued();
    [[nodiscard]] bool is_quiet() const { return _queue.empty(); }

    // The answer of a port's own SMA or PMA, at once, with no M_Key check and no traffic.
    [[nodiscard]] ib::mad ask_locally(port& end, const ib::mad& request);

    // Gets what arrives at an end port, unless the SMA or PMA has answered it. QP1's Q_Key and
    // P_Key have been checked.
    std::function<void(port&, const management_datagram&)> on_arrival;
    // Gets what arrives for a program's own QP.
    std::function<void(port&, const management_datagram&)> on_arrival_for_program;
    // Through it the network says why it loses a datagram.
    hca::device* engine = nullptr;
    // Says whether a datagram that leaves by this port of a marked link gets across.
    std::function<bool(port&, management_datagram&)> link_filter;
    // Each datagram once, when its journey ends: at `to`, which is null if it was lost. `from` and
    // `to` may be the ports of remote cables.
    listeners<port& /*from*/, port* /*to*/, const management_datagram&> taps;
    // Called at once. A listener may send, and ask locally.
    listeners<port&, port_change> port_changes;
    // Before routes change and before counters are read: for those who keep tallies of their own.
    listeners<> before_counting;

    // Counters.

    static void count(port& at, ib::port_counter which, std::uint64_t amount = 1) {
        at.wired.count(which, amount);
    }

    // For the agents and the driver.

    [[nodiscard]] os::event_loop& loop() const { return _loop; }
    [[nodiscard]] hca::wiring& wiring() const;
    // From now on the engine's copy of this HCA's ports follows the agent's.
    void attach_hardware(node& adapter, hca::host& hardware);
    // Encloses any change to what the engine's routes depend on.
    void begin_route_change();
    void end_route_change();
    // Brings a link up, down or to another rate, as its two ends and its cable now allow.
    void train(port& end, bool drops_first = false);
    // After a change to a port's attributes.
    void publish(port& changed, port_change what = port_change::attributes);

private:
    enum class stage : std::uint8_t { sent, entering, arrived };
    struct queued {
        port* start;
        stage reached;
        management_datagram datagram;
    };
    class journey;

    void enqueue(port& start, stage reached, const management_datagram& datagram);
    void deliver_soon();
    [[nodiscard]] std::uint64_t unused_guids(unsigned count);
    [[nodiscard]] node& switch_with_room(unsigned ports);
    void add_ports(node& added);
    void set_link(port& end, std::optional<ib::link_rate> rate);
    void log_link(const port& end);

    os::event_loop& _loop;
    event_log& _log;
    hca::fabric_state& _shared;
    std::uint64_t _next_guid;
    std::deque<node> _nodes;
    std::vector<port*> _ports; // by id
    std::unordered_map<std::string, node*> _by_name;
    std::unordered_map<std::string, node*> _by_description; // null where several share it
    std::unordered_map<std::uint64_t, node*> _by_guid;
    std::vector<node*> _switches;
    std::vector<node*> _grown_switches; // those added for hosts, as a binary tree

    std::deque<queued> _queue;
    os::event_loop::wait _next_delivery;
    bool _is_delivering = false;
    bool _has_counted = false; // in this delivery
};

struct topology;

// Adds a description's nodes and cables, with the LIDs that it gives.
void load(network& subnet, const topology& description);

} // namespace uhca::subnet
