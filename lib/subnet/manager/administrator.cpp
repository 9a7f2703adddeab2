#include "subnet/manager/administrator.h"

namespace uhca::subnet::sm {
namespace {

using enum ib::mad_method;
using ib::mad_status;

// One from every port that a subnet can have. Beyond it requests are dropped, and clients repeat
// them.
constexpr std::size_t max_waiting = ib::first_multicast_lid;

// With no RMPP header, SM_Key or data left of the request.
ib::mad response_with(const ib::mad& request, mad_status status, ib::const_mad_bytes record = {}) {
    ib::mad response = ib::make_response(request, status);
    std::fill(response.begin() + ib::mad_header::size, response.end(), 0);
    ib::sa::header::components.set(response, ib::sa::header::components.of(request));
    ib::sa::header::record_words.set(response, static_cast<std::uint16_t>(record.size() / 8));
    std::ranges::copy(record, response.payload().begin());
    return response;
}

std::array<std::uint8_t, ib::class_port_info::size> class_port_info() {
    constexpr std::uint16_t has_multicast = 1U << 9;
    constexpr std::uint16_t matches_capability_subsets = 1U << 13;
    constexpr std::uint8_t one_second = 18;
    std::array<std::uint8_t, ib::class_port_info::size> info{};
    ib::class_port_info::base_version.set(info, ib::mad_base_version);
    ib::class_port_info::class_version.set(info, ib::sa::class_version);
    ib::class_port_info::capabilities.set(info, has_multicast | matches_capability_subsets);
    ib::class_port_info::response_time.set(info, one_second);
    return info;
}

} // namespace

administrator::administrator(mad_layer& mads, port& seat, const chart& known, reporter report,
                             std::function<void()> on_request)
    : _chart(known), _groups(known, std::move(report)),
      _agent(mads, seat,
             {.management_class = ib::mad_class::subnet_administration,
              .class_version = ib::sa::class_version,
              .methods =
                  methods(get, set, get_table, get_trace_table, get_multi, ib::mad_method::remove),
              .rmpp = rmpp_role::layer},
             [this, on_request = std::move(on_request)](const received_mad& request) {
                 if (_requests.size() < max_waiting) {
                     _requests.push_back({request.from, request.head});
                     on_request();
                 }
             }) {}

void administrator::serve() {
    for (const letter& request : std::exchange(_requests, {})) {
        answer(request);
    }
}

void administrator::confirm() {
    for (const auto& [peer, response] : std::exchange(_confirmations, {})) {
        _agent.send(peer, response);
    }
}

void administrator::answer(const letter& request) {
    const auto& [peer, mad] = request;
    const ib::mad_method method = mad.method();
    if (method == get_trace_table || method == get_multi) {
        _agent.send(peer, response_with(mad, mad_status::unsupported_method));
    } else if (method == get && mad.attribute() == ib::mad_attribute::class_port_info) {
        _agent.send(peer, response_with(mad, mad_status::success, class_port_info()));
    } else if (const std::optional<record_table> found = search(mad)) {
        send_records(request, *found);
    } else if (mad.attribute() == ib::sa::member_record::attribute) {
        const auto wanted = multicast_groups::request::in(mad);
        const auto [status, record] = method == set ? _groups.join(wanted) : _groups.leave(wanted);
        _confirmations.push_back({peer, response_with(mad, status, record)});
    } else {
        _agent.send(peer, response_with(mad, mad_status::unsupported_attribute));
    }
}

// Empty unless it is a query for records that this SA has.
std::optional<record_table> administrator::search(const ib::mad& request) const {
    if (request.method() != get && request.method() != get_table) {
        return std::nullopt;
    }
    const ib::mad_attribute attribute = request.attribute();
    if (attribute == ib::sa::path_record::attribute) {
        return find_paths(_chart, _groups, request);
    }
    if (attribute == ib::sa::node_record::attribute) {
        return find_nodes(_chart, request);
    }
    if (attribute == ib::sa::port_record::attribute) {
        return find_ports(_chart, request);
    }
    if (attribute == ib::sa::member_record::attribute) {
        return find_members(_groups, request);
    }
    return std::nullopt;
}

void administrator::send_records(const letter& request, const record_table& found) {
    const auto& [peer, mad] = request;
    if (found.status != mad_status::success) {
        _agent.send(peer, response_with(mad, found.status));
    } else if (mad.method() == get_table) {
        ib::mad head = response_with(mad, mad_status::success);
        ib::sa::header::record_words.set(head, static_cast<std::uint16_t>(found.record_size / 8));
        _agent.send(peer, make_rmpp_message(head, found.bytes));
    } else if (found.count() == 1) {
        _agent.send(peer, response_with(mad, mad_status::success, found.bytes));
    } else {
        _agent.send(peer,
                    response_with(mad, found.count() == 0 ? ib::sa::status::no_records
                                                          : ib::sa::status::too_many_records));
    }
}

} // namespace uhca::subnet::sm
