// What a topology file says, before its names are resolved and its statements are compared.
#pragma once

#include "ib/link_rate.h"
#include "subnet/topology_file.h"

#include <deque>
#include <optional>

namespace uhca::subnet {

struct topology_draft {
    struct place {
        const std::string* file = nullptr;
        unsigned line = 0;

        [[nodiscard]] std::string text() const { return *file + ":" + std::to_string(line); }
        [[noreturn]] void refuse(const std::string& cause) const {
            throw topology_error{text() + ": " + cause};
        }
    };

    // What one end of a cable can do: a bit for each number of lanes, and for each lane_speed.
    // None: whatever the other end can.
    struct abilities {
        unsigned lanes = 0;
        unsigned speeds = 0;
    };

    struct node_line {
        place at;
        topology::node node;      // its GUID is 0 unless the file states it
        std::uint64_t usual_guid; // the one that ibsim would count up to
    };

    struct port_line {
        place at;
        topology::plug near;
        topology::port near_port;
        std::string far_name;               // of a node, or of a connector if it has an '@'
        std::optional<unsigned> far_number; // 1 unless given
        topology::port far_port;
        abilities can;
    };

    // A name for a port, through which ibsim's modules are plugged together.
    struct connector {
        place at;
        std::string name;
        topology::plug plug;
    };

    std::deque<std::string> files;
    std::vector<node_line> nodes;
    std::vector<port_line> ports;
    std::vector<connector> connectors;
};

// Refuses contradictions, and fills in what was left out.
[[nodiscard]] topology complete(topology_draft draft);

} // namespace uhca::subnet
