// Nodes and their ports, as the daemon knows them. Only the network and its agents change them.
#pragma once

#include "hca/wiring.h"
#include "hw/chip.h"
#include "ib/smp.h"
#include "subnet/datagram.h"

#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace uhca::hca {
struct host;
struct port; // NOLINT(bugprone-forward-declaration-namespace): the engine's copy of ours
} // namespace uhca::hca

namespace uhca::subnet {

inline constexpr unsigned max_node_ports = 254;
inline constexpr std::uint8_t cards_mtu = 4; // as a code: 2048 bytes

// Zeros and empty texts stand for defaults; GUIDs are then generated.
struct node_settings {
    ib::node_type type = ib::node_type::channel_adapter;
    std::string name;        // for --node and NODE:PORT; unique in the fabric
    std::string description; // cut to 64 bytes
    unsigned port_count = hw::port_count;
    std::uint64_t guid = 0; // also that of a switch's port 0
    std::uint64_t system_guid = 0;
    std::vector<std::uint64_t> port_guids; // of an HCA's ports from 1 on; may be short
    std::uint32_t vendor = 0;
    std::uint16_t device = 0;
    hw::chip chip = hw::chip::arbel; // what programs on it see, whatever NodeInfo says
    std::uint8_t mtu = 0;
    bool enhanced_port0 = true;
};

// Such as "10 Gb/sec (4X SDR)".
[[nodiscard]] std::string describe(ib::link_rate rate);

struct node;
struct agent_state;

// Takes each datagram that leaves by a cable to another fabric.
using remote_end = std::function<void(const management_datagram&)>;

struct port {
    port(node& of, std::uint8_t port_number, hca::port_id index, hca::wired_port& in_memory);
    port(port&& other) noexcept;
    ~port();

    node& owner;
    std::uint8_t number;
    hca::port_id id; // dense, from 1 on
    hca::wired_port& wired;

    port* peer = nullptr;
    std::unique_ptr<remote_end> remote;
    bool is_far_end_ready = false; // of a cable to another fabric
    bool is_unplugged = false;     // the same at both ends
    ib::link_rate cable_rate;      // the best that this end's cable allows

    ib::smp_data info{}; // PortInfo
    std::uint64_t guid = 0;
    std::array<std::uint16_t, hw::pkey_table_length> pkeys{};
    std::unique_ptr<agent_state> made_agent_state;

    // What few ports ever need.
    [[nodiscard]] agent_state& agent();

    [[nodiscard]] ib::port_state state() const { return ib::port_info::state.of(info); }
    [[nodiscard]] bool is_active() const { return state() == ib::port_state::active; }
    [[nodiscard]] bool has_link() const { return state() >= ib::port_state::init; }
    // Whether nothing at this end keeps the link down.
    [[nodiscard]] bool is_willing() const {
        return !is_unplugged && ib::port_info::physical.of(info) != ib::physical_state::disabled;
    }
    [[nodiscard]] ib::lid lid() const { return ib::port_info::base_lid.of(info); }
    [[nodiscard]] std::uint8_t lmc() const { return ib::port_info::lmc.of(info); }
    [[nodiscard]] ib::lid sm_lid() const { return ib::port_info::sm_lid.of(info); }
    [[nodiscard]] std::uint8_t sm_service_level() const {
        return ib::port_info::sm_service_level.of(info);
    }
    [[nodiscard]] std::uint32_t capabilities() const {
        return ib::port_info::capabilities.of(info);
    }
    [[nodiscard]] ib::link_rate rate() const;

    // 0 where the manager has assigned none.
    [[nodiscard]] std::uint64_t guid_at(std::size_t index) const;
    [[nodiscard]] ib::gid gid(std::size_t index = 0) const {
        return ib::make_gid(ib::port_info::gid_prefix.of(info), guid_at(index));
    }

    // A port that has a LID and takes MADs: an HCA's, or a switch's port 0.
    [[nodiscard]] bool is_end_port() const;
    // NODE:PORT
    [[nodiscard]] std::string name() const;
};

struct node : node_settings {
    std::vector<port> ports; // a switch's start with port 0, an HCA's with port 1
    ib::smp_data switch_info{};
    hca::forwarding_tables* tables = nullptr; // a switch's
    hca::host* hardware = nullptr;            // an HCA's, once a program has used it

    [[nodiscard]] bool is_switch() const { return type == ib::node_type::switch_node; }
    // Null if there is none.
    [[nodiscard]] port* find_port(unsigned number) {
        const unsigned index = number - (is_switch() ? 0 : 1);
        return index < ports.size() ? &ports[index] : nullptr;
    }
    // Throws EINVAL, with a sentence for the user.
    [[nodiscard]] port& port_at(unsigned number);
};

inline bool port::is_end_port() const {
    return number == 0 || !owner.is_switch();
}

// The port that has the address: on a switch, port 0.
[[nodiscard]] inline port& end_port_of(port& any) {
    return any.owner.is_switch() ? any.owner.ports.front() : any;
}

} // namespace uhca::subnet
