// Primary and alternate paths, from the SA or from the program.

#include "cm/identifier.h"
#include "subnet/sa_client.h"

namespace uhca::cm {
namespace {

using ib::sa::path_record;

constexpr std::chrono::seconds alternate_query_timeout{2};

path path_of(const path_record& record) {
    const std::uint8_t hop_limit = path_record::hop_limit.of(record);
    // There and back takes twice a packet's lifetime.
    const int round_trip = path_record::lifetime.of(record) + 1;
    return {.local_lid = path_record::slid.of(record),
            .remote_lid = path_record::dlid.of(record),
            .local_gid = path_record::sgid.of(record),
            .remote_gid = path_record::dgid.of(record),
            .flow_label = path_record::flow_label.of(record),
            .rate = static_cast<std::uint8_t>(path_record::rate.of(record)),
            .traffic_class = path_record::traffic_class.of(record),
            .hop_limit = hop_limit,
            .service_level = path_record::service_level.of(record),
            .is_subnet_local = hop_limit <= 1,
            .ack_timeout = static_cast<std::uint8_t>(std::min<int>(round_trip, longest_time))};
}

path_record record_of(const path& way, const route& paths, service_id service) {
    using ib::sa::selector;
    subnet::path_query made;
    path_record::service_id.set(made.record, static_cast<std::uint64_t>(service));
    return made.with(path_record::dgid, way.remote_gid)
        .with(path_record::sgid, way.local_gid)
        .with(path_record::dlid, way.remote_lid)
        .with(path_record::slid, way.local_lid)
        .with(path_record::flow_label, way.flow_label)
        .with(path_record::hop_limit, way.hop_limit)
        .with(path_record::traffic_class, way.traffic_class)
        .with(path_record::reversible, true)
        .with(path_record::pkey, paths.pkey)
        .with(path_record::service_level, way.service_level)
        .with(path_record::mtu_selector, selector::exactly)
        .with(path_record::mtu, paths.mtu)
        .with(path_record::rate_selector, selector::exactly)
        .with(path_record::rate, way.rate)
        .with(path_record::lifetime_selector, selector::exactly)
        .with(path_record::lifetime, std::max(way.ack_timeout - 1, 0))
        .record;
}

std::optional<path_record> first_with(std::span<const ib_path_rec_data> given, std::uint32_t role) {
    const std::uint32_t flags = role | IB_PATH_BIDIRECTIONAL;
    const auto found = std::ranges::find_if(
        given, [flags](const ib_path_rec_data& entry) { return (entry.flags & flags) == flags; });
    return found == given.end() ? std::nullopt
                                : std::optional{std::bit_cast<path_record>(found->path_rec)};
}

} // namespace

const route& identifier::required_route() const {
    if (_connection) {
        return _connection->agreed().paths;
    }
    if (!_route) {
        os::fail(EINVAL);
    }
    return *_route;
}

std::vector<path_record> identifier::paths() const {
    if (!_route && !_connection) {
        return {};
    }
    const route& known = required_route();
    const service_id service = (_route ? _destination : source()).service(_space);
    std::vector records{record_of(known.primary.way, known, service)};
    if (known.alternate) {
        records.push_back(record_of(known.alternate->way, known, service));
    }
    return records;
}

void identifier::resolve_route(std::chrono::milliseconds timeout) {
    expect(stage::addressed);
    const attachment& ends = required_attachment();
    ask_for_path(ends.port, ends.local_gid, ends.remote_gid, timeout, &identifier::take_primary);
    _stage = stage::routing;
}

void identifier::ask_for_path(std::uint8_t port, const ib::gid& from, const ib::gid& to,
                              std::chrono::milliseconds timeout, path_taker take) {
    subnet::path_query wanted;
    wanted.with(path_record::sgid, from)
        .with(path_record::dgid, to)
        .with(path_record::pkey, required_attachment().pkey);
    path_record::service_id.set(wanted.record,
                                static_cast<std::uint64_t>(_destination.service(_space)));
    wanted.components |= path_record::service_id_bits;
    if (_type_of_service && _destination.family == AF_INET) {
        wanted.with(path_record::qos_class, *_type_of_service);
    } else if (_type_of_service) {
        wanted.with(path_record::traffic_class, *_type_of_service);
    }
    _query = _host.fabric.sa.find_path(
        _host.end_port(port), wanted, timeout, [this, take](int error, const path_record& found) {
            const station::ticket finished = std::move(_query);
            if (_stage == stage::routing) {
                _stage = stage::addressed;
            }
            if (const int failure = error != 0 ? error : (this->*take)(found); failure != 0) {
                report(event_type::route_error, -failure);
            } else if (take == &identifier::take_primary) {
                report(event_type::route_resolved);
            }
        });
}

int identifier::take_primary(const path_record& found) {
    const std::uint16_t pkey = path_record::pkey.of(found);
    const std::optional<leg> primary = _host.attach(path_of(found), pkey);
    const std::uint8_t mtu = path_record::mtu.of(found);
    if (!primary || mtu == 0 || mtu > _host.port(primary->port).largest_mtu) {
        return EINVAL;
    }
    _route = route{*primary, std::nullopt, pkey, mtu};
    _stage = stage::routed;
    return 0;
}

void identifier::set_paths(std::span<const ib_path_rec_data> given) {
    const std::optional<path_record> primary = first_with(given, IB_PATH_GMP | IB_PATH_PRIMARY);
    const std::optional<path_record> alternate =
        is_datagram() ? std::nullopt : first_with(given, IB_PATH_ALTERNATE);
    if (primary) {
        expect(stage::addressed);
        if (const int error = take_primary(*primary); error != 0) {
            os::fail(error);
        }
    }
    if (alternate) {
        add_alternate(*alternate);
    } else if (primary) {
        report(event_type::route_resolved);
    } else {
        os::fail(EINVAL);
    }
}

void identifier::add_alternate(const path_record& wanted) {
    if (_stage != stage::routed && required_connection().now() != connection::state::established) {
        os::fail(EINVAL);
    }
    if (_query) {
        os::fail(EBUSY);
    }
    const path way = path_of(wanted);
    const std::optional<adapter::gid_place> own = _host.find(way.local_gid);
    if (!own) {
        os::fail(EINVAL);
    }
    if (way.remote_lid == ib::lid{}) {
        ask_for_path(own->port, way.local_gid, way.remote_gid, alternate_query_timeout,
                     &identifier::take_alternate);
    } else if (const int error = take_alternate(wanted); error != 0) {
        os::fail(error);
    }
}

int identifier::take_alternate(const path_record& found) {
    const route& known = required_route();
    const std::optional<leg> alternate = _host.attach(path_of(found), known.pkey);
    if (!alternate || path_record::mtu.of(found) < known.mtu) {
        return EINVAL;
    }
    if (!_connection && _route) {
        _route->alternate = alternate;
        report(event_type::route_resolved);
        return 0;
    }
    try {
        _connection->propose_path(*alternate);
    } catch (const std::system_error& refusal) {
        return refusal.code().value();
    }
    return 0;
}

// No event of librdmacm's could ask the program to do this, so its QP is changed for it.
void identifier::load(const leg& alternate, std::function<void(bool)> done) {
    const terms& agreed = _connection->agreed();
    _loading = _host.load_alternate(agreed.local_qpn, agreed.remote_qpn,
                                    settings_for(alternate, _ack_timeout), std::move(done));
}

void identifier::path_proposed(const leg& alternate) {
    load(alternate, [this](bool is_loaded) {
        if (_connection->now() == connection::state::established) {
            _connection->answer_path(is_loaded ? path_status::loaded : path_status::rejected);
        }
    });
}

void identifier::path_answered(std::optional<path_status> status) {
    const std::optional<leg> alternate = _connection->agreed().paths.alternate;
    if (!status) {
        report(event_type::route_error, -ETIMEDOUT);
        return;
    }
    if (*status != path_status::loaded || !alternate) {
        report(event_type::route_error, static_cast<int>(*status));
        return;
    }
    load(*alternate, [this](bool is_loaded) {
        report(is_loaded ? make_event(event_type::route_resolved)
                         : make_event(event_type::route_error, -EINVAL));
    });
}

} // namespace uhca::cm
