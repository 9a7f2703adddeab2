// The subcommands that have a file of their own, in the order of --help.

#include "subcommand.h"

namespace uhca::tool {

void add_subcommands(const subcommand& uhca) {
    add_addr(uhca);
    add_connections(uhca);
    add_events(uhca);
    add_link(uhca);
    add_cable(uhca);
    add_capture(uhca);
    add_fault(uhca);
    add_packets(uhca);
    add_fat_tree(uhca);
    add_controller(uhca);
    add_ipoib(uhca);
    add_doctor(uhca);
}

} // namespace uhca::tool
