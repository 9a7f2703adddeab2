// The manager's picture of its subnet. All of it has been read by SMPs.
#pragma once

#include "ib/smp.h"

#include <bitset>
#include <list>
#include <set>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

namespace uhca::subnet::sm {

// The port by which an SMP leaves each node, the manager's own first.
using directed_path = std::vector<std::uint8_t>;
using port_mask = std::bitset<256>;

struct station;

struct charted_port {
    ib::smp_data info{};
    station* peer = nullptr;
    std::uint8_t peer_index = 0;
    std::uint64_t probed_in = 0; // the last sweep that looked through this link

    [[nodiscard]] ib::port_state state() const { return ib::port_info::state.of(info); }
    [[nodiscard]] bool has_link() const { return state() >= ib::port_state::init; }
    [[nodiscard]] charted_port& far_end() const;
    // Both ends are known, and up.
    [[nodiscard]] bool is_usable() const {
        return peer != nullptr && has_link() && far_end().has_link();
    }
};

// What a switch's tables should hold, and the blocks of which it has not confirmed that.
struct switch_tables {
    std::vector<std::uint8_t> unicast; // by LID, in whole blocks
    std::vector<bool> unwritten_unicast;
    std::vector<port_mask> multicast;            // by group, in whole blocks
    std::set<std::uint32_t> unwritten_multicast; // as attribute modifiers
};

// What has a LID: a switch, or one port of an HCA.
struct station {
    std::uint64_t guid = 0; // the port's
    bool is_switch = false;
    ib::smp_data node_info{};
    ib::smp_data description{};
    ib::smp_data switch_info{};
    std::vector<charted_port> ports; // the first has the LID; a switch's are indexed by number

    directed_path path;
    std::uint64_t reached_in = 0; // a sweep
    bool is_stale = true;         // its ports must be read again
    bool is_adopted = false;      // this manager has set it up

    ib::lid lid{};
    std::uint32_t switch_index = 0;
    switch_tables tables;

    [[nodiscard]] const ib::smp_data& info() const { return ports.front().info; }
    // The ports from this index on can have a cable.
    [[nodiscard]] std::size_t first_outer_port() const { return is_switch ? 1 : 0; }
    [[nodiscard]] std::uint8_t number_of(std::size_t index) const {
        return is_switch ? static_cast<std::uint8_t>(index)
                         : ib::node_info::local_port.of(node_info);
    }
    [[nodiscard]] ib::gid gid() const { return ib::make_gid(ib::default_subnet_prefix, guid); }
    // Its description and GUID, for the log.
    [[nodiscard]] std::string name() const;
};

inline charted_port& charted_port::far_end() const {
    return peer->ports[peer_index];
}

class chart {
public:
    // The manager's own comes first, and the others in the order of their discovery.
    [[nodiscard]] std::list<station>& stations() { return _stations; }
    [[nodiscard]] const std::list<station>& stations() const { return _stations; }

    [[nodiscard]] station* find(std::uint64_t guid) const;
    [[nodiscard]] station* find(ib::lid lid) const;
    [[nodiscard]] station* find(const ib::gid& gid) const;
    station& add(const ib::smp_data& node_info);
    // True if there were any.
    bool remove_unreached(std::uint64_t sweep);
    // Forgets all but which LID each port had.
    void clear();

    // Gives each new station the LID that it holds, or else the one that it had, or else one that
    // none ever had. False if some found none.
    bool assign_lids();
    // One past the highest that was assigned.
    [[nodiscard]] std::size_t lid_limit() const { return _by_lid.size(); }

private:
    void assign_if_free(station& owner, ib::lid lid);

    std::list<station> _stations;
    std::unordered_map<std::uint64_t, station*> _by_guid;
    std::vector<station*> _by_lid;
    // Each is the other's inverse, and outlasts a port's absence.
    std::unordered_map<std::uint64_t, ib::lid> _last_lid;
    std::unordered_map<ib::lid, std::uint64_t> _last_owner;
};

void link(station& one, std::uint8_t one_index, station& other, std::uint8_t other_index);
void unlink(charted_port& end);

} // namespace uhca::subnet::sm
