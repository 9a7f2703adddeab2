#include "subnet/manager.h"

namespace uhca::subnet {

void bring_up(hca::fabric_state& fabric, hca::host& added) {
    constexpr std::uint32_t manager_lid = 1;
    static_assert(manager_lid + (hca::max_hosts * hw::port_count) < ib::first_multicast_lid);

    for (std::uint16_t number = 1; number <= hw::port_count; ++number) {
        const std::uint32_t lid =
            manager_lid + (static_cast<std::uint32_t>(added.id) * hw::port_count) + number;
        hca::port& port = added.port_at(number);
        port.lid.set(static_cast<ib::lid>(lid));
        port.sm_lid.set(ib::lid{manager_lid});
        port.pkeys[0].set(ib::default_pkey);
        port.active.set(true);
        fabric.lid_owners[lid].publish({added.id, number});
    }
}

} // namespace uhca::subnet
