// What a link does with each packet.

#include "ipoib/link.h"

#include <netinet/in.h>

namespace uhca::ipoib {
namespace {

// After this many reads or polls the other direction has its turn.
constexpr int turn = 4;

// IGMP, or MLD with its router alert: the kernel has joined or left a group.
bool may_report_membership(const ip_header& header) {
    return header.is_v4() ? header.protocol == IPPROTO_IGMP : header.protocol == IPPROTO_HOPOPTS;
}

} // namespace

void link::watch_interface() {
    if (!_on_packet) {
        _on_packet = _loop.watch(_interface.fd(), [this] { transmit(); });
    }
}

void link::transmit() {
    for (int reads = 0; reads < turn; ++reads) {
        if (_up && !_port.has_room()) {
            _on_packet.reset(); // until the next completion
            return;
        }
        offload_header offload{};
        const const_bytes packet = _interface.read(offload);
        if (packet.empty()) {
            return;
        }
        if (const auto header = read_ip_header(packet); header && _up) {
            route({header->is_v4() ? frame_type::ipv4 : frame_type::ipv6, packet, offload},
                  *header);
        }
    }
}

void link::route(const frame& outgoing, const ip_header& header) {
    if (header.destination.is_multicast()) {
        if (may_report_membership(header)) {
            _next_look_at_groups = _loop.after({}, [this] { follow_interface(); });
        }
        _up->groups.send(header.destination, outgoing);
    } else if (const auto hop = _interface.next_hop(header.destination)) {
        _up->others.send(*hop, outgoing);
    } else {
        _port.send(_up->broadcast, ib::multicast_qpn, outgoing);
    }
}

void link::receive() {
    for (int polls = 0; polls < turn; ++polls) {
        const std::span<const arrival> batch = _port.receive();
        if (batch.empty()) {
            return;
        }
        for (const arrival& each : batch) {
            take(each);
        }
        _incoming.flush();
        transmit(); // the kernel has acknowledged already
    }
    _next_batch = _loop.after({}, [this] { receive(); });
}

void link::take(const arrival& received) {
    if (!_up) {
        return;
    }
    if (const frame whole{received.type, received.packet}; is_discovery(whole)) {
        if (const auto message = read_discovery(whole)) {
            take_discovery(*message, received.source);
        }
    } else if (const auto header = read_ip_header(received.packet);
               header && received.type == (header->is_v4() ? frame_type::ipv4 : frame_type::ipv6)) {
        _incoming.add(received.packet, *header);
    }
}

void link::take_discovery(const discovery& message, ib::lid source) {
    const std::set<ip_address>& own = _interface.addresses();
    if (own.contains(message.sender)) {
        _daemon.note(_interface.name() + " has the address " + message.sender.text() +
                     ", but another port claims it too");
        return;
    }
    const bool asks_us = message.is_question && own.contains(message.target);
    if (message.sender_hardware && !message.sender.is_any()) {
        _up->others.learn(message.sender, *message.sender_hardware, source, asks_us);
    }
    if (asks_us && message.sender.is_any()) {
        announce(message.target);
    } else if (asks_us) {
        const discovery answer{false, message.target, _port.address(), message.sender,
                               message.sender_hardware.value_or(hardware_address{})};
        _up->others.send(message.sender, write_discovery(answer).view());
    }
}

// From the address that is most like the neighbour's.
void link::ask_for(const ip_address& hop) {
    std::optional<ip_address> source;
    for (const ip_address& own : _interface.addresses()) {
        if (own.is_v4() == hop.is_v4() &&
            (!source || own.shared_prefix(hop) > source->shared_prefix(hop))) {
            source = own;
        }
    }
    if (source || hop.is_v4()) {
        send_to_all({true, source.value_or(ip_address::v4(INADDR_ANY)), _port.address(), hop});
    }
}

// As RFC 5227 and RFC 4861 each do it.
void link::announce(const ip_address& own) {
    send_to_all({own.is_v4(), own, _port.address(), own.is_v4() ? own : all_nodes});
}

void link::send_to_all(const discovery& message) {
    const kept_frame written = write_discovery(message);
    if (written.type == frame_type::arp) {
        _port.send(_up->broadcast, ib::multicast_qpn, written.view());
    } else {
        _up->groups.send(address_in(ipv6::destination.of(written.packet)), written.view());
    }
}

void link::give_up(const frame& undelivered) {
    std::vector<std::uint8_t> notice = write_unreachable(undelivered.packet);
    if (const auto header = read_ip_header(notice)) {
        _incoming.add(notice, *header);
        _incoming.flush();
    }
}

} // namespace uhca::ipoib
