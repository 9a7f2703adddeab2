// The subcommands that have a file of their own, in the order of --help.

#include "subcommand.h"

namespace uhca::tool {

void add_addr(const subcommand& uhca);
void add_cable(const subcommand& uhca);
void add_capture(const subcommand& uhca);
void add_connections(const subcommand& uhca);
void add_doctor(const subcommand& uhca);
void add_events(const subcommand& uhca);
void add_link(const subcommand& uhca);
void add_fault(const subcommand& uhca);
void add_fat_tree(const subcommand& uhca);
void add_packets(const subcommand& uhca);
void add_controller(const subcommand& uhca);
void add_ipoib(const subcommand& uhca);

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
