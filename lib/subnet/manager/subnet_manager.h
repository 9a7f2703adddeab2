// One built-in manager, on one port. It knows its subnet only through SMPs and traps.
//
// A sweep discovers, asks the other managers what they are, and then either sets the subnet up or
// stands by. A master that knows of no other manager runs no timer between sweeps.
#pragma once

#include "os/event_loop.h"
#include "subnet/manager/administrator.h"
#include "subnet/manager/election.h"

namespace uhca::subnet {
class event_log;
class network;
} // namespace uhca::subnet

namespace uhca::subnet::sm {

class subnet_manager {
public:
    subnet_manager(network& subnet, mad_layer& mads, event_log& log, port& seat);

    [[nodiscard]] const port& seat() const { return _seat; }
    [[nodiscard]] manager_state state() const { return _state; }
    // Whether a sweep is under way or due.
    [[nodiscard]] bool is_busy() const { return _is_busy || _wants_sweep; }
    // Whether it leaves the subnet to another manager for now.
    [[nodiscard]] bool defers() const { return _state != manager_state::master || _is_waiting; }

    // For a change that no trap will report: on its own port, or while it stands by.
    void look_again();
    // For when a link has gone down: SMPs that were on their way over it would hold up the
    // rerouting until they time out.
    void abandon_if_stalled();

private:
    using step = void (subnet_manager::*)();

    void receive(mad_agent& agent, const received_mad& request);
    void notice_asker(ib::const_mad_bytes sm_info);
    void take_trap(const ib::mad& trap);
    [[nodiscard]] ib::mad_status take_signal(manager_signal signal);
    [[nodiscard]] ib::smp_data sm_info(manager_state claimed) const;
    [[nodiscard]] ib::mad sm_info_request(const directed_path& path) const;

    void want_sweep();
    void sweep_after(std::chrono::milliseconds delay);
    void then(step next);
    void forget_subnet();
    void distrust_chart();

    // The steps of a sweep.
    void discover();
    void ask_rivals();
    void decide();
    void set_up();
    void end_sweep();

    void serve_clients();
    void rest();

    void become_master();
    void stand_by(const rival& master);
    void poll_master(const directed_path& path);
    void poll_silent_rivals();

    network& _network;
    mad_layer& _mads;
    port& _seat;
    reporter _report;

    chart _chart;
    router _router;
    smp_batch _smps;
    discovery _discovery;
    std::unique_ptr<administrator> _administrator; // while it is master

    manager_state _state = manager_state::discovering;
    bool _is_busy = false;
    bool _wants_sweep = false;
    bool _is_waiting = false;
    bool _needs_setup = false; // the chart has changed since the nodes were last set up
    std::vector<rival> _rivals;
    std::set<std::uint64_t>
        _silent_rivals; // ports with IsSM that do not answer; no sweep waits for them
    std::chrono::milliseconds _retry_delay{};
    std::optional<std::uint64_t> _master_poll; // a transaction

    os::event_loop::wait _next_sweep;
    os::event_loop::wait _later_sweep;
    os::event_loop::wait _next_poll;
    os::event_loop::wait _stall_check;
    mad_agent _directed;
    mad_agent _lid_routed;
};

} // namespace uhca::subnet::sm
