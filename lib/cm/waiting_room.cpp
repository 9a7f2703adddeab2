#include "cm/waiting_room.h"

#include "cm/identifier.h"

namespace uhca::cm {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

constexpr auto longest_stay = 500ms; // less than the time to the request's repeat
constexpr std::size_t most_guests = 4096;

std::optional<service_id> service_asked_for(const ib::mad& packet) {
    const message content = decode(packet).value_or(receipt{});
    if (const auto* asked = std::get_if<request>(&content)) {
        return asked->service;
    }
    if (const auto* asked = std::get_if<lookup_request>(&content)) {
        return asked->service;
    }
    return std::nullopt;
}

std::uint16_t port_of(service_id service) {
    return static_cast<std::uint16_t>(service);
}

} // namespace

void waiting_room::receive(const hop& from, const ib::mad& packet) {
    const std::optional<service_id> service = service_asked_for(packet);
    if (!service || _guests.size() == most_guests || has_listener(*service) ||
        !has_connection(*service)) {
        _host.manager.receive(from, packet);
        return;
    }
    _guests.push_back({from, packet, *service, steady_clock::now() + longest_stay});
    if (_guests.size() == 1) {
        look_soon();
    }
}

bool waiting_room::has_listener(service_id service) const {
    const auto space = static_cast<port_space>(static_cast<std::uint64_t>(service) >> 16);
    return std::ranges::any_of(std::array<sa_family_t, 2>{AF_INET, AF_INET6}, [&](auto family) {
        return _host.ports.listener_for(space, {.family = family, .port = port_of(service)}) !=
               nullptr;
    });
}

// In any port space: with UD, perftest's second listener is in another one.
bool waiting_room::has_connection(service_id service) const {
    return std::ranges::any_of(_host.identifiers, [port = port_of(service)](const identifier* id) {
        return id->source().port == port && id->agreed() != nullptr;
    });
}

void waiting_room::look_soon() {
    _next_look = _host.after(1ms, [this] {
        _guests.remove_if([this, now = steady_clock::now()](const guest& waiting) {
            const bool leaves = now >= waiting.deadline || has_listener(waiting.service);
            if (leaves) {
                _host.manager.receive(waiting.from, waiting.packet);
            }
            return leaves;
        });
        if (!_guests.empty()) {
            look_soon();
        }
    });
}

} // namespace uhca::cm
