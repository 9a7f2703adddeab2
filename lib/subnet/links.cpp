// Cables, link states, and the engine's copy of each port.

#include "hca/state.h"
#include "os/file.h"
#include "subnet/agents.h"

#include <fmt/core.h>

namespace uhca::subnet {
namespace {

namespace info = ib::port_info;
using ib::physical_state;

void require_free(const port& end) {
    if (end.number == 0 || end.peer != nullptr || end.remote) {
        os::fail(EBUSY, fmt::format("{} cannot take another cable", end.name()));
    }
}

bool is_disabled(const port& end) {
    return info::physical.of(end.info) == physical_state::disabled;
}

// The far end of a cable to another fabric is taken to be like the near one.
const port* far_end_of(const port& end) {
    return end.peer != nullptr ? end.peer : &end;
}

std::optional<ib::link_rate> possible_rate(const port& end) {
    const port& other = *far_end_of(end);
    const bool has_cable = end.peer != nullptr || end.is_far_end_ready;
    return has_cable && end.is_willing() && other.is_willing() ? common_rate(end, other)
                                                               : std::nullopt;
}

void show_link(port& end, std::optional<ib::link_rate> rate) {
    info::state.set(end.info, rate ? ib::port_state::init : ib::port_state::down);
    if (rate) {
        info::physical.set(end.info, physical_state::link_up);
        info::neighbour_mtu.set(end.info, std::min(end.owner.mtu, far_end_of(end)->owner.mtu));
        show_rate(end, *rate);
    } else if (!is_disabled(end)) {
        info::physical.set(end.info, physical_state::polling);
    }
}

void tell_manager_of_link(network& subnet, node& owner) {
    ib::switch_info::port_state_change.set(owner.switch_info, true);
    ib::smp_data details{};
    ib::notice::switch_lid.set(details, owner.ports[0].lid());
    raise_trap(subnet, owner.ports[0], ib::notice::trap::link_state_changed, details);
}

void copy_to_hardware(const port& from, hca::port& to) {
    to.active.set(from.is_active());
    to.lid.set(from.lid());
    to.lmc.set(from.lmc());
    to.gid_prefix.set(info::gid_prefix.of(from.info));
    for (std::size_t index = 0; index < to.pkeys.size(); ++index) {
        to.pkeys[index].set(from.pkeys[index]);
    }
    for (std::size_t index = 0; index < to.guids.size(); ++index) {
        to.guids[index].set(from.guid_at(index));
    }
}

} // namespace

void network::connect(port& one, port& other, ib::link_rate rate) {
    require_free(one);
    require_free(other);
    for (const auto& [near, far] : {std::pair{&one, &other}, std::pair{&other, &one}}) {
        near->peer = far;
        near->wired.peer.set(far->id);
        fit_to_cable(*near, rate);
    }
    train(one);
}

void network::attach_remote(port& end, remote_end far_end, ib::link_rate rate) {
    require_free(end);
    end.remote = std::make_unique<remote_end>(std::move(far_end));
    wiring().at(end.id).is_remote.set(true);
    fit_to_cable(end, rate);
}

void network::set_far_end_ready(port& end, bool is_ready) {
    end.is_far_end_ready = is_ready;
    train(end);
}

void network::detach_remote(port& end) {
    set_far_end_ready(end, false);
    end.remote.reset();
    end.is_unplugged = false;
    end.wired.is_remote.set(false);
}

void network::set_plugged(port& end, bool is_plugged) {
    if (end.peer == nullptr && !end.remote) {
        os::fail(ENOLINK, fmt::format("{} has no cable", end.name()));
    }
    end.is_unplugged = !is_plugged;
    if (end.peer != nullptr) {
        end.peer->is_unplugged = !is_plugged;
    }
    train(end);
}

void network::mark_link(port& end, bool is_marked) {
    begin_route_change();
    for (const port* each : {&end, end.peer}) {
        if (each != nullptr) {
            each->wired.marks.set(
                static_cast<std::uint16_t>(each->wired.marks.get() + (is_marked ? 1 : -1)));
        }
    }
    end_route_change();
}

void network::train(port& end, bool drops_first) {
    const std::optional<ib::link_rate> rate = possible_rate(end);
    if (end.has_link() && (drops_first || !rate)) {
        set_link(end, std::nullopt);
    }
    if (!end.has_link() && rate) {
        set_link(end, rate);
    }
}

void network::set_link(port& end, std::optional<ib::link_rate> rate) {
    const std::array both{&end, end.peer};
    const auto ends = std::span{both}.first(end.peer != nullptr ? 2 : 1);
    for (port* each : ends) {
        show_link(*each, rate);
    }
    log_link(end.peer != nullptr && !end.peer->owner.is_switch() ? *end.peer : end);
    for (port* each : ends) {
        if (!rate) {
            count(*each, ib::port_counter::link_downed);
        }
        publish(*each, rate ? port_change::link_up : port_change::link_down);
        if (each->owner.is_switch()) {
            tell_manager_of_link(*this, each->owner);
        }
    }
}

void network::log_link(const port& end) {
    const std::string far = end.peer != nullptr ? end.peer->name() : "another fabric";
    _log.record("link", end.owner.name,
                end.has_link() ? fmt::format("link up on port {} at {}, to {}", end.number,
                                             describe(end.rate()), far)
                               : fmt::format("link down on port {}, to {}", end.number, far));
}

void network::set_capabilities(port& end, std::uint32_t bits, bool are_set) {
    const std::uint32_t next = are_set ? end.capabilities() | bits : end.capabilities() & ~bits;
    if (next == end.capabilities()) {
        return;
    }
    info::capabilities.set(end.info, next);
    port_changes(end, port_change::attributes);
    ib::smp_data details{};
    ib::notice::port_lid.set(details, end.lid());
    ib::notice::capabilities.set(details, next);
    raise_trap(*this, end, ib::notice::trap::capabilities_changed, details);
}

void network::set_open_multicast(bool is_open) {
    wiring().open_multicast.set(is_open);
}

void network::attach_hardware(node& adapter, hca::host& hardware) {
    adapter.hardware = &hardware;
    hardware.port_count = std::min(adapter.port_count, hw::port_count);
    for (port& each : std::span{adapter.ports}.first(hardware.port_count)) {
        hardware.port_at(each.number).link = each.id;
        each.wired.host.set(hardware.id);
        each.wired.has_host.publish(true);
        publish(each);
    }
}

void network::begin_route_change() {
    if (!std::exchange(_has_counted, _is_delivering)) {
        before_counting();
    }
}

void network::end_route_change() {
    _shared.forget_routes();
}

void network::publish(port& changed, port_change what) {
    begin_route_change();
    hca::wired_port& wired = changed.wired;
    wired.state.set(changed.state());
    if (changed.is_end_port()) {
        wired.lid.set(changed.lid());
        wired.lmc.set(changed.lmc());
    } else {
        for (std::size_t index = 0; index < wired.pkeys.size(); ++index) {
            wired.pkeys[index].set(changed.pkeys[index]);
        }
        wired.enforces_inbound.set(info::enforces_inbound.of(changed.info));
        wired.enforces_outbound.set(info::enforces_outbound.of(changed.info));
    }
    if (hca::port* in_hardware = hardware_of(changed)) {
        copy_to_hardware(changed, *in_hardware);
    }
    end_route_change();
    port_changes(changed, what);
}

hca::port* hardware_of(const port& end) {
    return end.owner.hardware != nullptr && end.number <= hw::port_count
               ? &end.owner.hardware->port_at(end.number)
               : nullptr;
}

} // namespace uhca::subnet
