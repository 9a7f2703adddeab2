// A packet's journey.
#include "subnet/wire.h"

#include "hca/route_causes.h"
#include "hca/routes.h"
#include "subnet/datagram_packets.h"

namespace uhca::subnet {
namespace {

using hca::route_fate;
using hca::route_start;
using hca::wired_port;
using ib::port_counter;

hca::packet_address address_of(const ib::packet_headers& headers) {
    return {headers.dlid, headers.pkey};
}

hca::parties parties_of(const ib::packet_headers& headers) {
    return {hca::party_at(headers.slid, headers.source_qpn),
            hca::party_at(headers.dlid, headers.destination_qpn)};
}

hca::count_traffic counter_for(std::span<const std::byte> packet) {
    return {{1, packet.size() / 4}, ib::is_multicast(ib::local_route_of(packet).dlid)};
}

} // namespace

template <typename Action>
filtered_link::continuation wire::later(Action action) {
    return [action](std::span<const std::byte> bytes) {
        if (traveller packet{bytes}; ib::decode(bytes, packet.content) == ib::packet_fault::none) {
            action(packet);
        }
    };
}

bool wire::passes(wired_port& end, bool leaves, std::span<const std::byte> packet,
                  const filtered_link::continuation& resume) {
    using enum filtered_link::passage;
    const auto [link, direction] = crossing_at(end, leaves);
    const filtered_link::passage result =
        link != nullptr ? link->pass(direction, packet, resume) : goes_on;
    if (result == wrong_crc) {
        const bool has_peer = leaves && end.peer.get() != hca::port_id::none;
        (has_peer ? _network.wiring().at(end.peer.get()) : end)
            .count(port_counter::receive_errors, 1);
    } else if (result == dropped || result == overflowed) {
        end.count(port_counter::transmit_discards, 1);
    }
    if (result == overflowed) {
        hca::say_why(_engine, hca::fate::dropped, {},
                     "the slowed link at {} holds as many packets as it can",
                     _network.wiring().id_of(end));
    }
    return result == goes_on;
}

bool wire::passes(port& out, const management_datagram& datagram) {
    return crossing_at(out.wired, true).link == nullptr ||
           passes(out.wired, true, packet_of(datagram),
                  [this, &out, datagram](std::span<const std::byte>) {
                      if (out.remote) {
                          (*out.remote)(datagram);
                      } else if (out.peer != nullptr) {
                          _network.inject(*out.peer, datagram);
                      }
                  });
}

bool wire::is_roomy(const wired_port& out) {
    if (const auto [link, direction] = crossing_at(out, true);
        link != nullptr && !link->has_room(direction)) {
        return false;
    }
    const auto cable =
        out.is_remote.get() ? _cables.find(_network.wiring().id_of(out)) : _cables.end();
    return cable == _cables.end() || cable->second.has_room();
}

bool wire::has_room(hca::port_id from, ib::lid dlid, std::uint16_t pkey) {
    hca::wiring& subnet = _network.wiring();
    bool is_free = is_roomy(subnet.at(from));
    const auto look = [&](const wired_port& out, const wired_port* /*in*/) {
        is_free = is_free && is_roomy(out);
        return is_free;
    };
    if (ib::is_multicast(dlid)) {
        hca::walk_multicast(subnet, from, {dlid, pkey}, route_start::sent, [](auto) {}, look);
    } else {
        static_cast<void>(hca::walk(subnet, from, {dlid, pkey}, route_start::sent, look));
    }
    return is_free;
}

void wire::show(hca::port_id from, route_start start, const traveller& packet) {
    if (_tap_count == 0) {
        return;
    }
    hca::wiring& subnet = _network.wiring();
    port* to = nullptr;
    if (const ib::packet_headers& headers = packet.content.headers;
        !ib::is_multicast(headers.dlid)) {
        const hca::route_end end = hca::walk(subnet, from, address_of(headers), start);
        if (end.fate == route_fate::arrives || end.fate == route_fate::leaves) {
            to = &_network.port_at(subnet.id_of(*end.port));
        }
    }
    _taps(_network.port_at(from), to, packet.bytes);
}

bool wire::send(hca::port_id from, std::span<const std::byte> packet) {
    traveller sent{packet};
    if (ib::decode_own(packet, sent.content) != ib::packet_fault::none) {
        return true;
    }
    show(from, route_start::sent, sent);
    wired_port& own = _network.wiring().at(from);
    const ib::lid dlid = sent.content.headers.dlid;
    if (ib::is_multicast(dlid)) {
        end_journey({route_fate::arrives, false, &own}, sent);
    } else if (own.owns(dlid) && own.marks.get() != 0 &&
               !passes(own, true, packet, later([this, from](const traveller& held) {
                           travel(from, route_start::sent, held);
                       }))) {
        return is_roomy(own);
    }
    return travel(from, route_start::sent, sent);
}

ib::packet_fault wire::arrive(port& entry, std::span<const std::byte> packet) {
    traveller received{packet};
    const ib::packet_fault fault = ib::decode(packet, received.content);
    if (fault != ib::packet_fault::none) {
        entry.wired.count(port_counter::receive_errors, 1);
    } else if (entry.wired.marks.get() == 0 ||
               passes(entry.wired, false, packet,
                      later([this, &entry](const traveller& held) { enter(entry, held); }))) {
        enter(entry, received);
    }
    return fault;
}

void wire::enter(port& entry, const traveller& packet) {
    if (const std::optional datagram = datagram_of(packet.content)) {
        _network.inject(entry, *datagram);
        return;
    }
    counter_for(packet.bytes).received(entry.wired);
    show(entry.id, route_start::entering, packet);
    travel(entry.id, route_start::entering, packet);
}

// False if a link on the way is now full.
bool wire::travel(hca::port_id from, route_start start, const traveller& packet) {
    hca::wiring& subnet = _network.wiring();
    bool is_free = true;
    const auto cross = [&](wired_port& out, wired_port* in) {
        const auto go_on = [this, &out, in](const traveller& held) {
            counter_for(held.bytes)(out, in);
            if (in != nullptr) {
                travel(_network.wiring().id_of(*in), route_start::entering, held);
            } else {
                end_journey({route_fate::leaves, true, &out}, held);
            }
        };
        const bool gets_across =
            out.marks.get() == 0 || passes(out, true, packet.bytes, later(go_on));
        is_free = is_free && is_roomy(out);
        return gets_across && counter_for(packet.bytes)(out, in);
    };
    const hca::packet_address to = address_of(packet.content.headers);
    if (ib::is_multicast(to.dlid)) {
        hca::walk_multicast(
            subnet, from, to, start, [&](hca::route_end end) { end_journey(end, packet); }, cross);
    } else {
        end_journey(hca::walk(subnet, from, to, start, cross), packet);
    }
    return is_free;
}

void wire::end_journey(const hca::route_end& end, const traveller& packet) {
    if (end.fate == route_fate::arrives) {
        if (const std::optional datagram = datagram_of(packet.content)) {
            _network.hand_over(_network.port_at(_network.wiring().id_of(*end.port)), *datagram);
        } else {
            packets.receive(*end.port, packet.content);
        }
    } else if (end.fate == route_fate::leaves) {
        if (const auto cable = _cables.find(_network.wiring().id_of(*end.port));
            cable != _cables.end()) {
            cable->second.carry(packet.bytes);
        }
    } else if (end.fate != route_fate::filtered) {
        hca::count_loss(end, 1);
        hca::explain_loss(_engine, parties_of(packet.content.headers),
                          address_of(packet.content.headers), end);
    }
}

} // namespace uhca::subnet
