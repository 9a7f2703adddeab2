#include "subnet/multicast_text.h"

#include <arpa/inet.h>
#include <fmt/core.h>

namespace uhca::subnet {

std::string text_of(const ib::gid& gid) {
    std::array<char, INET6_ADDRSTRLEN> text{};
    return inet_ntop(AF_INET6, gid.data(), text.data(), text.size());
}

std::optional<std::string> why_port_cannot_join(const ib::smp_data& port_info,
                                                const ib::sa::member_record& group) {
    const std::uint32_t port_rate = ib::port_info::rate_of(port_info).megabits();
    const std::uint32_t group_rate = megabits_of(ib::sa::member_record::rate.of(group));
    if (port_rate < group_rate) {
        return fmt::format(" for its rate: the group needs {:g} Gb/s and the port has {:g}",
                           group_rate / 1e3, port_rate / 1e3);
    }
    const std::uint32_t port_mtu = ib::port_info::neighbour_mtu.of(port_info);
    const std::uint32_t group_mtu = ib::sa::member_record::mtu.of(group);
    if (port_mtu < group_mtu) {
        constexpr std::uint32_t largest_mtu = 5;
        return fmt::format(" for its MTU: the group needs {} bytes and the port has {}",
                           ib::mtu_bytes(std::min(group_mtu, largest_mtu)),
                           ib::mtu_bytes(port_mtu));
    }
    return std::nullopt;
}

} // namespace uhca::subnet
