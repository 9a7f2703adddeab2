#include "fabric/cable/ends.h"

#include "subnet/event_log.h"

#include <algorithm>
#include <fmt/core.h>

namespace uhca::fabric::cable {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t max_candidates = 64;
constexpr std::size_t max_guests = 128;
constexpr auto first_delay = 50ms;
constexpr auto last_delay = 2000ms;

} // namespace

listener::listener(surroundings& around, const key& secret, const sockaddr_storage& address)
    : _around(around), _tls(tls_side::server, secret),
      _socket(around.loop, address, [this](tcp_stream socket) { accept(std::move(socket)); }) {}

void listener::accept(tcp_stream socket) {
    // The oldest gives way, so that silent connections cannot keep a real peer out.
    if (_candidates.size() == max_candidates) {
        refuse(_candidates.begin(), "too many connections wait for their handshake");
    }
    const auto added = _candidates.insert(
        _candidates.end(), std::make_unique<session>(_around.loop, std::move(socket), _tls,
                                                     hello{.fabric = _around.fabric}));
    (*added)->tell = {
        .on_greeting = [this, added](const hello& peer) { admit(added, peer); },
        .on_end = [this, added](const session_end& why) { refuse(added, why.cause); }};
}

void listener::admit(candidate greeted, const hello& peer) {
    auto place = std::ranges::find_if(_guests, [&peer](const guest& each) {
        return each.greeting.fabric == peer.fabric && each.greeting.cable == peer.cable;
    });
    if (place == _guests.end()) {
        place = std::ranges::find_if(_guests,
                                     [](const guest& each) { return !each.end.is_connected(); });
    }
    if (place == _guests.end()) {
        if (_guests.size() == max_guests) {
            (*greeted)->end({fmt::format("a listener takes {} cables at most", max_guests)});
            return;
        }
        try {
            place = _guests.emplace(_guests.end(), _around);
        } catch (const std::system_error& no_port) {
            (*greeted)->end({no_port.what()});
            return;
        }
    }
    place->greeting = peer;
    place->end.use(std::move(*greeted), peer);
    _candidates.erase(greeted);
}

void listener::refuse(candidate failed, const std::string& cause) {
    _around.log.record("cable", "",
                       fmt::format("a connection from {} to TCP port {} is refused: {}",
                                   (*failed)->peer(), port(), cause));
    _candidates.erase(failed);
}

std::vector<cable_status> listener::status() const {
    std::vector<cable_status> all{{.state = "listening"}};
    for (const guest& each : _guests) {
        all.push_back(each.end.status());
    }
    return all;
}

connector::connector(surroundings& around, const key& secret, std::string name,
                     std::vector<sockaddr_storage> addresses, std::uint32_t number)
    : _around(around), _tls(tls_side::client, secret), _name(std::move(name)),
      _addresses(std::move(addresses)),
      _greeting{.cable = hw::be32{number}, .fabric = around.fabric}, _end(around, [this] {
          // A peer that drops every connection at once is not hammered either.
          if (std::chrono::steady_clock::now() - _last_attempt > last_delay) {
              _delay = {};
          }
          attempt_later();
      }) {
    attempt();
}

void connector::attempt() {
    _last_attempt = std::chrono::steady_clock::now();
    try {
        _candidate = std::make_unique<session>(
            _around.loop, tcp_stream{_around.loop, _addresses[_attempts++ % _addresses.size()]},
            _tls, _greeting);
    } catch (const std::runtime_error& error) {
        fail({error.what()});
        return;
    }
    _candidate->tell = {.on_greeting =
                            [this](const hello& peer) {
                                _failure.reset();
                                _attempts = 0;
                                _end.use(std::move(_candidate), peer);
                            },
                        .on_end = [this](const session_end& why) { fail(why); }};
}

void connector::fail(const session_end& why) {
    _around.log.record("cable", "", fmt::format("cannot connect to {}: {}", _name, why.cause));
    if (why.is_final || _attempts >= _addresses.size()) {
        _failure = why;
    }
    _candidate.reset();
    attempt_later();
}

void connector::attempt_later() {
    _delay = std::clamp(2 * _delay, first_delay, last_delay);
    _next_attempt = _around.loop.after(_delay, [this] { attempt(); });
}

std::vector<cable_status> connector::status() const {
    cable_status now = _end.status();
    if (_failure) {
        now.trouble = _failure->cause;
    }
    return {now};
}

} // namespace uhca::fabric::cable
