#include "cm/port_table.h"

namespace uhca::cm {
namespace {

bool overlap(const binding& one, const binding& other) {
    const socket_address& a = one.local;
    const socket_address& b = other.local;
    if (one.own_family_only && other.own_family_only && a.family != b.family) {
        return false;
    }
    return a.address.is_any() || b.address.is_any() ||
           (a.is_ib() == b.is_ib() && a.address == b.address);
}

bool is_shared(const binding& bound) {
    return bound.is_reusable && !bound.is_listening;
}

} // namespace

std::shared_ptr<void> port_table::take(binding& wanted) {
    if (wanted.local.port == 0) {
        wanted.local.port = unused_port(wanted.space);
    } else if (is_contested(wanted)) {
        os::fail(EADDRINUSE);
    }
    const auto entry = _bindings.emplace(service_of(wanted.space, wanted.local.port), &wanted);
    return {&wanted, [this, entry](void*) { _bindings.erase(entry); }};
}

bool port_table::is_contested(const binding& wanted) const {
    const auto [first, last] = _bindings.equal_range(service_of(wanted.space, wanted.local.port));
    return std::any_of(first, last, [&wanted](const auto& entry) {
        const binding& other = *entry.second;
        return &other != &wanted && !(is_shared(wanted) && is_shared(other)) &&
               overlap(wanted, other);
    });
}

const binding* port_table::listener_for(port_space space, const socket_address& address) const {
    const binding asking{.space = space, .local = address, .own_family_only = true};
    const auto [first, last] = _bindings.equal_range(service_of(space, address.port));
    const auto found = std::find_if(first, last, [&asking](const auto& entry) {
        return entry.second->is_listening && overlap(asking, *entry.second);
    });
    return found == last ? nullptr : found->second;
}

std::uint16_t port_table::unused_port(port_space space) {
    for (int tried = 0; tried <= last_free_port - first_free_port; ++tried) {
        _last_chosen = _last_chosen == last_free_port ? first_free_port : _last_chosen + 1;
        if (!_bindings.contains(service_of(space, _last_chosen))) {
            return _last_chosen;
        }
    }
    os::fail(EADDRNOTAVAIL);
}

} // namespace uhca::cm
