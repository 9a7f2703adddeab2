#include "os/file.h"
#include "subnet/agents.h"

#include <fmt/core.h>

namespace uhca::subnet {

std::string describe(ib::link_rate rate) {
    return fmt::format("{:g} Gb/sec ({}X {})", rate.megabits() / 1000.0, ib::lanes_of(rate.width),
                       ib::name_of(rate.speed));
}

port::port(node& of, std::uint8_t port_number, hca::port_id index, hca::wired_port& in_memory)
    : owner(of), number(port_number), id(index), wired(in_memory) {}
port::port(port&& other) noexcept = default;
port::~port() = default;

agent_state& port::agent() {
    if (!made_agent_state) {
        made_agent_state = std::make_unique<agent_state>();
    }
    return *made_agent_state;
}

ib::link_rate port::rate() const {
    ib::link_rate shown = ib::port_info::rate_of(info);
    if (shown.speed == ib::link_speed::qdr && cable_rate.speed == ib::link_speed::fdr10) {
        shown.speed = ib::link_speed::fdr10;
    }
    return shown;
}

std::uint64_t port::guid_at(std::size_t index) const {
    if (index == 0) {
        return guid;
    }
    return made_agent_state && index < hw::gid_table_length ? made_agent_state->alias_guids[index]
                                                            : 0;
}

std::string port::name() const {
    return fmt::format("{}:{}", owner.name, number);
}

port& node::port_at(unsigned number) {
    port* found = find_port(number);
    if (found == nullptr) {
        os::fail(EINVAL, fmt::format("'{}' has no port {}; its ports are 1 to {}", name, number,
                                     port_count));
    }
    return *found;
}

} // namespace uhca::subnet
