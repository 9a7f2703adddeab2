// Works out what the switches' tables should hold. Sends nothing.
#pragma once

#include "subnet/manager/chart.h"

namespace uhca::subnet::sm {

struct multicast_member {
    const station* at;
    bool receives;
};

class router {
public:
    // Routes each LID by a shortest path. A switch deals the LIDs out evenly among its ports that
    // are equally near. While the links between switches stay the same, only the LIDs that have
    // come, gone or moved are looked at.
    void route_unicast(chart& known);

    // Joins a group's members by the branches of one spanning tree, which route_unicast() chose.
    // `group` counts from the first multicast LID.
    void route_multicast(std::size_t group, std::span<const multicast_member> members);

    // To go with chart::clear().
    void clear() { *this = {}; }

private:
    static constexpr std::uint32_t nowhere = ~0U;

    // A port, and a switch by its index.
    struct hop {
        std::uint32_t switch_index = nowhere;
        std::uint8_t port = 0;

        bool operator==(const hop&) const = default;
    };
    struct spread {
        std::vector<std::uint32_t> order; // the switches that were reached, nearest first
        std::vector<std::uint32_t> distance;
    };

    // The switch that delivers to it, and by which port.
    [[nodiscard]] static hop last_hop_to(const station& end);
    // True if it differs from the last time.
    bool read_graph(chart& known);
    [[nodiscard]] spread spread_from(std::uint32_t start) const;
    void route_towards(std::uint32_t destination, std::span<const std::uint16_t> lids);
    void choose_tree();

    std::vector<station*> _switches;
    std::vector<std::uint64_t> _guids;
    std::vector<std::vector<hop>> _links; // of each switch: its own port, and the neighbour there
    std::vector<hop> _last_hops;          // by LID
    std::vector<std::uint32_t> _leaves_first;
    std::vector<hop> _parents;
};

} // namespace uhca::subnet::sm
