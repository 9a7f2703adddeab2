// The SA's multicast groups and their members.
#pragma once

#include "ib/sa.h"
#include "subnet/manager/discovery.h"
#include "subnet/manager/routing.h"

#include <map>

namespace uhca::subnet::sm {

class multicast_groups {
public:
    using request = ib::sa::query<ib::sa::member_record>;

    struct group {
        ib::sa::member_record record{};                // with no port and no join state
        std::map<std::uint64_t, std::uint8_t> members; // the join state, by port GUID

        [[nodiscard]] ib::sa::member_record record_of(std::uint64_t guid,
                                                      std::uint8_t join_state) const;
    };
    struct verdict {
        ib::mad_status status;
        ib::sa::member_record record{};
    };

    // Starts with the broadcast group, which stays even without members.
    multicast_groups(const chart& known, reporter report);

    [[nodiscard]] verdict join(const request& wanted);
    [[nodiscard]] verdict leave(const request& wanted);

    // By index, which counts from the first multicast LID.
    [[nodiscard]] const std::map<std::size_t, group>& all() const { return _groups; }
    [[nodiscard]] const group* find(const ib::gid& mgid) const;

    // After the chart has changed: drops the members that have gone, and has all groups routed.
    void follow_chart();
    // Routes the groups that have changed. False if there were none.
    bool route(router& routes);

private:
    [[nodiscard]] std::optional<std::size_t> index_of(const ib::gid& mgid) const;
    [[nodiscard]] const station* applicant(const request& wanted) const;
    [[nodiscard]] verdict create(const request& wanted, const station& member);
    [[nodiscard]] verdict admit(std::size_t index, const request& wanted, const station& member);
    [[nodiscard]] verdict refuse(const request& wanted, const station& member,
                                 std::string_view reason) const;
    void dissolve_if_abandoned(std::size_t index);

    const chart& _chart;
    reporter _report;
    std::map<std::size_t, group> _groups;
    std::set<std::size_t> _changed;
};

} // namespace uhca::subnet::sm
