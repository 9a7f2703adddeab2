// Binding, and finding the two GIDs that belong to a pair of addresses.

#include "cm/addresses.h"
#include "cm/identifier.h"

namespace uhca::cm {
namespace {

// An AF_IB address chooses its port space by those bits of its service ID that it masks in.
port_space space_of(const socket_address& local, port_space own) {
    for (const port_space candidate : {port_space::ib, port_space::tcp, port_space::udp}) {
        const auto prefix = static_cast<std::uint64_t>(service_of(candidate, 0));
        if ((own == port_space::ib || own == candidate) &&
            ((prefix ^ local.service_prefix) & local.prefix_mask) == 0) {
            return candidate;
        }
    }
    os::fail(EPROTONOSUPPORT);
}

socket_address any_address_like(const socket_address& other) {
    return {.family = other.family,
            .address = other.family == AF_INET ? ip_address::v4(0) : ip_address{},
            .pkey = other.pkey};
}

// For AF_IB, the loopback address names no port either.
bool is_unplaced(const socket_address& address) {
    return address.address.is_any() || (address.is_ib() && address.address.is_loopback());
}

} // namespace

identifier::identifier(station& host, port_space space, ibv_qp_type type)
    : _host(host), _listed(host.identifiers.insert(host.identifiers.end(), this)), _space(space),
      _type(type), _binding{.space = space} {}

void identifier::expect(stage wanted) const {
    if (_stage != wanted) {
        os::fail(EINVAL);
    }
}

void identifier::report(const event& happened) const {
    if (_user != nullptr) {
        _user->report(happened);
    }
}

const identifier::attachment& identifier::required_attachment() const {
    if (!_attached) {
        os::fail(EINVAL);
    }
    return *_attached;
}

// P_Key 0 stands for the port's first partition.
identifier::attachment identifier::attachment_at(std::uint8_t port, std::uint16_t pkey) const {
    const port_facts facts = _host.port(port);
    return {port,
            pkey != 0 ? pkey : static_cast<std::uint16_t>(facts.pkeys.front() | full_membership),
            facts.gids.front()};
}

std::optional<identifier::attachment> identifier::attachment_of(const socket_address& local) const {
    if (!local.is_ib()) {
        const std::optional<std::uint8_t> port = _host.port_of(local.address);
        return port ? std::optional{attachment_at(*port, 0)} : std::nullopt;
    }
    const std::optional<adapter::gid_place> place = _host.find(local.gid());
    if (!place) {
        return std::nullopt;
    }
    attachment found = attachment_at(place->port, local.pkey);
    found.local_gid = local.gid();
    return found;
}

void identifier::bind(socket_address local) {
    expect(stage::idle);
    std::optional<attachment> attached;
    if (!is_unplaced(local)) {
        attached = attachment_of(local);
        if (!attached) {
            os::fail(EADDRNOTAVAIL);
        }
    }
    const port_space space = local.is_ib() ? space_of(local, _space) : _space;
    if (local.is_ib()) {
        local = socket_address::of_gid(local.gid(), local.pkey, service_of(space, local.port));
    }
    const binding before =
        std::exchange(_binding, {space, local, _binding.is_reusable,
                                 _binding.own_family_only || local.family == AF_INET});
    try {
        _port = _host.ports.take(_binding);
    } catch (...) {
        _binding = before;
        throw;
    }
    _attached = attached;
    _stage = stage::bound;
}

void identifier::resolve_address(const std::optional<socket_address>& source,
                                 socket_address destination) {
    const sa_family_t own_family =
        _stage == stage::idle ? source.value_or(destination).family : _binding.local.family;
    if (own_family != destination.family) {
        os::fail(EINVAL);
    }
    if (_stage == stage::idle) {
        bind(source.value_or(any_address_like(destination)));
    }
    expect(stage::bound);
    _destination = destination;
    const std::optional<attachment> ends = destination.is_ib() ? reach_gid() : reach_ip();
    if (!ends) {
        _destination = {};
        report(event_type::address_error, -EHOSTUNREACH);
        return;
    }
    _attached = ends;
    _stage = stage::addressed;
    report(event_type::address_resolved);
}

std::optional<identifier::attachment> identifier::reach_gid() {
    const std::optional<adapter::gid_place> own = _host.find(_destination.gid());
    attachment ends =
        _attached.value_or(attachment_at(own ? own->port : _host.usual_port(), _destination.pkey));
    if (!_host.port(ends.port).index_of(ends.pkey)) {
        return std::nullopt;
    }
    ends.remote_gid = is_unplaced(_destination) ? ends.local_gid : _destination.gid();
    _binding.local.address = std::bit_cast<ip_address>(ends.local_gid);
    _binding.local.pkey = ends.pkey;
    return ends;
}

std::optional<identifier::attachment> identifier::reach_ip() {
    ip_address& source = _binding.local.address;
    ip_address& target = _destination.address;
    if (target.is_any() || target.is_multicast()) {
        const std::optional<ip_address> own =
            source.is_any() ? _host.address_like(target) : std::optional{source};
        if (!own) {
            return std::nullopt;
        }
        source = *own;
        attachment ends = _attached.value_or(attachment_at(_host.usual_port(), 0));
        ends.remote_gid = target.is_any() ? ends.local_gid : group_gid(_destination, ends.pkey);
        if (target.is_any()) { // means this host, as it does for TCP
            target = source;
        }
        return ends;
    }
    const std::optional<resolved_route> found = _host.resolve(_binding, _destination);
    if (!found) {
        return std::nullopt;
    }
    if (found->source.is_v4() || _binding.local.family == AF_INET6) {
        source = found->source;
    }
    attachment ends = attachment_at(static_cast<std::uint8_t>(found->port), 0);
    ends.remote_gid = found->destination;
    return ends;
}

std::pair<socket_address, socket_address> identifier::gid_addresses() const {
    const attachment ends = _attached.value_or(attachment{});
    const auto as_gid = [&](const socket_address& address, const ib::gid& gid) {
        return address.is_ib() ? address
                               : socket_address::of_gid(gid, ends.pkey, address.service(_space));
    };
    return {as_gid(source(), ends.local_gid), as_gid(_destination, ends.remote_gid)};
}

void identifier::set_reusable(bool is_reusable) {
    if (_stage != stage::idle && (!is_reusable || _stage == stage::listening)) {
        os::fail(EINVAL);
    }
    _binding.is_reusable = is_reusable;
}

void identifier::set_own_family_only(bool only) {
    if (_stage > stage::bound) {
        os::fail(EINVAL);
    }
    _binding.own_family_only = only || _binding.local.family == AF_INET;
}

void identifier::set_ack_timeout(std::uint8_t code) {
    if (_type != IBV_QPT_RC || code > longest_time) {
        os::fail(EINVAL);
    }
    _ack_timeout = code;
}

} // namespace uhca::cm
