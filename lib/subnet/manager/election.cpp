#include "subnet/manager/election.h"

namespace uhca::subnet::sm {

election elect(std::uint64_t own_guid, bool is_master, std::vector<rival> rivals) {
    using enum election::outcome;
    std::erase_if(rivals, [](const rival& each) {
        return each.state == manager_state::not_active || each.state > manager_state::master ||
               (each.is_built_in() && each.state != manager_state::master);
    });
    if (rivals.empty()) {
        return {manage};
    }
    const rival best = std::ranges::max(rivals, {}, [](const rival& each) {
        return std::tuple{each.state, !each.is_built_in(), each.priority, ~each.at->guid};
    });
    if (best.state == manager_state::discovering) {
        // It will find this one master, and stand by; or find none, and take the subnet.
        return {is_master ? manage : wait, best};
    }
    if (best.state == manager_state::standby) {
        return {hand_over, best};
    }
    if (!is_master) {
        return {stand_by, best};
    }
    return {best.is_built_in() && own_guid < best.at->guid ? wait : hand_over, best};
}

} // namespace uhca::subnet::sm
