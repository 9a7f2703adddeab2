#include "subnet/manager/records.h"

#include "subnet/manager/limits.h"

#include <numeric>

namespace uhca::subnet::sm {
namespace {

using ib::sa::member_record;
using ib::sa::node_record;
using ib::sa::port_record;

// The width in bits of each component, from bit 0 of the mask on. They follow one another.
constexpr std::array node_widths{16, 16, 8, 8, 8, 8, 64, 64, 64, 16, 16, 32, 8, 24, 512};
constexpr std::array port_widths{16, 8, 8, 64, 64, 16, 16, 32, 16, 16, 8,  8,  8, 8, 4,
                                 4,  4, 4, 2,  3,  3,  4,  4,  4,  4,  4,  4,  8, 8, 8,
                                 4,  4, 3, 5,  4,  1,  1,  1,  1,  16, 16, 16, 8, 1, 2,
                                 5,  3, 5, 4,  4,  16, 8,  24, 16, 4,  4,  3,  5};
constexpr std::array member_widths{128, 128, 32, 16, 2, 6, 8, 16, 2, 6, 2, 6, 4, 20, 8, 4, 4, 1};
static_assert(std::accumulate(node_widths.begin(), node_widths.end(), 0) == 108 * 8);
static_assert(std::accumulate(port_widths.begin(), port_widths.end(), 0) == 68 * 8);

// Collects the records that equal a request in all the components that it has.
template <typename Record>
class matching_records {
public:
    matching_records(const ib::sa::query<Record>& wanted, std::span<const int> widths)
        : _wanted(wanted.record) {
        std::size_t bit = 0;
        for (std::size_t component = 0; component < widths.size(); ++component) {
            for (const std::size_t end = bit + widths[component]; bit < end; ++bit) {
                if (((wanted.components >> component) & 1) != 0) {
                    _counted[bit / 8] |= static_cast<std::uint8_t>(0x80U >> (bit % 8));
                }
            }
        }
    }

    // Which bits of a record are compared.
    [[nodiscard]] Record& counted() { return _counted; }

    void offer(const Record& candidate) {
        for (std::size_t at = 0; at < sizeof(Record); ++at) {
            if (((candidate[at] ^ _wanted[at]) & _counted[at]) != 0) {
                return;
            }
        }
        _found.add(candidate);
    }

    [[nodiscard]] record_table take() { return std::move(_found); }

private:
    Record _wanted;
    Record _counted{};
    record_table _found{sizeof(Record)};
};

} // namespace

void record_table::add(ib::const_mad_bytes record) {
    if (count() == max_records) {
        status = ib::sa::status::no_resources;
    } else {
        bytes.insert(bytes.end(), record.begin(), record.end());
    }
}

record_table find_nodes(const chart& known, const ib::mad& request) {
    matching_records found{ib::sa::query<node_record>::in(request), node_widths};
    for (const station& each : known.stations()) {
        node_record record{};
        node_record::lid.set(record, each.lid);
        node_record::node_info.set(record, each.node_info);
        node_record::description.set(record, each.description);
        found.offer(record);
    }
    return found.take();
}

record_table find_ports(const chart& known, const ib::mad& request) {
    constexpr std::uint32_t wants_capability_subset = 1U << 31;
    const auto wanted = ib::sa::query<port_record>::in(request);
    matching_records found{wanted, port_widths};
    if ((request.modifier() & wants_capability_subset) != 0) {
        const ib::mad_bytes counted = port_record::port_info.in(found.counted());
        ib::port_info::capabilities.set(
            counted, ib::port_info::capabilities.of(counted) &
                         ib::port_info::capabilities.of(port_record::port_info.of(wanted.record)));
    }
    for (const station& each : known.stations()) {
        for (std::size_t index = 0; index < each.ports.size(); ++index) {
            port_record record{};
            port_record::lid.set(record, each.lid);
            port_record::port.set(record, each.number_of(index));
            port_record::port_info.set(record, each.ports[index].info);
            ib::port_info::management_key.set(port_record::port_info.in(record), 0);
            found.offer(record);
        }
    }
    return found.take();
}

record_table find_members(const multicast_groups& groups, const ib::mad& request) {
    const auto wanted = multicast_groups::request::in(request);
    matching_records found{wanted, member_widths};
    const auto leave_out = [&found](const auto&... fields) {
        (fields.set(found.counted(), {}), ...);
    };
    leave_out(member_record::mtu_selector, member_record::mtu, member_record::rate_selector,
              member_record::rate, member_record::lifetime_selector, member_record::lifetime);

    // As with OpenSM, a request with an SM_Key gets the members and any other the groups.
    const bool lists_members =
        ib::sa::header::sm_key.of(request) != 0 || wanted.has(member_record::port_gid);
    for (const auto& [index, group] : groups.all()) {
        if (const limits has = limits::of(group.record); admitted(wanted, has, has) != has) {
            continue;
        }
        if (!lists_members) {
            found.offer(group.record);
            continue;
        }
        for (const auto& [guid, join_state] : group.members) {
            found.offer(group.record_of(guid, join_state));
        }
    }
    return found.take();
}

} // namespace uhca::subnet::sm
