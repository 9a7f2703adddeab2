#include "subnet/manager/subnet_manager.h"

#include "subnet/event_log.h"
#include "subnet/manager/setup.h"
#include "subnet/network.h"

#include <fmt/core.h>

namespace uhca::subnet::sm {
namespace {

using namespace std::chrono_literals;
using enum ib::mad_method;

// Other managers are programs, which may have to wait for a processor.
constexpr mad_patience rival_patience{.timeout = 500ms, .retries = 5};
constexpr auto undecided_rival_interval = 20ms;
constexpr auto silent_rival_interval = 500ms;
constexpr auto master_poll_interval = 200ms;
constexpr auto first_retry_delay = 10ms;
constexpr auto last_retry_delay = 10'000ms;
constexpr auto stall_limit = 20ms;

manager_state state_in(ib::const_mad_bytes sm_info) {
    return static_cast<manager_state>(ib::sm_info::state.of(sm_info));
}

bool has_manager(const station& each) {
    return (ib::port_info::capabilities.of(each.info()) & ib::port_capability::is_sm) != 0;
}

} // namespace

subnet_manager::subnet_manager(network& subnet, mad_layer& mads, event_log& log, port& seat)
    : _network(subnet), _mads(mads), _seat(seat), _report([&log, &seat](std::string sentence) {
          log.record("manager", seat.owner.name, std::move(sentence));
      }),
      _smps(mads, seat), _discovery(_chart, _smps, _report),
      _directed(
          mads, seat,
          {.management_class = ib::mad_class::subnet_directed_route, .methods = methods(get, set)},
          [this](const received_mad& request) { receive(_directed, request); }),
      _lid_routed(mads, seat,
                  {.management_class = ib::mad_class::subnet_lid_routed,
                   .methods = methods(get, set, trap)},
                  [this](const received_mad& request) { receive(_lid_routed, request); }) {
    want_sweep();
}

void subnet_manager::look_again() {
    if (!_chart.stations().empty()) {
        _chart.stations().front().is_stale = true;
    }
    want_sweep();
}

void subnet_manager::receive(mad_agent& agent, const received_mad& request) {
    const ib::mad& mad = request.head;
    if (mad.method() == trap) {
        agent.respond(request, ib::make_response(mad));
        take_trap(mad);
    } else if (mad.attribute() != ib::sm_info::id) {
        agent.respond(request, ib::make_response(mad, ib::mad_status::unsupported_attribute));
    } else {
        ib::mad response =
            ib::make_response(mad, mad.method() == set ? take_signal(manager_signal{mad.modifier()})
                                                       : ib::mad_status::success);
        std::ranges::copy(sm_info(_state), response.payload().begin());
        agent.respond(request, response);
        if (mad.method() == get) {
            notice_asker(mad.payload());
        }
    }
}

// Two that took over at the same moment may each have read the other's port before IsSM was set.
void subnet_manager::notice_asker(ib::const_mad_bytes sm_info) {
    station* asker = _chart.find(ib::sm_info::guid.of(sm_info));
    if (asker != nullptr && !has_manager(*asker) && state_in(sm_info) == manager_state::master) {
        asker->is_stale = true;
        want_sweep();
    }
}

void subnet_manager::take_trap(const ib::mad& trap) {
    const ib::notice::trap number = ib::notice::number.of(trap.payload());
    if (_state != manager_state::master || (number != ib::notice::trap::link_state_changed &&
                                            number != ib::notice::trap::capabilities_changed)) {
        return;
    }
    // A switch's own note of the change is not enough: another manager's sweep may reset it.
    if (station* issuer = _chart.find(ib::notice::issuer.of(trap.payload()))) {
        issuer->is_stale = true;
        _silent_rivals.erase(issuer->guid);
    }
    if (number == ib::notice::trap::link_state_changed) {
        abandon_if_stalled();
    }
    want_sweep();
}

ib::mad_status subnet_manager::take_signal(manager_signal signal) {
    if (signal == manager_signal::hand_over && _state == manager_state::master) {
        // While there were two masters, the other may have changed anything.
        forget_subnet();
        want_sweep();
        return ib::mad_status::success;
    }
    return signal == manager_signal::acknowledge ? ib::mad_status::success
                                                 : ib::mad_status::invalid_value;
}

ib::smp_data subnet_manager::sm_info(manager_state claimed) const {
    ib::smp_data info{};
    ib::sm_info::guid.set(info, _seat.guid);
    // OpenSM ignores a manager with another key than its own. It then makes itself master at once,
    // and this one gives way all the same.
    constexpr std::uint64_t opensms_default_key = 1;
    ib::sm_info::key.set(info, opensms_default_key);
    ib::sm_info::activity.set(info, _smps.activity());
    ib::sm_info::state.set(info, static_cast<std::uint8_t>(claimed));
    return info;
}

ib::mad subnet_manager::sm_info_request(const directed_path& path) const {
    return smp_target{path, ib::sm_info::id}.as_mad(get, sm_info(_state));
}

void subnet_manager::want_sweep() {
    _wants_sweep = true;
    if (!_is_busy && !_next_sweep) {
        _next_sweep = _network.loop().after({}, [this] {
            _next_sweep.reset();
            if (!_is_busy) {
                discover();
            }
        });
    }
}

void subnet_manager::sweep_after(std::chrono::milliseconds delay) {
    _later_sweep = _network.loop().after(delay, [this] { want_sweep(); });
}

void subnet_manager::abandon_if_stalled() {
    if (!_is_busy) {
        return;
    }
    _stall_check = _network.loop().after(stall_limit, [this, before = _smps.activity()] {
        if (_smps.activity() != before || !_network.is_quiet()) {
            abandon_if_stalled();
            return;
        }
        _smps.abandon();
        distrust_chart();
        discover();
    });
}

void subnet_manager::then(step next) {
    _smps.then([this, next] { (this->*next)(); });
}

void subnet_manager::forget_subnet() {
    _smps.abandon();
    _chart.clear();
    _router.clear();
    _silent_rivals.clear();
    _stall_check.reset();
    _is_busy = false;
}

void subnet_manager::distrust_chart() {
    for (station& each : _chart.stations()) {
        each.is_stale = true;
    }
}

void subnet_manager::discover() {
    _is_busy = true;
    _wants_sweep = false;
    _later_sweep.reset();
    _next_poll.reset();
    _stall_check.reset();
    if (_master_poll) {
        _directed.cancel(*_master_poll);
    }
    _discovery.start(_state != manager_state::standby);
    then(&subnet_manager::ask_rivals);
}

void subnet_manager::ask_rivals() {
    _needs_setup = _discovery.finish() || _needs_setup;
    _rivals.clear();
    std::erase_if(_silent_rivals, [this](std::uint64_t guid) {
        const station* at = _chart.find(guid);
        return at == nullptr || !has_manager(*at);
    });
    for (const station& each : _chart.stations()) {
        if (!each.path.empty() && has_manager(each) && !_silent_rivals.contains(each.guid)) {
            _smps.ask(sm_info_request(each.path), rival_patience,
                      [this, &each](const received_mad* response) {
                          if (const std::optional<ib::smp_data> info = attribute_in(response)) {
                              _rivals.push_back(
                                  {&each, state_in(*info), ib::sm_info::priority.of(*info)});
                          } else {
                              _silent_rivals.insert(each.guid);
                          }
                      });
        }
    }
    then(&subnet_manager::decide);
}

void subnet_manager::decide() {
    const auto [next, other] = elect(_seat.guid, _state == manager_state::master, _rivals);
    _is_waiting = next == election::outcome::wait;
    if (other && next == election::outcome::hand_over) {
        // Should it be lost or refused, the first poll finds no master there.
        const smp_target target{other->at->path, ib::sm_info::id,
                                static_cast<std::uint32_t>(manager_signal::hand_over)};
        _directed.request({}, target.as_mad(set, sm_info(manager_state::master)), rival_patience,
                          [](const received_mad* /*response*/) {});
        stand_by(*other);
        return;
    }
    if (other && next == election::outcome::stand_by) {
        stand_by(*other);
        return;
    }
    if (other) {
        sweep_after(undecided_rival_interval);
    }
    if (_is_waiting || _chart.stations().empty()) {
        distrust_chart();
        rest();
        return;
    }
    become_master();
    if (_needs_setup) {
        set_up();
    } else {
        end_sweep();
    }
}

void subnet_manager::set_up() {
    if (!_chart.assign_lids()) {
        _report("the subnet has more ports than LIDs; the rest stay in Init");
    }
    _router.route_unicast(_chart);
    _administrator->groups().follow_chart();
    _administrator->groups().route(_router);
    write_tables(_chart, _smps);
    _smps.then([this] {
        arm_ports(_chart, _smps);
        _smps.then([this] {
            activate_switches(_chart, _smps);
            _smps.then([this] {
                activate_adapters(_chart, _smps);
                then(&subnet_manager::end_sweep);
            });
        });
    });
}

void subnet_manager::end_sweep() {
    if (_smps.take_failures()) {
        distrust_chart();
        _retry_delay = std::clamp(2 * _retry_delay, first_retry_delay, last_retry_delay);
        sweep_after(_retry_delay);
    } else {
        _retry_delay = {};
        // Traps are lost while the routes to the manager are broken, so look once more.
        if (std::exchange(_needs_setup, false)) {
            for (station& each : _chart.stations()) {
                each.is_adopted = true;
            }
            _wants_sweep = true;
        }
    }
    poll_silent_rivals();
    serve_clients();
}

void subnet_manager::serve_clients() {
    _is_busy = true;
    _administrator->serve();
    if (!_administrator->groups().route(_router)) {
        _administrator->confirm();
        rest();
        return;
    }
    write_tables(_chart, _smps);
    _smps.then([this] {
        _administrator->confirm();
        if (_smps.take_failures()) {
            _needs_setup = _wants_sweep = true;
        }
        if (_wants_sweep) {
            rest();
        } else {
            serve_clients();
        }
    });
}

void subnet_manager::rest() {
    _is_busy = false;
    _stall_check.reset();
    if (_wants_sweep) {
        want_sweep();
    }
}

void subnet_manager::become_master() {
    if (_state == manager_state::master) {
        return;
    }
    _report(_state == manager_state::standby
                ? "the built-in manager takes over: the master has gone"
                : "the built-in manager is master");
    _state = manager_state::master;
    _administrator = std::make_unique<administrator>(_mads, _seat, _chart, _report, [this] {
        if (!is_busy() && !_is_waiting) {
            serve_clients();
        }
    });
    _network.set_capabilities(_seat, ib::port_capability::is_sm, true);
    _network.set_open_multicast(true);
}

void subnet_manager::stand_by(const rival& master) {
    _report(fmt::format("the built-in manager stands by: {} on {} is master",
                        master.is_built_in() ? "another" : "the manager", master.at->name()));
    _state = manager_state::standby;
    _administrator.reset();
    _network.set_capabilities(_seat, ib::port_capability::is_sm, false);
    _network.set_open_multicast(master.is_built_in());
    poll_master(master.at->path);
    forget_subnet();
    _wants_sweep = false;
}

void subnet_manager::poll_master(const directed_path& path) {
    _next_poll = _network.loop().after(master_poll_interval, [this, path] {
        _master_poll = _directed.request(
            {}, sm_info_request(path), rival_patience, [this, path](const received_mad* response) {
                const std::optional<ib::smp_data> info = attribute_in(response);
                if (info && state_in(*info) == manager_state::master) {
                    poll_master(path);
                } else {
                    want_sweep();
                }
            });
    });
}

void subnet_manager::poll_silent_rivals() {
    for (const std::uint64_t guid : _silent_rivals) {
        _directed.request({}, sm_info_request(_chart.find(guid)->path),
                          {.timeout = silent_rival_interval},
                          [this, guid](const received_mad* response) {
                              if (attribute_in(response) && _silent_rivals.erase(guid) != 0) {
                                  want_sweep();
                              }
                          });
    }
    if (!_silent_rivals.empty() && !_later_sweep) {
        sweep_after(silent_rival_interval);
    }
}

} // namespace uhca::subnet::sm
