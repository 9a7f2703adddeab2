#include "cm/adapter.h"

namespace uhca::cm {

std::optional<std::uint16_t> port_facts::index_of(std::uint16_t pkey) const {
    const auto full = static_cast<std::uint16_t>(pkey | full_membership);
    if (full == full_membership) {
        return std::nullopt;
    }
    for (const std::uint16_t wanted : {full, static_cast<std::uint16_t>(full ^ full_membership)}) {
        if (const auto found = std::ranges::find(pkeys, wanted); found != pkeys.end()) {
            return static_cast<std::uint16_t>(found - pkeys.begin());
        }
    }
    return std::nullopt;
}

hop leg::to_peer() const {
    hop made{port,
             {.lid = way.remote_lid,
              .pkey_index = pkey_index,
              .service_level = way.service_level,
              .path_bits = path_bits}};
    if (!way.is_subnet_local) {
        made.peer.global = {way.remote_gid, gid_index, way.hop_limit, way.traffic_class,
                            way.flow_label};
    }
    return made;
}

std::optional<adapter::gid_place> adapter::find(const ib::gid& gid) const {
    if (gid[2] == hw::be32{0} && gid[3] == hw::be32{0}) { // as in an empty entry of the table
        return std::nullopt;
    }
    for (std::uint8_t number = 1; number <= port_count(); ++number) {
        const std::vector<ib::gid> gids = port(number).gids;
        if (const auto found = std::ranges::find(gids, gid); found != gids.end()) {
            return gid_place{number, static_cast<std::uint8_t>(found - gids.begin())};
        }
    }
    return std::nullopt;
}

std::optional<leg> adapter::attach(const path& way, std::uint16_t pkey) const {
    const std::optional<gid_place> place = find(way.local_gid);
    if (!place) {
        return std::nullopt;
    }
    const port_facts facts = port(place->port);
    const std::optional<std::uint16_t> pkey_index = facts.index_of(pkey);
    const std::uint32_t path_bits =
        static_cast<std::uint32_t>(way.local_lid) - static_cast<std::uint32_t>(facts.base_lid);
    if (!pkey_index || (path_bits >> facts.lmc) != 0) {
        return std::nullopt;
    }
    return leg{way, place->port, place->index, static_cast<std::uint8_t>(path_bits), *pkey_index};
}

} // namespace uhca::cm
