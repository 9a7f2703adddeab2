#include "subnet/fat_tree.h"

#include "hw/identity.h"
#include "subnet/node.h"
#include "subnet/topology_file.h"

#include <algorithm>
#include <fmt/core.h>

namespace uhca::subnet {
namespace {

using node_kind = topology::node_kind;

constexpr std::uint64_t host_guids = 0x0002'c902'1000'0000;
constexpr std::uint64_t switch_guids = 0x0002'c902'2000'0000;

std::uint64_t capacity(std::uint64_t levels, std::uint64_t radix) {
    return radix * (radix / 2) * (levels == 3 ? radix / 2 : 1);
}

std::size_t groups_of(std::size_t size, std::size_t members) {
    return (members + size - 1) / size;
}

class tree_builder {
public:
    explicit tree_builder(std::size_t radix) : _half(radix / 2) {}

    // A switch's lower half of ports leads down, and its upper half up; all of the top's lead down.
    topology build(std::size_t hosts, bool has_three_levels) && {
        const std::size_t leaves = groups_of(_half, hosts);
        const std::size_t leaves_in_pod = has_three_levels ? _half : leaves;
        const std::size_t spines = groups_of(leaves_in_pod, leaves) * _half;
        const std::size_t cores = has_three_levels ? _half * _half : 0;
        const std::size_t switches = leaves + spines + cores;
        if (const auto limit =
                limit_passed_by(hosts + switches, switches, hosts + 2 * _half * switches)) {
            throw std::invalid_argument(fmt::format(
                "this tree needs {} switches of {} ports, but {}", switches, 2 * _half, *limit));
        }
        add(node_kind::host, "node", hosts);
        const std::size_t first_leaf = add(node_kind::switch_node, "leaf", leaves);
        const std::size_t first_spine = add(node_kind::switch_node, "spine", spines);
        const std::size_t first_core = add(node_kind::switch_node, "core", cores);

        for (std::size_t host = 0; host < hosts; ++host) {
            connect(host, 0, first_leaf + host / _half, host % _half);
        }
        for (std::size_t leaf = 0; leaf < leaves; ++leaf) {
            fan_out(first_leaf + leaf, first_spine + leaf / leaves_in_pod * _half,
                    leaf % leaves_in_pod);
        }
        for (std::size_t spine = 0; has_three_levels && spine < spines; ++spine) {
            fan_out(first_spine + spine, first_core + spine % _half * _half, spine / _half);
        }
        return std::move(_tree);
    }

private:
    std::size_t add(node_kind kind, const char* stem, std::size_t count) {
        const bool is_host = kind == node_kind::host;
        const std::size_t first = _tree.nodes.size();
        for (std::size_t number = 0; number < count; ++number) {
            const std::string name = stem + std::to_string(number);
            const std::uint64_t guid = is_host ? host_guids + 4 * number : _next_switch_guid++;
            topology::node& added = _tree.nodes.emplace_back(topology::node{
                kind, name, name, guid, guid, hw::mellanox_oui,
                is_host ? hw::identity_of(hw::chip::arbel).pci_device : hw::infiniscale_3});
            added.ports.resize(1 + (is_host ? 1 : 2 * _half));
            added.ports[is_host ? 1 : 0].guid = is_host ? guid + 1 : guid;
        }
        return first;
    }

    void fan_out(std::size_t lower, std::size_t first_upper, std::size_t upper_port) {
        for (std::size_t way = 0; way < _half; ++way) {
            connect(lower, _half + way, first_upper + way, upper_port);
        }
    }

    // Ports count from 0 here.
    void connect(std::size_t lower, std::size_t lower_port, std::size_t upper,
                 std::size_t upper_port) {
        const auto plug = [](std::size_t node, std::size_t port) {
            return topology::plug{static_cast<std::uint32_t>(node),
                                  static_cast<std::uint8_t>(port + 1)};
        };
        _tree.cables.push_back({plug(lower, lower_port), plug(upper, upper_port)});
    }

    std::size_t _half;
    std::uint64_t _next_switch_guid = switch_guids;
    topology _tree;
};

} // namespace

topology make_fat_tree(const fat_tree_shape& shape) {
    constexpr std::uint64_t common_radix = 36;
    const std::uint64_t levels = shape.levels.value_or(
        shape.hosts <= capacity(2, shape.radix.value_or(common_radix)) ? 2 : 3);
    std::uint64_t radix = shape.radix.value_or(4);
    while (!shape.radix && radix < max_node_ports && capacity(levels, radix) < shape.hosts) {
        radix += 2;
    }
    if (levels != 2 && levels != 3) {
        throw std::invalid_argument("a fat tree has 2 or 3 levels");
    }
    if (radix < 2 || radix > max_node_ports || radix % 2 != 0) {
        throw std::invalid_argument(
            fmt::format("the radix is an even number from 2 to {}", max_node_ports));
    }
    if (shape.hosts == 0 || shape.hosts > capacity(levels, radix)) {
        throw std::invalid_argument(fmt::format("{} levels of {}-port switches carry 1 to {} hosts",
                                                levels, radix, capacity(levels, radix)));
    }
    return tree_builder{radix}.build(shape.hosts, levels == 3);
}

} // namespace uhca::subnet
