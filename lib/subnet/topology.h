// A description of a subnet's nodes and cables, as a topology file gives it.
#pragma once

#include "ib/link.h"

#include <cstdint>
#include <string>
#include <vector>

namespace uhca::subnet {

// One that the parser returns is consistent: GUIDs are set and unique, and no port has two cables.
struct topology {
    // The values of NodeInfo's NodeType.
    enum class node_kind : std::uint8_t { host = 1, switch_node = 2, router = 3 };
    // Of one lane: 2.5, 5, 10, 10.3, 14, 25, 50 and 100 Gb/s.
    enum class lane_speed : std::uint8_t { sdr, ddr, qdr, fdr10, fdr, edr, hdr, ndr };

    struct port {
        std::uint64_t guid = 0; // on a switch only port 0 has a GUID and a LID
        ib::lid lid{};          // 0: left to the subnet manager
        std::uint8_t lmc = 0;

        bool operator==(const port&) const = default;
    };

    struct node {
        node_kind kind = node_kind::host;
        std::string name;        // unique, such as "H-0002c90200000004"
        std::string description; // NodeDescription: at most 64 bytes, and not always unique
        std::uint64_t guid = 0;
        std::uint64_t system_guid = 0;
        std::uint32_t vendor_id = 0;
        std::uint16_t device_id = 0;
        bool has_enhanced_port0 = false;
        std::vector<port> ports; // by number; a host's or router's entry 0 is unused

        [[nodiscard]] unsigned port_count() const {
            return static_cast<unsigned>(ports.size()) - 1;
        }
        bool operator==(const node&) const = default;
    };

    struct plug {
        std::uint32_t node = 0; // index in `nodes`
        std::uint8_t port = 0;

        auto operator<=>(const plug&) const = default;
    };

    struct cable {
        plug one;
        plug other;
        std::uint8_t lanes = 4; // 1, 2, 4, 8 or 12
        lane_speed speed = lane_speed::sdr;

        bool operator==(const cable&) const = default;
    };

    std::vector<node> nodes;
    std::vector<cable> cables; // each once

    bool operator==(const topology&) const = default;
};

} // namespace uhca::subnet
