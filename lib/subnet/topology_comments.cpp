#include "subnet/topology_comments.h"

#include "subnet/line_scanner.h"

#include <fmt/core.h>

namespace uhca::subnet {
namespace {

using place = topology_draft::place;

ib::lid checked_lid(std::uint64_t number, const place& at) {
    constexpr std::uint64_t unassigned = 0xffff; // what some ports show until a manager comes
    if (number >= ib::first_multicast_lid && number != unassigned) {
        at.refuse(fmt::format("LID {} is past the last one that a port can have, {}", number,
                              ib::first_multicast_lid - 1));
    }
    return static_cast<ib::lid>(number == unassigned ? 0 : number);
}

// "lid 6 lmc 0"
void take_own_lid(line_scanner& in, topology::port& port, const place& at) {
    constexpr std::uint64_t largest_lmc = 7;
    line_scanner ahead = in;
    const auto lid = ahead.take("lid") ? ahead.number() : std::nullopt;
    const auto lmc = lid && ahead.take("lmc") ? ahead.number() : std::nullopt;
    if (!lid || !lmc) {
        return;
    }
    if (*lmc > largest_lmc) {
        at.refuse(fmt::format("an LMC is 0 to {}, not {}", largest_lmc, *lmc));
    }
    port.lid = checked_lid(*lid, at);
    port.lmc = static_cast<std::uint8_t>(*lmc);
    in = ahead;
}

// "4xQDR"
bool take_rate(line_scanner in, topology_draft::abilities& can) {
    const std::uint64_t lanes = in.number().value_or(0);
    if (std::ranges::count(ib::link_lanes, lanes) == 0) {
        return false;
    }
    // In this order, "FDR10" is tried before "FDR".
    for (std::size_t speed = 0; speed < ib::link_speed_names.size(); ++speed) {
        if (in.take("x" + std::string{ib::link_speed_names[speed]})) {
            can = {1U << lanes, 1U << speed};
            return true;
        }
    }
    return false;
}

// "base port 0"
bool take_port0(line_scanner& in, bool& is_enhanced) {
    line_scanner ahead = in;
    const bool enhanced = ahead.take("enhanced");
    if ((enhanced || ahead.take("base")) && ahead.take("port") && ahead.take("0")) {
        is_enhanced = enhanced;
        in = ahead;
        return true;
    }
    return false;
}

bool may_follow_description(line_scanner in) {
    bool is_enhanced = false;
    return in.rest().empty() || in.take("#") || in.take("(scp)") || take_port0(in, is_enhanced);
}

// After the opening quote. ibnetdiscover does not escape those within.
std::optional<std::string> take_quoted_description(line_scanner& in) {
    std::string description;
    while (const auto part = in.up_to('"')) {
        description += *part;
        if (may_follow_description(in)) {
            return description;
        }
        description += '"';
    }
    return description.empty() ? std::nullopt
                               : std::optional{description.substr(0, description.find('"'))};
}

// As the first versions of ibnetdiscover wrote it.
std::string take_bare_description(line_scanner& in) {
    const std::string_view all = in.rest();
    const std::size_t end = std::min({all.find_first_of("#\""), all.find("base port 0"),
                                      all.find("enhanced port 0"), all.size()});
    in = line_scanner{all.substr(end)};
    const std::string_view words = all.substr(0, end);
    return std::string{words.substr(0, words.find_last_not_of(" \t") + 1)};
}

} // namespace

void read_node_comment(std::string_view comment, topology_draft::node_line& line) {
    topology::node& node = line.node;
    line_scanner in{comment};
    if (in.take("\"")) {
        node.description = take_quoted_description(in).value_or(node.description);
    } else if (guid_in_name(node.name) != 0) {
        if (std::string bare = take_bare_description(in); !bare.empty()) {
            node.description = std::move(bare);
        }
    }
    if (node.kind == topology::node_kind::switch_node) {
        take_port0(in, node.has_enhanced_port0);
        take_own_lid(in, node.ports[0], line.at);
    }
}

void read_port_comment(std::string_view comment, topology_draft::port_line& line) {
    line_scanner in{comment};
    take_own_lid(in, line.near_port, line.at);
    if (take_rate(in, line.can)) {
        return;
    }
    const bool has_description = in.take("\"");
    while (has_description && in.up_to('"')) {
        line_scanner ahead = in;
        if (const auto lid = ahead.take("lid") ? ahead.number() : std::nullopt) {
            line.far_port.lid = checked_lid(*lid, line.at);
            take_rate(ahead, line.can);
            return;
        }
    }
}

std::uint64_t guid_in_name(std::string_view name) {
    constexpr std::size_t length = 18;
    line_scanner in{name};
    if (name.size() != length || !(in.take("H-") || in.take("S-") || in.take("R-"))) {
        return 0;
    }
    const std::uint64_t guid = in.number(16).value_or(0);
    return in.rest().empty() ? guid : 0;
}

} // namespace uhca::subnet
