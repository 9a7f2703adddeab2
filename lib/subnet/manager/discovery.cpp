#include "subnet/manager/discovery.h"

#include <fmt/core.h>

namespace uhca::subnet::sm {
namespace {

directed_path path_through(const station& from, std::uint8_t index) {
    directed_path path = from.path;
    path.push_back(from.number_of(index));
    return path;
}

bool is_plausible(const ib::smp_data& node_info) {
    const unsigned entered_by = ib::node_info::local_port.of(node_info);
    const unsigned ports = ib::node_info::port_count.of(node_info);
    return entered_by != 0 && entered_by <= ports && ports < ib::linear_forwarding_table::no_port;
}

bool is_same_model(const station& known, const ib::smp_data& node_info) {
    return ib::node_info::type.of(known.node_info) == ib::node_info::type.of(node_info) &&
           ib::node_info::port_count.of(known.node_info) == ib::node_info::port_count.of(node_info);
}

} // namespace

void discovery::start(bool acknowledges) {
    ++_sweep;
    _acknowledges = acknowledges;
    _has_read = false;
    if (_chart.stations().empty()) {
        _smps.get({{}, ib::node_info::id},
                  [this](const ib::smp_data& node_info) { visit(_chart.add(node_info), {}); });
    } else {
        visit(_chart.stations().front(), {});
    }
}

bool discovery::finish() {
    return _chart.remove_unreached(_sweep) || _has_read;
}

void discovery::visit(station& found, const directed_path& path) {
    if (std::exchange(found.reached_in, _sweep) == _sweep) {
        return;
    }
    found.path = path;
    if (found.is_switch) {
        _smps.later([this, &found] { look_at_switch(found); });
    } else if (found.is_stale) {
        _smps.later([this, &found] { read_ports(found); });
    } else if (path.empty()) {
        _smps.later([this, &found] { follow(found, 0, false); });
    }
}

void discovery::look_at_switch(station& found) {
    _smps.get({found.path, ib::switch_info::id}, [this, &found](const ib::smp_data& info) {
        found.switch_info = info;
        const bool has_changed = ib::switch_info::port_state_change.of(info);
        const auto read = [this, &found] { _smps.later([this, &found] { read_ports(found); }); };
        if (has_changed && _acknowledges) {
            // Reset first, so that a change during the reading is noted again.
            _smps.set({found.path, ib::switch_info::id}, info,
                      [read](const ib::smp_data& /*after*/) { read(); });
        } else if (has_changed || found.is_stale) {
            read();
        } else {
            for (std::size_t index = 1; index < found.ports.size(); ++index) {
                follow(found, static_cast<std::uint8_t>(index), false);
            }
        }
    });
}

void discovery::read_ports(station& found) {
    found.is_stale = false;
    _has_read = true;
    _smps.get({found.path, ib::node_description::id},
              [&found](const ib::smp_data& text) { found.description = text; });
    // An SMP can leave by an HCA's port only where it starts.
    const bool leads_on = found.is_switch || found.path.empty();
    for (std::size_t index = 0; index < found.ports.size(); ++index) {
        _smps.get({found.path, ib::port_info::id, found.number_of(index)},
                  [this, &found, index, leads_on](const ib::smp_data& info) {
                      charted_port& port = found.ports[index];
                      port.info = info;
                      if (leads_on && index >= found.first_outer_port()) {
                          follow(found, static_cast<std::uint8_t>(index),
                                 port.state() != ib::port_state::active);
                      }
                  });
    }
}

void discovery::follow(station& from, std::uint8_t index, bool has_been_down) {
    charted_port& port = from.ports[index];
    if (!port.has_link()) {
        unlink(port);
        return;
    }
    const bool is_known = port.peer != nullptr && (!has_been_down || port.probed_in == _sweep);
    if (is_known && port.peer->reached_in == _sweep) {
        return;
    }
    if (from.path.size() == ib::smp_header::max_hops) {
        _report(
            fmt::format("whatever lies beyond {} is too far away to be managed: an SMP makes {} "
                        "hops at most",
                        from.name(), ib::smp_header::max_hops));
    } else if (is_known) {
        visit(*port.peer, path_through(from, index));
    } else {
        unlink(port);
        _smps.get({path_through(from, index), ib::node_info::id},
                  [this, &from, index](const ib::smp_data& info) { identify(from, index, info); });
    }
}

void discovery::identify(station& from, std::uint8_t index, const ib::smp_data& node_info) {
    const std::uint64_t guid = ib::node_info::port_guid.of(node_info);
    const auto ignore = [&](std::string_view reason) {
        _report(fmt::format("the node at port {} of {} is left out: {}", from.number_of(index),
                            from.name(), reason));
    };
    station* found = _chart.find(guid);
    if (!is_plausible(node_info)) {
        ignore("its NodeInfo makes no sense");
        return;
    }
    if (found == nullptr && _chart.stations().size() >= ib::first_multicast_lid - 1) {
        ignore("the subnet has no LID left");
        return;
    }
    if (found == nullptr) {
        found = &_chart.add(node_info);
    }

    const std::uint8_t far_index = found->is_switch ? ib::node_info::local_port.of(node_info) : 0;
    charted_port& near = from.ports[index];
    const auto is_elsewhere = [&](const charted_port& far) {
        const bool is_confirmed =
            far.probed_in == _sweep || (!found->is_switch && found->reached_in == _sweep);
        return &far == &near || (is_confirmed && far.peer != nullptr && &far.far_end() != &near);
    };
    if (!is_same_model(*found, node_info) || is_elsewhere(found->ports[far_index])) {
        ignore(fmt::format("another has its GUID, 0x{:016x}", guid));
        return;
    }
    link(from, index, *found, far_index);
    near.probed_in = near.far_end().probed_in = _sweep;
    // A switch notes by itself that its link has been down.
    found->is_stale = found->is_stale || !found->is_switch;
    _has_read = true;
    visit(*found, path_through(from, index));
}

} // namespace uhca::subnet::sm
