// The PMA. A port's own counters only grow; each attribute shows them from its last reset on.

#include "subnet/agents.h"

namespace uhca::subnet {
namespace {

using ib::mad_status;
using ib::port_counter;
namespace basic = ib::port_counters;
namespace extended = ib::extended_port_counters;

mad_status access_class_port_info(const agent_call& call) {
    namespace info = ib::class_port_info;
    namespace capability = ib::performance_capability;
    constexpr std::uint8_t response_time = 18;
    const ib::mad_bytes answer = call.mad.payload();
    std::ranges::fill(answer, 0);
    info::base_version.set(answer, ib::mad_base_version);
    info::class_version.set(answer, ib::performance_class_version);
    info::capabilities.set(answer, capability::all_ports | capability::extended_counters |
                                       capability::transmit_wait);
    info::response_time.set(answer, response_time);
    return call.is_set() ? mad_status::unsupported_attribute : mad_status::success;
}

std::uint64_t total_of(const port& at, port_counter which) {
    return at.wired.counters[static_cast<std::size_t>(which)].get();
}

struct basic_counters {
    static constexpr std::size_t count = basic::places.size();

    static basic::place place_of(std::size_t index) { return basic::places[index]; }
    static std::uint64_t total(const port& at, std::size_t index) {
        return total_of(at, static_cast<port_counter>(index));
    }
    static std::span<std::uint64_t> at_reset(agent_state& state) { return state.counters_at_reset; }
    static std::uint32_t selected(ib::const_mad_bytes request) {
        return basic::selected.of(request) |
               (std::uint32_t{basic::further_selected.of(request)} << 16);
    }
};

struct extended_counters {
    static constexpr std::size_t count = extended::count;

    static basic::place place_of(std::size_t index) { return extended::place_of(index); }
    static std::uint64_t total(const port& at, std::size_t index) {
        // In this order, so that the difference is never negative while a member counts.
        const std::uint64_t multicast_out = total_of(at, port_counter::multicast_transmit_packets);
        const std::uint64_t multicast_in = total_of(at, port_counter::multicast_receive_packets);
        const std::uint64_t out = total_of(at, port_counter::transmit_packets);
        const std::uint64_t in = total_of(at, port_counter::receive_packets);
        const std::array<std::uint64_t, count> totals{total_of(at, port_counter::transmit_data),
                                                      total_of(at, port_counter::receive_data),
                                                      out,
                                                      in,
                                                      out - multicast_out,
                                                      in - multicast_in,
                                                      multicast_out,
                                                      multicast_in};
        return totals[index];
    }
    static std::span<std::uint64_t> at_reset(agent_state& state) { return state.extended_at_reset; }
    static std::uint32_t selected(ib::const_mad_bytes request) {
        return basic::selected.of(request);
    }
};

// Empty if the request names no port of this node.
std::span<port> selected_ports(const agent_call& call) {
    const unsigned number = basic::port.of(call.mad.payload());
    if (number == basic::all_ports) {
        return call.end.owner.ports;
    }
    port* one = call.named_port(number);
    return {one, one != nullptr ? 1U : 0U};
}

template <typename Counters>
mad_status access_counters(const agent_call& call) {
    const std::span<port> ports = selected_ports(call);
    if (ports.empty()) {
        return mad_status::invalid_value;
    }
    call.subnet.before_counting();
    const ib::mad_bytes payload = call.mad.payload();
    const std::uint32_t resets = call.is_set() ? Counters::selected(payload) : 0;
    for (std::size_t index = 0; index < Counters::count; ++index) {
        std::uint64_t sum = 0;
        for (port& each : ports) {
            const std::uint64_t total = Counters::total(each, index);
            if (((resets >> index) & 1) != 0) {
                Counters::at_reset(each.agent())[index] = total;
            }
            sum += total - (each.made_agent_state ? Counters::at_reset(each.agent())[index] : 0);
        }
        Counters::place_of(index).set_saturated(payload, sum);
    }
    return mad_status::success;
}

} // namespace

attribute_handler performance_handler_for(const ib::mad& request) {
    const ib::mad_attribute attribute = request.attribute();
    if (attribute == ib::mad_attribute::class_port_info) {
        return access_class_port_info;
    }
    if (attribute == basic::id) {
        return access_counters<basic_counters>;
    }
    return attribute == extended::id ? access_counters<extended_counters> : nullptr;
}

} // namespace uhca::subnet
