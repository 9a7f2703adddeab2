// The wire's taps, filters, cables and demands for the packet path.
#include "hca/device.h"
#include "subnet/datagram_packets.h"
#include "subnet/wire.h"

namespace uhca::subnet {
namespace {

subscription until_dropped(std::function<void()> undo) {
    return {nullptr, [undo = std::move(undo)](void*) { undo(); }};
}

hca::port_id lower_end(hca::port_id end, hca::port_id peer) {
    return peer == hca::port_id::none ? end : std::min(end, peer);
}

} // namespace

wire::wire(network& subnet, hca::device& engine)
    : packets(engine, subnet.loop(), *this), _network(subnet), _engine(engine) {
    _network.engine = &engine;
    _network.link_filter = [this](port& out, const management_datagram& datagram) {
        return passes(out, datagram);
    };
    _network.on_arrival_for_program = [this](port& at, const management_datagram& datagram) {
        const std::vector<std::byte> bytes = packet_of(datagram);
        if (ib::packet content; ib::decode_own(bytes, content) == ib::packet_fault::none) {
            packets.receive(at.wired, content);
            end_of_batch();
        }
    };
}

subscription wire::demand_packets(os::cell<std::uint16_t>& demands) {
    const auto add = [this, &demands](int change) {
        _network.wiring().demand_packets(demands, change);
        _engine.state.forget_routes();
    };
    add(1);
    return until_dropped([add] { add(-1); });
}

subscription wire::force_fabric() {
    return demand_packets(_network.wiring().packet_demands);
}

subscription wire::force(hca::host_id host, std::uint32_t qpn) {
    return demand_packets(_network.wiring().packet_demands_for(host, qpn));
}

void wire::mark_link(port& end, bool is_marked) {
    _network.wiring().count_packet_hook(is_marked ? 1 : -1);
    _network.mark_link(end, is_marked);
}

subscription wire::force(node& adapter) {
    const auto mark = [this, &adapter](bool is_marked) {
        for (port& end : adapter.ports) {
            mark_link(end, is_marked);
        }
    };
    mark(true);
    return until_dropped([mark] { mark(false); });
}

subscription wire::add_tap(tap sees) {
    if (_tap_count++ == 0) {
        _datagram_tap =
            _network.taps.add([this](port& from, port* to, const management_datagram& datagram) {
                _taps(from, to, packet_of(datagram));
            });
    }
    return until_dropped([this, listening = _taps.add(std::move(sees))] {
        if (--_tap_count == 0) {
            _datagram_tap.reset();
        }
    });
}

subscription wire::add_filter(port& end, filter judges) {
    const hca::port_id key = lower_end(end.id, end.wired.peer.get());
    if (!_links.contains(key)) {
        const auto on_release = [this] {
            end_of_batch();
            room_again();
            forget_unused_links();
        };
        _links.emplace(key, watched_link{{_network.loop(), on_release}, end});
        mark_link(end, true);
    }
    watched_link& watched = _links.at(key);
    ++watched.filters;
    subscription listening = watched.link.filters.add(
        [judges = std::move(judges), outward = key == end.id ? 0U : 1U](
            unsigned direction, std::span<const std::byte> packet, link_verdict& verdict) {
            judges(direction == outward, packet, verdict);
        });
    // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): the result owns the function
    return until_dropped([this, &watched, listening = std::move(listening)] {
        --watched.filters;
        forget_unused_links();
    });
}

// A link stays marked while it holds packets, or the direct path would overtake them. This waits
// for the event loop, since its caller may be inside the link.
void wire::forget_unused_links() {
    const auto is_unused = [](const auto& entry) {
        return entry.second.filters == 0 && entry.second.link.is_empty();
    };
    if (std::ranges::none_of(_links, is_unused)) {
        return;
    }
    _tidying = _network.loop().after({}, [this, is_unused] {
        std::erase_if(_links, [&](const auto& entry) {
            if (is_unused(entry)) {
                mark_link(entry.second.end, false);
            }
            return is_unused(entry);
        });
    });
}

wire::crossing wire::crossing_at(const hca::wired_port& end, bool leaves) {
    if (end.marks.get() == 0) {
        return {};
    }
    const hca::port_id id = _network.wiring().id_of(end);
    const hca::port_id key = lower_end(id, end.peer.get());
    const auto found = _links.find(key);
    return {found != _links.end() ? &found->second.link : nullptr, (key == id) == leaves ? 0U : 1U};
}

subscription wire::attach_cable(port& end, cable_end cable, ib::link_rate rate) {
    const cable_end& kept = _cables[end.id] = std::move(cable);
    _network.wiring().count_packet_hook(1);
    _network.attach_remote(
        end, [&kept](const management_datagram& datagram) { kept.carry(packet_of(datagram)); },
        rate);
    return until_dropped([this, &end] {
        _network.detach_remote(end);
        _network.wiring().count_packet_hook(-1);
        _cables.erase(end.id);
        room_again();
    });
}

} // namespace uhca::subnet
