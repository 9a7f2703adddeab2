// ibnetdiscover puts descriptions, LIDs and rates into comments. A comment of any other shape is
// the user's own, and means nothing.
#pragma once

#include "subnet/topology_draft.h"

namespace uhca::subnet {

// `comment` is what follows the '#'.
void read_node_comment(std::string_view comment, topology_draft::node_line& line);
void read_port_comment(std::string_view comment, topology_draft::port_line& line);

// The GUID in a name as ibnetdiscover makes them, such as "H-0002c90200000004"; otherwise 0.
[[nodiscard]] std::uint64_t guid_in_name(std::string_view name);

} // namespace uhca::subnet
