#include "subnet/manager/manager.h"

#include "subnet/manager/subnet_manager.h"
#include "subnet/network.h"

namespace uhca::subnet {
namespace {

// How long another manager is given for a new link.
constexpr std::chrono::seconds others_patience{2};

// A switch's ports all belong to one subnet, while each of an HCA's has its own.
} // namespace

manager::manager(network& subnet, mad_layer& mads, event_log& log)
    : _network(subnet), _mads(mads), _log(log),
      _port_changes(subnet.port_changes.add([this](port& changed, port_change what) {
          if (what == port_change::link_up || what == port_change::link_down) {
              on_link_change(changed, what == port_change::link_up);
          }
      })) {}

manager::~manager() = default;

void manager::disable() {
    _port_changes.reset();
}

bool manager::is_bringing_up(const node& adapter) const {
    if (std::ranges::all_of(
            adapter.ports, [](const port& each) { return each.is_active() || !each.has_link(); })) {
        return false;
    }
    const bool is_recent = std::chrono::steady_clock::now() - _last_link_up < others_patience;
    return is_busy() || (is_recent && std::ranges::any_of(_seated, [](const auto& each) {
                             return each->defers();
                         }));
}

bool manager::is_busy() const {
    return !_unclaimed.empty() ||
           std::ranges::any_of(_seated, [](const auto& each) { return each->is_busy(); });
}

std::string_view manager::role() const {
    if (!_port_changes) {
        return "none";
    }
    const auto stands_by = [](const auto& each) {
        return each->state() == sm::manager_state::standby;
    };
    return std::ranges::any_of(_seated, stands_by) ? "standby" : "master";
}

void manager::on_link_change(port& changed, bool is_up) {
    for (const auto& each : _seated) {
        if (&each->seat() == &changed || (changed.remote && !is_up && each->defers())) {
            each->look_again();
        }
        if (!is_up) {
            each->abandon_if_stalled();
        }
    }
    if (!is_up) {
        return;
    }
    _last_link_up = std::chrono::steady_clock::now();
    // Later, so that all the cables that are being laid are in place.
    if (_unclaimed.empty()) {
        _next_seating = _network.loop().after({}, [this] { seat_managers(); });
    }
    _unclaimed.push_back(&end_port_of(changed));
}

void manager::seat_managers() {
    for (port* start : std::exchange(_unclaimed, {})) {
        if (port* seat = claim_island(*start)) {
            _seated.push_back(std::make_unique<sm::subnet_manager>(_network, _mads, _log, *seat));
        }
    }
}

port* manager::claim_island(port& start) {
    const unsigned island = ++_islands;
    bool has_manager = false;
    std::vector<port*> found;
    const auto claim = [&](port& end) {
        const auto index = static_cast<std::size_t>(end.id);
        _island_of.resize(std::max(_island_of.size(), index + 1));
        if (_island_of[index] == 0) {
            _island_of[index] = island;
            found.push_back(&end);
        }
        has_manager = has_manager || _island_of[index] != island;
    };
    claim(start);
    for (std::size_t next = 0; next < found.size();) {
        port& end = *found[next++];
        for (const port& each :
             end.owner.is_switch() ? std::span{end.owner.ports} : std::span{&end, 1}) {
            if (each.peer != nullptr) {
                claim(end_port_of(*each.peer));
            }
        }
    }
    if (has_manager) {
        return nullptr;
    }
    // Of two HCAs the later one, which leaves the first one's port free for OpenSM.
    return std::ranges::min(found, {}, [](const port* end) {
        const auto id = static_cast<std::int64_t>(end->id);
        return end->owner.is_switch() ? std::pair{0, id} : std::pair{1, -id};
    });
}

} // namespace uhca::subnet
