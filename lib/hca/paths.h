// What a QP's primary or alternate path comes to, with its port's present tables.
#pragma once

#include "hca/state.h"
#include "hw/address_vector.h"

namespace uhca::hca {

struct path_view {
    port& from;
    std::uint8_t port_number; // 0 if the path is not loaded
    std::uint16_t pkey;
    // Of a connected QP.
    ib::lid slid;
    ib::lid dlid;
    bool has_grh;
};

[[nodiscard]] inline path_view view_of(host& on, const hw::qp_path& path) {
    const std::uint32_t port_pkey = path.port_pkey.load();
    const std::uint32_t destination = path.destination.load();
    const auto number = static_cast<std::uint8_t>(hw::qp_path::port.of(port_pkey));
    port& from = on.port_at(number);
    return {from,
            number,
            from.pkeys[hw::qp_path::pkey_index.of(port_pkey) % from.pkeys.size()].get(),
            from.lid_with(hw::address_vector::source_path_bits.of(destination)),
            static_cast<ib::lid>(hw::address_vector::dlid.of(destination)),
            hw::address_vector::has_grh.of(destination)};
}

[[nodiscard]] inline bool is_armed(const hw::qp_context& context) {
    return hw::qp_context::migration.of(context.flags.load()) == hw::migration_state::armed &&
           hw::qp_path::port.of(context.alternate.port_pkey.load()) != 0;
}

} // namespace uhca::hca
