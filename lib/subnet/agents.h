// The agents that every node has in its own firmware. Only the network calls them.
#pragma once

#include "subnet/network.h"

#include <map>
#include <utility>

namespace uhca::subnet {

using counter_values = std::array<std::uint64_t, ib::port_counter_count>;

struct pending_trap {
    ib::mad mad;
    unsigned tries;
    os::event_loop::wait next_try;
};

struct agent_state {
    std::array<std::uint64_t, hw::gid_table_length> alias_guids{}; // from index 1 on
    std::map<std::uint8_t, std::uint64_t> lanes_by_input_port;
    std::map<std::uint16_t, ib::smp_data> arbitration_blocks;
    os::event_loop::wait key_lease;

    std::map<ib::notice::trap, pending_trap> traps;
    std::uint32_t traps_raised = 0;

    // What the counters were at the last reset of each attribute.
    counter_values counters_at_reset{};
    std::array<std::uint64_t, ib::extended_port_counters::count> extended_at_reset{};
};

// A Get or Set on its way to becoming the answer: an agent changes `mad`'s payload in place.
struct agent_call {
    network& subnet;
    port& end;   // whose agent this is
    port& entry; // by which the request came in; on an HCA, `end`
    ib::mad& mad;

    [[nodiscard]] bool is_set() const { return mad.method() == ib::mad_method::set; }
    // The port that a field names, where 0 on an HCA is the one asked. Null if there is none.
    [[nodiscard]] port* named_port(unsigned number) const {
        return number == 0 ? &end : end.owner.find_port(number);
    }
};

// Each finder returns null unless its agent has the attribute.
using attribute_handler = ib::mad_status (*)(const agent_call& call);
[[nodiscard]] attribute_handler subnet_handler_for(const ib::mad& request);
[[nodiscard]] attribute_handler performance_handler_for(const ib::mad& request);

[[nodiscard]] ib::mad_status access_port_info(const agent_call& call);
void initialise_port_info(port& added);
// Sets what a port supports and enables from its cable.
void fit_to_cable(port& end, ib::link_rate rate);
// The best rate that both ends have enabled.
[[nodiscard]] std::optional<ib::link_rate> common_rate(const port& one, const port& other);
void show_rate(port& end, ib::link_rate rate);

// The engine's copy of an HCA's port. Null until a program has used the host.
[[nodiscard]] hca::port* hardware_of(const port& end);

// Adds to a counter of PortInfo's, which stops at its greatest value.
template <typename Field>
void add_violations(port& at, Field field, std::uint32_t count = 1) {
    field.set(at.info, static_cast<std::uint16_t>(std::min<std::uint64_t>(
                           field.of(at.info) + std::uint64_t{count}, 0xffff)));
}

// False if the SMP must be dropped for its M_Key.
[[nodiscard]] bool passes_key_check(network& subnet, port& end, const management_datagram& request);

// Sends it to the manager that the port knows of, and again until it is repressed.
void raise_trap(network& subnet, port& end, ib::notice::trap number, ib::smp_data details);
void repress_trap(port& end, const ib::mad& repress);

} // namespace uhca::subnet
