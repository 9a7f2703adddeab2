// The subnet's links, forwarding tables and counters, in shared memory, and the one way to follow
// them. The daemon writes all but the counters, and then has the fabric forget its routes.
#pragma once

#include "ib/performance.h"
#include "ib/smp.h"
#include "os/cell.h"

namespace uhca::hca {

enum class host_id : std::uint16_t {};
enum class port_id : std::uint32_t { none = 0 };

inline constexpr std::size_t max_ports = 1U << 18;
inline constexpr std::size_t max_switches = 4096;
inline constexpr std::size_t multicast_table_length = 1024;
inline constexpr std::size_t switch_pkey_table_length = 32;

// Packets, and their length in words of 4 bytes with all headers.
struct traffic {
    std::uint64_t packets;
    std::uint64_t words;
};

// A node's ports have consecutive ids.
struct alignas(64) wired_port {
    os::cell<port_id> peer; // none on a cable to another fabric
    os::cell<ib::port_state> state;
    std::uint8_t number;
    bool is_on_switch;
    os::cell<bool> is_remote;
    std::uint16_t switch_index;
    os::cell<std::uint16_t> marks;

    // End ports.
    os::cell<ib::lid> lid;
    os::cell<std::uint8_t> lmc;
    os::cell<bool> has_host;
    os::cell<host_id> host;

    // A switch's outer ports.
    os::cell<bool> enforces_inbound;
    os::cell<bool> enforces_outbound;
    std::array<os::cell<std::uint16_t>, switch_pkey_table_length> pkeys;

    // Since the fabric began; the PMA remembers what they were at each reset.
    alignas(64) std::array<os::cell<std::uint64_t>, ib::port_counter_count> counters;

    [[nodiscard]] bool owns(ib::lid address) const {
        const unsigned bits = lmc.get();
        return lid.get() != ib::lid{} &&
               static_cast<unsigned>(address) >> bits == static_cast<unsigned>(lid.get()) >> bits;
    }
    // A limited member may send only as one, and receive only from full ones.
    [[nodiscard]] bool lets_in(std::uint16_t pkey) const {
        return std::ranges::any_of(pkeys, [pkey](const auto& entry) {
            return ib::pkeys_match(pkey | 0x8000, entry.get()) && pkey <= entry.get();
        });
    }
    [[nodiscard]] bool lets_out(std::uint16_t pkey) const {
        return std::ranges::any_of(
            pkeys, [pkey](const auto& entry) { return ib::pkeys_match(pkey, entry.get()); });
    }
    void count(ib::port_counter which, std::uint64_t amount) {
        counters[static_cast<std::size_t>(which)].atomic().fetch_add(amount,
                                                                     std::memory_order_relaxed);
    }
};

struct forwarding_tables {
    std::uint8_t port_count;
    os::cell<ib::lid> linear_top;
    // Each port plus one, so that untouched memory holds no route.
    std::array<os::cell<std::uint8_t>, ib::first_multicast_lid> linear;
    std::array<std::array<os::cell<std::uint16_t>, 16>, multicast_table_length> multicast;

    [[nodiscard]] std::uint8_t port_for(std::size_t lid) const {
        return static_cast<std::uint8_t>(linear[lid].get() - 1);
    }
    void set_port(std::size_t lid, std::uint8_t port) {
        linear[lid].set(static_cast<std::uint8_t>(port + 1));
    }
};

struct wiring {
    os::cell<bool> open_multicast;
    std::array<wired_port, max_ports> ports;
    std::array<forwarding_tables, max_switches> switches;

    // How many want the packet path for all traffic, and for a QP's. Now and then two QPs share a
    // count, which costs the second only speed.
    os::cell<std::uint16_t> packet_demands;
    os::cell<std::uint32_t> packet_hooks; // all of those, and marks and cables to other fabrics
    std::array<os::cell<std::uint16_t>, 65521> qp_packet_demands;

    void count_packet_hook(int change) { packet_hooks.set(packet_hooks.get() + change); }
    void demand_packets(os::cell<std::uint16_t>& demands, int change) {
        demands.set(static_cast<std::uint16_t>(demands.get() + change));
        count_packet_hook(change);
    }
    [[nodiscard]] os::cell<std::uint16_t>& packet_demands_for(host_id host, std::uint32_t qpn) {
        const std::uint64_t both = (std::uint64_t{static_cast<std::uint16_t>(host)} << 24) | qpn;
        return qp_packet_demands[both % qp_packet_demands.size()];
    }
    [[nodiscard]] wired_port& at(port_id id) {
        return ports[static_cast<std::size_t>(id) % max_ports];
    }
    [[nodiscard]] port_id id_of(const wired_port& port) const {
        return static_cast<port_id>(&port - ports.data());
    }
    [[nodiscard]] forwarding_tables& tables_of(const wired_port& port) {
        return switches[port.switch_index % max_switches];
    }
    // Another port of the same node.
    [[nodiscard]] wired_port& sibling(const wired_port& port, unsigned number) {
        return at(static_cast<port_id>(static_cast<unsigned>(id_of(port)) - port.number + number));
    }
};

} // namespace uhca::hca
