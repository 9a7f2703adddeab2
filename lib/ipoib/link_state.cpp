// When a link is up, and which groups it is in.

#include "ipoib/link.h"

#include <bit>
#include <fmt/format.h>

namespace uhca::ipoib {
namespace {

using record = ib::sa::member_record;

// With the parameters that managers give the group by default.
daemon_session::member_query creation_of_broadcast(std::uint16_t pkey, std::uint8_t ports_mtu) {
    return membership_of(ib::sa::broadcast_gid(pkey), pkey)
        .with(record::qkey, ib::sa::broadcast_qkey)
        .with(record::mtu_selector, ib::sa::selector::exactly)
        .with(record::mtu, std::min<std::uint8_t>(ports_mtu, IBV_MTU_2048))
        .with(record::traffic_class, 0)
        .with(record::service_level, 0)
        .with(record::flow_label, 0)
        .with(record::hop_limit, 0);
}

// What must be the same for a repeated join to change nothing.
auto essentials_of(const record& group) {
    return std::tuple{record::mlid.of(group), record::qkey.of(group), record::mtu.of(group),
                      record::service_level.of(group)};
}

std::string text_of(const hardware_address& address) {
    return fmt::format(
        "{:02x}",
        fmt::join(std::bit_cast<std::array<std::uint8_t, sizeof(address)>>(address), ":"));
}

} // namespace

link::link(os::event_loop& loop, const link_settings& settings)
    : _loop(loop), _port_number(settings.port), _pkey(settings.pkey), _interface(settings.name),
      _daemon(loop, settings.folder, settings.host, settings.port, _interface.index()),
      _port(settings.port),
      _incoming([this](std::span<const iovec> packet) { _interface.write(packet); }) {
    for (const std::string& address : settings.addresses) {
        _interface.add_address(address);
    }
    _interface.bring_up(loop, link_local_address(_port.query(_pkey).gid),
                        [this] { follow_interface(); });
    _on_port_event = loop.watch(_port.event_fd(), [this] {
        _port.take_events();
        follow_port();
    });
    _on_completion = loop.watch(_port.completion_fd(), [this] {
        _port.take_completion_events();
        receive();
        watch_interface();
    });
    watch_interface();
    follow_port();
}

void link::follow_port() {
    const port_state now = _port.query(_pkey);
    if (std::exchange(_state, now) == now) {
        if (_up) { // there may be a new manager, with new LIDs for the others
            _up->others.doubt_paths();
        }
        return;
    }
    _next_join.reset();
    _broadcast_join.reset();
    if (!now.is_active) {
        go_down(fmt::format("port {} is not active", _port_number));
    } else if (!now.pkey_index) {
        go_down(fmt::format("port {} is not in partition {:#06x}", _port_number, _pkey));
    } else {
        if (_up) {
            go_down(fmt::format("the manager has changed port {}", _port_number));
        }
        _delay = {};
        join_broadcast(false);
    }
}

// Joining comes first: a request that could create the group must match one that exists exactly.
void link::join_broadcast(bool creates) {
    const auto wanted = creates ? creation_of_broadcast(_pkey, _state.value_or(port_state{}).mtu)
                                : membership_of(ib::sa::broadcast_gid(_pkey), _pkey);
    _broadcast_join = _daemon.join(wanted, [this, creates](const fabric::ipoib_outcome& outcome) {
        _next_join.reset();
        if (outcome.error == 0) {
            _delay = {};
            go_up(outcome.group);
        } else if (outcome.error == EINVAL && !creates) {
            join_broadcast(true);
        } else {
            go_down(outcome.error == EINVAL
                        ? "the SA has refused to let it join or create the broadcast group"
                        : "no SA has answered its join of the broadcast group");
            _next_join = _loop.after(_delay.next(), [this] { join_broadcast(false); });
        }
    });
}

void link::go_up(const record& group) {
    if (_up && essentials_of(_up->record) == essentials_of(group)) {
        return;
    }
    _up.reset();
    _cause_of_down.clear();
    const port_state port = _state.value_or(port_state{});
    const std::uint32_t mtu =
        ib::mtu_bytes(std::clamp<std::uint32_t>(record::mtu.of(group), IBV_MTU_256, IBV_MTU_4096));
    _port.start(port, record::qkey.of(group), mtu);
    neighbours::hooks hooks{[this](const ip_address& hop) { ask_for(hop); },
                            [this](const frame& undelivered) { give_up(undelivered); }};
    _up = std::make_unique<membership>(group, _port.way_to(group), _port.attach(group),
                                       multicast_groups{_loop, _port, _daemon, _pkey},
                                       neighbours{_loop, _port, _daemon, _pkey, std::move(hooks)});
    _interface.set_alias("IPoIB " + text_of(_port.address()));
    _interface.set_largest_mtu(mtu - encapsulation::size);
    _interface.set_carrier(true);
    follow_interface();
    watch_interface();
    _daemon.note(fmt::format("{} is up on port {}, with MTU {} and hardware address {}",
                             _interface.name(), _port_number, mtu - encapsulation::size,
                             text_of(_port.address())));
}

void link::go_down(const std::string& cause) {
    _up.reset();
    _interface.set_carrier(false);
    if (std::exchange(_cause_of_down, cause) != cause) {
        _daemon.note(fmt::format("{} is down: {}", _interface.name(), cause));
    }
}

void link::follow_interface() {
    if (!_up) {
        return;
    }
    std::set<ip_address> groups = _interface.groups();
    for (const ip_address& own : _interface.addresses()) {
        if (!own.is_v4()) {
            groups.insert(solicited_node_address(own));
        }
    }
    _up->groups.listen_to(groups);
    // Neighbours may remember another QP for these.
    for (const ip_address& own : _interface.addresses()) {
        if (!_up->announced.contains(own)) {
            announce(own);
        }
    }
    _up->announced = _interface.addresses();
}

} // namespace uhca::ipoib
