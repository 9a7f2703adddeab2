// The SA's answers to Get and GetTable.
#pragma once

#include "subnet/manager/groups.h"

namespace uhca::subnet::sm {

// The records that match a request, one after another.
struct record_table {
    // Of all paths between 10,000 ports nobody wants, and no memory holds, a list.
    static constexpr std::size_t max_records = 1U << 17;

    std::size_t record_size = 0;
    std::vector<std::uint8_t> bytes{};
    ib::mad_status status = ib::mad_status::success;

    [[nodiscard]] std::size_t count() const { return bytes.size() / record_size; }
    void add(ib::const_mad_bytes record);
};

[[nodiscard]] record_table find_nodes(const chart& known, const ib::mad& request);
[[nodiscard]] record_table find_ports(const chart& known, const ib::mad& request);
[[nodiscard]] record_table find_members(const multicast_groups& groups, const ib::mad& request);
[[nodiscard]] record_table find_paths(const chart& known, const multicast_groups& groups,
                                      const ib::mad& request);

} // namespace uhca::subnet::sm
