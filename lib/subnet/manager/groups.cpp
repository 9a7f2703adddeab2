#include "subnet/manager/groups.h"

#include "subnet/manager/limits.h"
#include "subnet/manager/setup.h"
#include "subnet/multicast_text.h"

#include <fmt/core.h>

namespace uhca::subnet::sm {
namespace {

namespace status = ib::sa::status;
using record = ib::sa::member_record;

constexpr std::size_t max_groups = 1024; // the length of a switch's table
constexpr std::size_t broadcast_index = 0;
constexpr std::uint8_t link_local_scope = 2;
constexpr limits usual_limits{.mtu = 4, .megabits = 10'000, .lifetime = packet_lifetime};

template <typename... Components>
constexpr std::uint64_t bits_of(const Components&... /*fields*/) {
    return (Components::bit | ...);
}

constexpr std::uint64_t joining_components = bits_of(record::port_gid, record::join_state);
constexpr std::uint64_t creating_components = bits_of(
    record::qkey, record::pkey, record::traffic_class, record::service_level, record::flow_label);

ib::lid lid_of(std::size_t index) {
    return static_cast<ib::lid>(ib::first_multicast_lid + index);
}

bool has_all(const multicast_groups::request& wanted, std::uint64_t components) {
    return (wanted.components & components) == components;
}

ib::gid mgid_in(const multicast_groups::request& wanted) {
    return wanted.has(record::mgid) ? record::mgid.of(wanted.record) : ib::gid{};
}

// The SA's signature and the subnet prefix, as the specification asks of the MGIDs that it makes.
ib::gid made_up_mgid(std::uint8_t scope, std::size_t index) {
    return ib::make_gid(0xff10'a01b'0000'0000 | std::uint64_t{scope} << 48 |
                            ib::default_subnet_prefix >> 32,
                        static_cast<std::uint64_t>(lid_of(index)));
}

bool agrees_with(const multicast_groups::request& wanted, const record& existing) {
    const auto agrees = [&](const auto& field) {
        return !wanted.has(field) || field.of(wanted.record) == field.of(existing);
    };
    return agrees(record::qkey) && agrees(record::traffic_class) && agrees(record::service_level) &&
           agrees(record::flow_label);
}

} // namespace

record multicast_groups::group::record_of(std::uint64_t guid, std::uint8_t join_state) const {
    ib::sa::member_record member = record;
    ib::sa::member_record::port_gid.set(member, ib::make_gid(ib::default_subnet_prefix, guid));
    ib::sa::member_record::join_state.set(member, join_state);
    return member;
}

multicast_groups::multicast_groups(const chart& known, reporter report)
    : _chart(known), _report(std::move(report)) {
    record& broadcast = _groups[broadcast_index].record;
    record::mgid.set(broadcast, ib::sa::broadcast_gid(ib::default_pkey));
    record::mlid.set(broadcast, lid_of(broadcast_index));
    record::qkey.set(broadcast, ib::sa::broadcast_qkey);
    record::pkey.set(broadcast, ib::default_pkey);
    record::scope.set(broadcast, link_local_scope);
    usual_limits.write_to(broadcast);
}

std::optional<std::size_t> multicast_groups::index_of(const ib::gid& mgid) const {
    for (const auto& [index, each] : _groups) {
        if (record::mgid.of(each.record) == mgid) {
            return index;
        }
    }
    return std::nullopt;
}

const multicast_groups::group* multicast_groups::find(const ib::gid& mgid) const {
    const std::optional<std::size_t> index = index_of(mgid);
    return index ? &_groups.at(*index) : nullptr;
}

// Null unless the request names a known port and a join state.
const station* multicast_groups::applicant(const request& wanted) const {
    return record::join_state.of(wanted.record) != 0
               ? _chart.find(record::port_gid.of(wanted.record))
               : nullptr;
}

multicast_groups::verdict multicast_groups::refuse(const request& wanted, const station& member,
                                                   std::string_view reason) const {
    _report(fmt::format("multicast join of {} to {} refused{}", member.name(),
                        text_of(mgid_in(wanted)), reason));
    return {status::invalid_request};
}

multicast_groups::verdict multicast_groups::join(const request& wanted) {
    if (!has_all(wanted, joining_components)) {
        return {status::insufficient_components};
    }
    const station* member = applicant(wanted);
    if (member == nullptr) {
        return {status::invalid_request};
    }
    if (wanted.has(record::pkey) && !is_default_partition(record::pkey.of(wanted.record))) {
        return refuse(wanted, *member, ": the built-in manager has only the default partition");
    }
    const std::optional<std::size_t> index = index_of(mgid_in(wanted));
    return index ? admit(*index, wanted, *member) : create(wanted, *member);
}

multicast_groups::verdict multicast_groups::create(const request& wanted, const station& member) {
    if (!has_all(wanted, creating_components)) {
        return {status::insufficient_components};
    }
    const ib::gid mgid = mgid_in(wanted);
    const bool is_multicast_gid = mgid[0].value() >> 24 == 0xff;
    if ((record::join_state.of(wanted.record) & ib::sa::join::creating) == 0 ||
        (mgid != ib::gid{} && !is_multicast_gid)) {
        return {status::invalid_request};
    }
    limits most{.mtu = 5, .megabits = ~0U, .lifetime = longest_lifetime};
    most.cross(member.info());
    limits usual = usual_limits;
    usual.cross(member.info());
    const std::optional<limits> chosen = admitted(wanted, usual, most);
    if (!chosen) {
        return refuse(wanted, member,
                      " for its rate or MTU: the port cannot carry what it asks for");
    }
    std::size_t index = 0;
    while (_groups.contains(index)) {
        ++index;
    }
    if (index == max_groups) {
        return {status::no_resources};
    }

    std::uint8_t scope =
        wanted.has(record::scope) ? record::scope.of(wanted.record) : link_local_scope;
    if (is_multicast_gid) {
        scope = (mgid[0].value() >> 16) & 0xf;
    }
    record& made = _groups[index].record;
    record::mgid.set(made, is_multicast_gid ? mgid : made_up_mgid(scope, index));
    record::mlid.set(made, lid_of(index));
    record::qkey.set(made, record::qkey.of(wanted.record));
    record::pkey.set(made, ib::default_pkey);
    record::traffic_class.set(made, record::traffic_class.of(wanted.record));
    record::service_level.set(made, record::service_level.of(wanted.record));
    record::flow_label.set(made, record::flow_label.of(wanted.record));
    record::hop_limit.set(made,
                          wanted.has(record::hop_limit) ? record::hop_limit.of(wanted.record) : 0);
    record::scope.set(made, scope);
    chosen->write_to(made);

    const verdict outcome = admit(index, wanted, member);
    dissolve_if_abandoned(index);
    return outcome;
}

multicast_groups::verdict multicast_groups::admit(std::size_t index, const request& wanted,
                                                  const station& member) {
    group& joined = _groups.at(index);
    if (const auto shortfall = why_port_cannot_join(member.info(), joined.record)) {
        return refuse(wanted, member, *shortfall);
    }
    if (const limits has = limits::of(joined.record); admitted(wanted, has, has) != has) {
        return refuse(wanted, member,
                      " for its rate or MTU: it asks for others than the group has");
    }
    if (!agrees_with(wanted, joined.record)) {
        return refuse(wanted, member,
                      ": the group has another Q_Key, service level, traffic class or flow label");
    }
    std::uint8_t& join_state = joined.members[member.guid];
    join_state |= record::join_state.of(wanted.record);
    _changed.insert(index);
    return {ib::mad_status::success, joined.record_of(member.guid, join_state)};
}

multicast_groups::verdict multicast_groups::leave(const request& wanted) {
    if (!has_all(wanted, joining_components | bits_of(record::mgid))) {
        return {status::insufficient_components};
    }
    const station* member = applicant(wanted);
    const std::optional<std::size_t> index = index_of(mgid_in(wanted));
    if (member == nullptr || !index) {
        return {status::invalid_request};
    }
    group& left = _groups.at(*index);
    const auto entry = left.members.find(member->guid);
    const std::uint8_t given_up =
        entry != left.members.end() ? entry->second & record::join_state.of(wanted.record) : 0;
    if (given_up == 0) {
        return {status::invalid_request};
    }
    entry->second ^= given_up;
    if (entry->second == 0) {
        left.members.erase(entry);
    }
    const verdict outcome{ib::mad_status::success, left.record_of(member->guid, given_up)};
    _changed.insert(*index);
    dissolve_if_abandoned(*index);
    return outcome;
}

void multicast_groups::dissolve_if_abandoned(std::size_t index) {
    const auto keeps_it = [](const auto& member) {
        return (member.second & ib::sa::join::creating) != 0;
    };
    if (index != broadcast_index && std::ranges::none_of(_groups.at(index).members, keeps_it)) {
        _groups.erase(index);
    }
}

void multicast_groups::follow_chart() {
    for (auto next = _groups.begin(); next != _groups.end();) {
        auto& [index, each] = *next++;
        std::erase_if(each.members,
                      [this](const auto& member) { return _chart.find(member.first) == nullptr; });
        _changed.insert(index);
        dissolve_if_abandoned(index);
    }
}

bool multicast_groups::route(router& routes) {
    for (const std::size_t index : _changed) {
        std::vector<multicast_member> members;
        if (const auto found = _groups.find(index); found != _groups.end()) {
            for (const auto& [guid, join_state] : found->second.members) {
                members.push_back({_chart.find(guid), (join_state & ib::sa::join::receiving) != 0});
            }
        }
        routes.route_multicast(index, members);
    }
    return !std::exchange(_changed, {}).empty();
}

} // namespace uhca::subnet::sm
