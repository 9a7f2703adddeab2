// uhca fat-tree

#include "subnet/fat_tree.h"

#include "subcommand.h"
#include "subnet/topology_file.h"
#include "text.h"

#include <fmt/core.h>

namespace uhca::tool {
namespace {

void print_fat_tree(const subnet::fat_tree_shape& shape) {
    try {
        const subnet::topology tree = subnet::make_fat_tree(shape);
        print(fmt::format("# A fat tree of {} hosts, {} switches and {} cables\n{}", shape.hosts,
                          tree.nodes.size() - shape.hosts, tree.cables.size(),
                          subnet::format_topology(tree)));
    } catch (const std::invalid_argument& refusal) {
        throw usage_error{refusal.what()};
    }
}

} // namespace

void add_fat_tree(const subcommand& uhca) {
    const subcommand command = uhca.add("fat-tree", "Print the topology file of a fat tree");
    auto& shape = command.runs(print_fat_tree);
    command.option("HOSTS", "", shape.hosts, "The number of hosts");
    command.option("--levels", "2|3", shape.levels, "Of switches (default: 2 up to 648 hosts)");
    command.option("--radix", "PORTS", shape.radix, "Of each switch (default: the fewest that do)");
}

} // namespace uhca::tool
