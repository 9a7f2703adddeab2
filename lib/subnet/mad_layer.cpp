#include "subnet/mad_layer.h"

#include "os/file.h"
#include "subnet/mad_state.h"

namespace uhca::subnet {
namespace {

bool is_valid(const mad_registration& wanted) {
    constexpr std::uint8_t highest_class_version = 0x82; // Linux's
    const ib::mad_class kind = wanted.management_class;
    if (kind == ib::mad_class{}) {
        return wanted.methods.none();
    }
    return (kind <= ib::mad_class::last_with_oui || ib::is_subnet_management(kind)) &&
           wanted.class_version <= highest_class_version &&
           (!ib::has_oui(kind) || wanted.oui != 0) &&
           (ib::has_rmpp(kind) || wanted.rmpp != rmpp_role::layer);
}

bool clash(const mad_registration& one, const mad_registration& other) {
    return one.management_class == other.management_class &&
           one.class_version == other.class_version && (one.methods & other.methods).any() &&
           (!ib::has_oui(one.management_class) || one.oui == other.oui);
}

} // namespace

mad_layer::mad_layer(os::event_loop& loop, network& subnet)
    : _state(std::make_unique<state>(loop, subnet)) {}

mad_layer::~mad_layer() = default;

mad_layer::state::state(os::event_loop& loop, network& subnet)
    : _network(subnet), _deadlines(loop, [&subnet] { subnet.deliver_queued(); }) {
    _network.on_arrival = [this](port& at, const management_datagram& datagram) {
        arrive(at, datagram);
    };
}

mad_layer::state::~state() {
    _network.on_arrival = {};
}

std::uint32_t mad_layer::state::add_agent(agent_record added) {
    const auto [first, last] = _servers.equal_range(&added.where);
    if (!is_valid(added.registration) || std::any_of(first, last, [&added](const auto& server) {
            return clash(added.registration, server.second->registration);
        })) {
        os::fail(EINVAL);
    }
    const auto record = std::make_shared<agent_record>(std::move(added));
    for (bool is_placed = false; !is_placed;) {
        ++_last_agent;
        is_placed = _last_agent != 0 && _agents.try_emplace(_last_agent, record).second;
    }
    if (record->registration.methods.any()) {
        _servers.emplace(&record->where, record);
    }
    return _last_agent;
}

void mad_layer::state::remove_agent(std::uint32_t id) {
    const std::shared_ptr<agent_record> record = std::move(_agents.extract(id).mapped());
    for (auto [server, last] = _servers.equal_range(&record->where); server != last; ++server) {
        if (server->second == record) {
            _servers.erase(server);
            break;
        }
    }
    for (const transfer_key& key : std::exchange(record->sends, {})) {
        _sends.extract(key); // so that its handler is destroyed outside the table
    }
}

mad_agent::mad_agent(mad_layer& layer, port& where, const mad_registration& registration,
                     request_handler on_request)
    : _layer(*layer._state), _id(_layer.add_agent({where, registration, std::move(on_request)})) {}

mad_agent::~mad_agent() {
    _layer.remove_agent(_id);
}

void mad_agent::send(const mad_address& to, ib::const_mad_bytes message) {
    constexpr mad_patience for_rmpp{.retries = 3};
    // A repeated request may be answered again while the first answer is still on its way.
    static_cast<void>(_layer.post(_id, to, message, for_rmpp, {}));
}

std::uint64_t mad_agent::request(const mad_address& to, ib::const_mad_bytes message,
                                 mad_patience patience, response_handler on_response) {
    const std::uint64_t transaction = transaction_for(++_requests_made);
    ib::mad head = head_of(message);
    ib::mad_header::transaction.set(head, transaction);
    std::vector<std::uint8_t> whole;
    if (message.size() > ib::mad_size) {
        whole.assign(message.begin(), message.end());
        ib::mad_header::transaction.set(whole, transaction);
    }
    patience.timeout = std::max(patience.timeout, std::chrono::milliseconds{1});
    post(to, whole.empty() ? ib::const_mad_bytes{head}.first(message.size()) : whole, patience,
         [handler = std::move(on_response)](mad_outcome outcome, const received_mad& response) {
             if (handler) {
                 handler(outcome == mad_outcome::answered ? &response : nullptr);
             }
         });
    return transaction;
}

void mad_agent::cancel(std::uint64_t transaction) {
    _layer.cancel(_id, transaction);
}

void mad_agent::post(const mad_address& to, ib::const_mad_bytes message, mad_patience patience,
                     outcome_handler on_outcome) {
    if (!_layer.post(_id, to, message, patience, std::move(on_outcome))) {
        os::fail(EINVAL);
    }
}

std::vector<std::uint8_t> make_rmpp_message(const ib::mad& head, ib::const_mad_bytes data) {
    const std::size_t headers = ib::data_offset(head.management_class());
    std::vector<std::uint8_t> message(headers + data.size());
    std::ranges::copy(data, std::copy_n(head.begin(), headers, message.begin()));
    ib::rmpp_header::active.set(message, true);
    return message;
}

} // namespace uhca::subnet
