#include "cm/communication_manager.h"

namespace uhca::cm {
namespace {

template <typename Table>
void erase_if_own(Table& table, const typename Table::key_type& key, const connection& owner) {
    if (const auto found = table.find(key); found != table.end() && found->second == &owner) {
        table.erase(found);
    }
}

// The answer to a message for which there is no connection, if it needs one.
std::optional<message> rebuff(const reply& answer) {
    return rejection{answer.remote_id, answer.local_id, subject::reply,
                     reject_reason::invalid_comm_id};
}
std::optional<message> rebuff(const disconnect_request& asked) {
    return disconnect_reply{asked.remote_id, asked.local_id};
}
std::optional<message> rebuff(const path_request& asked) {
    return path_reply{asked.remote_id, asked.local_id, path_status::invalid_comm_id};
}
std::optional<message> rebuff(const auto& /*content*/) {
    return std::nullopt;
}

} // namespace

bool comparison::admits(ib::const_mad_bytes private_data) const {
    comparison exactly;
    std::ranges::copy(private_data.first(size), exactly.value.begin());
    exactly.mask.fill(0xff);
    return !differs_from(exactly);
}

bool comparison::differs_from(const comparison& other) const {
    for (std::size_t at = 0; at < size; ++at) {
        if (((value[at] ^ other.value[at]) & mask[at] & other.mask[at]) != 0) {
            return true;
        }
    }
    return false;
}

// Ids start anywhere, so that a peer cannot take a new daemon's for those of the last one.
communication_manager::communication_manager(adapter& own_hca, std::uint32_t seed)
    : hca(own_hca), _random(seed), _last_id(random()), _transaction(std::uint64_t{random()} << 32) {
}

communication_manager::listening communication_manager::listen(listener wanted) {
    const auto [first, last] = _listeners.equal_range(wanted.service);
    if (!std::all_of(first, last, [&wanted](const auto& entry) {
            const std::optional<comparison>& theirs = entry.second.filter;
            return wanted.filter && theirs && wanted.filter->differs_from(*theirs);
        })) {
        os::fail(EADDRINUSE);
    }
    const service_id service = wanted.service;
    const auto added = _listeners.emplace(service, std::move(wanted));
    return {&added->second, [this, added](void*) { _listeners.erase(added); }};
}

const listener* communication_manager::find_listener(service_id service,
                                                     ib::const_mad_bytes private_data) const {
    const auto [first, last] = _listeners.equal_range(service);
    const auto found = std::find_if(first, last, [private_data](const auto& entry) {
        const std::optional<comparison>& filter = entry.second.filter;
        return !filter || filter->admits(private_data);
    });
    return found == last ? nullptr : &found->second;
}

comm_id communication_manager::new_id() {
    while (true) {
        const comm_id id{++_last_id};
        if (id != comm_id::unknown && !_connections.contains(id) && !_lookups.contains(id)) {
            return id;
        }
    }
}

connection& communication_manager::add_connection(const route& paths) {
    const comm_id id = new_id();
    return *_connections.emplace(id, std::make_shared<connection>(*this, id, paths)).first->second;
}

held<connection> communication_manager::connect(const route& paths, const request& wanted,
                                                connection_observer& observer) {
    held<connection> made{&add_connection(paths)};
    made->observe(observer);
    made->open(wanted);
    return made;
}

held<service_lookup> communication_manager::look_up(const leg& way, lookup_request wanted,
                                                    const service_lookup::handler& on_answer) {
    wanted.request_id = new_id();
    return held<service_lookup>{
        &_lookups.try_emplace(wanted.request_id, *this, way.to_peer(), wanted, on_answer)
             .first->second};
}

void communication_manager::receive(const hop& from, const ib::mad& packet) {
    if (const std::optional<message> content = decode(packet)) {
        const envelope origin{from, packet.transaction()};
        std::visit([&](const auto& known) { this->dispatch(known, origin); }, *content);
    }
}

void communication_manager::respond(const envelope& origin, const message& content) {
    hca.send(origin.from, encode(content, origin.transaction));
}

template <typename Message>
void communication_manager::dispatch(const Message& content, const envelope& origin) {
    comm_id id = content.remote_id;
    if constexpr (std::is_same_v<Message, rejection>) {
        const auto found = _by_remote_id.find({content.ca_guid, content.local_id});
        if (id == comm_id::unknown && found != _by_remote_id.end()) {
            id = found->second->_local_id;
        }
    }
    if (const auto found = _connections.find(id);
        found != _connections.end() && found->second->is_with(content.local_id)) {
        const std::shared_ptr<connection> kept = found->second;
        kept->receive(content, origin);
    } else if (const std::optional<message> answer = rebuff(content)) {
        respond(origin, *answer);
    }
}

std::variant<route, reject_reason> communication_manager::route_of(const request& asked) const {
    if (asked.transport != transport_type::rc && asked.transport != transport_type::uc) {
        return reject_reason::invalid_transport;
    }
    const std::optional<leg> primary = hca.attach(asked.primary.reversed(), asked.pkey);
    if (!primary) {
        return reject_reason::invalid_gid;
    }
    if (asked.mtu == 0 || asked.mtu > hca.port(primary->port).largest_mtu) {
        return reject_reason::invalid_mtu;
    }
    route paths{*primary, std::nullopt, asked.pkey, asked.mtu};
    if (asked.alternate.local_lid != ib::lid{}) {
        paths.alternate = hca.attach(asked.alternate.reversed(), asked.pkey);
        if (!paths.alternate) {
            return reject_reason::invalid_alternate_gid;
        }
    }
    return paths;
}

void communication_manager::dispatch(const request& asked, const envelope& origin) {
    const auto refuse = [&](reject_reason reason) {
        respond(origin, rejection{comm_id::unknown, asked.local_id, subject::request, reason});
    };
    if (const auto known = _by_remote_id.find({asked.ca_guid, asked.local_id});
        known != _by_remote_id.end()) {
        known->second->receive(asked, origin);
        return;
    }
    const listener* wanting = find_listener(asked.service, asked.private_data);
    if (wanting == nullptr || !wanting->on_request) {
        refuse(reject_reason::invalid_service_id);
        return;
    }
    const std::variant<route, reject_reason> paths = route_of(asked);
    if (const auto* reason = std::get_if<reject_reason>(&paths)) {
        refuse(*reason);
        return;
    }
    const auto on_request = wanting->on_request; // it may stop listening
    held<connection> offered{&add_connection(std::get<route>(paths))};
    offered->take(asked, origin);
    _by_remote_id[{asked.ca_guid, asked.local_id}] = offered.get();
    if (claim_remote_qp(*offered)) {
        on_request(std::move(offered), asked);
    } else {
        offered->reject(reject_reason::stale_connection);
    }
}

void communication_manager::dispatch(const lookup_request& asked, const envelope& origin) {
    const service_inquiry::name name{origin.from.peer.lid, asked.request_id};
    if (const auto known = _inquiries.find(name); known != _inquiries.end()) {
        known->second.repeat();
        return;
    }
    const listener* wanting = find_listener(asked.service, asked.private_data);
    if (wanting == nullptr || !wanting->on_lookup) {
        respond(origin, lookup_reply{.request_id = asked.request_id,
                                     .status = lookup_status::unsupported,
                                     .service = asked.service});
        return;
    }
    const auto on_lookup = wanting->on_lookup;
    on_lookup(
        held<service_inquiry>{&_inquiries.try_emplace(name, *this, asked, origin).first->second},
        asked);
}

void communication_manager::dispatch(const lookup_reply& answer, const envelope& /*origin*/) {
    if (const auto found = _lookups.find(answer.request_id); found != _lookups.end()) {
        found->second.finish(&answer);
    }
}

bool communication_manager::claim_remote_qp(connection& claimant) {
    const auto [entry, is_new] =
        _by_remote_qp.try_emplace({claimant._remote_guid, claimant._terms.remote_qpn}, &claimant);
    if (!is_new) {
        entry->second->disconnect();
    }
    return is_new;
}

void communication_manager::release_remote_qp(const connection& claimant) {
    erase_if_own(_by_remote_qp, {claimant._remote_guid, claimant._terms.remote_qpn}, claimant);
}

void communication_manager::release_remote_id(const connection& claimant) {
    erase_if_own(_by_remote_id, {claimant._remote_guid, claimant._remote_id}, claimant);
}

void communication_manager::erase(const connection& closed) {
    _connections.erase(comm_id{closed._local_id});
}

} // namespace uhca::cm
