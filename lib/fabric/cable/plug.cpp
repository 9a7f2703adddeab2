#include "fabric/cable/plug.h"

#include "subnet/event_log.h"
#include "subnet/wire.h"

#include <fmt/core.h>

namespace uhca::fabric::cable {

plug::plug(surroundings& around, std::function<void()> on_loss)
    : _around(around), _port(around.network.spare_switch_port()), _on_loss(std::move(on_loss)),
      _attachment(around.wire.attach_cable(
          _port, {.carry =
                      [this](bytes packet) {
                          if (_line) {
                              _line->send({frame_kind::packet, packet});
                          }
                      },
                  .has_room = [this] { return !_line || _line->has_room(); }})),
      _port_changes(
          around.network.port_changes.add([this](subnet::port& changed, subnet::port_change what) {
              if (&changed == &_port) {
                  // A link that only drops to train again must drop at the far end too.
                  const bool drops_by_itself =
                      what == subnet::port_change::link_down && _port.is_far_end_ready;
                  tell_readiness(_port.is_willing() && !drops_by_itself);
              }
          })) {}

plug::~plug() {
    _port_changes.reset();
    if (_line) {
        disconnect("it has been removed");
    }
}

void plug::use(std::unique_ptr<session> line, const hello& peer) {
    if (_line) {
        disconnect("the peer has connected anew");
    }
    _line = std::move(line);
    _peer = _line->peer();
    _trouble.clear();
    _line->tell.on_frame = [this](frame arrived) { take(arrived); };
    _line->tell.on_end_of_batch = [this] { _around.wire.end_of_batch(); };
    _line->tell.on_room = [this] {
        _around.addresses.resume();
        _around.wire.room_again();
    };
    _line->tell.on_end = [this](const session_end& why) {
        disconnect(why.cause);
        _on_loss();
    };
    _neighbour = _around.addresses.meet(*_line, peer.fabric);
    report("is connected");
    tell_readiness(_port.is_willing());
}

void plug::disconnect(const std::string& cause) {
    report("is cut: " + cause);
    _trouble = cause;
    _told_ready.reset();
    _neighbour.reset();
    _line.reset();
    _around.network.set_far_end_ready(_port, false);
    _around.wire.end_of_batch();
    _around.wire.room_again(); // senders that waited now find the link down
}

void plug::take(frame arrived) {
    if (arrived.kind == frame_kind::pulse) {
        // A port that is plugged in or enabled while its link is down raises no event.
        tell_readiness(_port.is_willing());
    } else if (arrived.kind == frame_kind::addresses) {
        _around.addresses.hear(*_neighbour, arrived.body);
    } else if (arrived.kind == frame_kind::port) {
        _around.network.set_far_end_ready(_port, arrived.body.front() != std::byte{0});
    } else if (const ib::packet_fault fault = _around.wire.arrive(_port, arrived.body);
               fault != ib::packet_fault::none) {
        report(fmt::format("has brought a packet that {}; it is refused", describe(fault)));
    }
}

void plug::tell_readiness(bool is_ready) {
    if (_line && std::exchange(_told_ready, is_ready) != is_ready) {
        _line->send({frame_kind::port, bytes_of(is_ready)});
    }
}

void plug::report(const std::string& sentence) const {
    _around.log.record(
        "cable", _port.owner.name,
        fmt::format("the cable from port {} to {} {}", _port.number, _peer, sentence));
}

bool plug::is_active() const {
    return _port.is_active();
}

cable_status plug::status() const {
    cable_status now{.peer = _peer, .port = _port.name(), .state = "down", .trouble = _trouble};
    if (_port.has_link()) {
        now.state = _port.is_active() ? "active" : "init";
    } else if (_line) {
        now.trouble =
            _port.is_willing() ? "the port at the far end is down" : "the port has been taken down";
    }
    return now;
}

} // namespace uhca::fabric::cable
