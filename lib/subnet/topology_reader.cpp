#include "subnet/line_scanner.h"
#include "subnet/node.h"
#include "subnet/text_file.h"
#include "subnet/topology_comments.h"

#include <fmt/core.h>
#include <utility>

namespace uhca::subnet {
namespace {

namespace fs = std::filesystem;
using node_kind = topology::node_kind;
using lane_speed = topology::lane_speed;

constexpr std::size_t longest_name = 128;
constexpr std::size_t longest_description = 64;
constexpr std::size_t deepest_include = 8;
constexpr std::size_t most_files = 4096;

// PortInfo's masks of enabled widths and speeds, as ibsim takes them.
struct enabled_masks {
    std::uint64_t widths = 0;
    std::uint64_t speeds = 0;
    std::uint64_t extended_speeds = 0;

    [[nodiscard]] topology_draft::abilities abilities() const {
        topology_draft::abilities can;
        for (std::size_t bit = 0; bit < ib::link_lanes.size(); ++bit) {
            can.lanes |= static_cast<unsigned>(widths >> bit & 1) << ib::link_lanes[bit];
        }
        if (widths == 4) { // ibsim's examples explain "w=4" as four lanes
            can.lanes = 1U << 4;
        }
        can.speeds = static_cast<unsigned>(speeds | extended_speeds
                                                        << static_cast<unsigned>(lane_speed::fdr));
        return can;
    }
};

// ibsim counts up from the GUID that was given last.
struct guid_counter {
    std::uint64_t base;
    std::uint64_t next = base;
    bool is_stated = false;
};

class reader {
public:
    // `folder` is where included files are, if there may be any.
    // NOLINTNEXTLINE(misc-no-recursion): as deep as the includes
    void read_text(std::string bytes, const std::string& name,
                   const std::optional<fs::path>& folder, std::size_t depth) {
        _bytes += bytes.size();
        std::string text;
        try {
            text = to_utf8(std::move(bytes));
        } catch (const std::system_error&) {
            throw topology_error{name + ": this is not text; save it as UTF-8"};
        }
        const std::string& file = _draft.files.emplace_back(name);
        unsigned number = 0;
        for (std::string_view rest = text; !rest.empty();) {
            const std::size_t end = std::min(rest.find_first_of("\r\n"), rest.size());
            _at = {&file, ++number};
            _in = line_scanner{rest.substr(0, end)};
            rest.remove_prefix(end);
            rest.remove_prefix(rest.starts_with("\r\n") ? 2 : std::min(rest.size(), 1UL));

            _in.take("\xef\xbb\xbf"); // a byte order mark, also where files were concatenated
            if (_in.take("include")) {
                const fs::path included = included_file(folder, depth);
                read_file(included, fmt::format("{}: '{}'", _at.text(), included.native()),
                          depth + 1);
            } else {
                read_line();
            }
        }
    }

    // NOLINTNEXTLINE(misc-no-recursion)
    void read_file(const fs::path& file, const std::string& blame, std::size_t depth) {
        std::string bytes;
        try {
            bytes = read_whole_file(file, max_topology_bytes - _bytes);
        } catch (const std::system_error& error) {
            throw topology_error{error.code() == std::errc::file_too_large
                                     ? fmt::format("{}: a topology has at most {} MiB", blame,
                                                   max_topology_bytes >> 20)
                                     : fmt::format("{}: {}", blame, error.code().message())};
        }
        read_text(std::move(bytes), file, file.parent_path(), depth);
    }

    topology finish() && {
        if (_draft.nodes.empty()) {
            throw topology_error{_draft.files.front() +
                                 ": there is no node in it; expected what ibnetdiscover prints"};
        }
        return complete(std::move(_draft));
    }

private:
    void read_line() {
        if (_in.rest().empty() || _in.take("#") || _in.take("Chassis") || _in.take("Non-Chassis") ||
            _in.take("Hostname:") || _in.take("ibwarn:") || _in.take("pdebug")) {
            return;
        }
        if (_in.take("Switch")) {
            read_node(node_kind::switch_node);
        } else if (_in.take("Ca") || _in.take("Hca")) {
            read_node(node_kind::host);
        } else if (_in.take("Rt")) {
            read_node(node_kind::router);
        } else if (_in.take("[")) {
            read_port();
        } else if (_in.take("@[")) {
            read_connector();
        } else if (_in.take("do")) {
            _at.refuse("ibsim's console commands cannot be run; remove this line");
        } else {
            read_setting();
        }
    }

    void read_setting() {
        if (_in.take("vendid")) {
            _next.vendor_id = static_cast<std::uint32_t>(assigned("a vendor's id", 0xff'ffff));
        } else if (_in.take("devid")) {
            _next.device_id = static_cast<std::uint16_t>(assigned("a device's id", 0xffff));
        } else if (_in.take("sysimgguid")) {
            _next.system_guid = assigned("a GUID", UINT64_MAX);
        } else if (_in.take("switchguid")) {
            read_guid(node_kind::switch_node);
            _next_port0_guid = port_guid();
        } else if (_in.take("caguid") || _in.take("hcaguid") || _in.take("hcaguids")) {
            read_guid(node_kind::host);
        } else if (_in.take("rtguid")) {
            read_guid(node_kind::router);
        } else if (_in.take("module")) {
            expect("=");
            _module = quoted("the module's name");
        } else if (!read_mask(_usual_masks, "width", "speed", "extspeed")) {
            refuse_rest("a node (Switch, Ca, Hca or Rt), a [port] or a setting");
        }
        comment();
    }

    bool read_mask(enabled_masks& masks, const char* width, const char* speed,
                   const char* extended) {
        if (_in.take(width)) {
            masks.widths = assigned("a mask of widths", 31);
        } else if (_in.take(speed)) {
            masks.speeds = assigned("a mask of speeds", 7);
        } else if (_in.take(extended)) {
            masks.extended_speeds = assigned("a mask of extended speeds", 15);
        } else {
            return false;
        }
        return true;
    }

    void read_guid(node_kind kind) {
        guid_counter& counter = counter_of(kind);
        if (_in.take("+")) {
            counter.next = counter.base + number("an offset", UINT64_MAX);
        } else {
            counter.next = counter.base = assigned("a GUID", UINT64_MAX);
        }
        counter.is_stated = true;
    }

    void read_node(node_kind kind) {
        const bool is_switch = kind == node_kind::switch_node;
        const std::uint64_t count = number("the number of ports", max_node_ports, 1);
        _ports += count;
        _switches += is_switch ? 1 : 0;
        if (const auto limit = limit_passed_by(_draft.nodes.size() + 1, _switches, _ports)) {
            _at.refuse(*limit);
        }
        guid_counter& counter = counter_of(kind);
        topology_draft::node_line line{_at, _next, counter.next};
        topology::node& node = line.node;
        node.kind = kind;
        node.description = node.name = in_module(quoted("the node's name"));
        if (node.name.empty() || node.name.find('@') != std::string::npos) {
            _at.refuse("a node's name is not empty, and has no '@'");
        }
        node.guid =
            std::exchange(counter.is_stated, false) ? counter.next : guid_in_name(node.name);
        node.ports.resize(count + 1);
        node.ports[0].guid = is_switch ? std::exchange(_next_port0_guid, 0) : 0;
        read_node_comment(comment(), line);
        node.description = utf8_prefix(node.description, longest_description);

        counter.next += is_switch ? 1 : count + 1;
        _next = {.device_id = _next.device_id};
        _draft.nodes.push_back(std::move(line));
    }

    void read_port() {
        topology_draft::port_line line{_at, own_plug()};
        line.near_port.guid = port_guid();
        line.far_name = in_module(quoted("the name of the node at the cable's other end"));
        if (_in.take("[")) {
            line.far_number = port_number();
        }
        line.far_port.guid = port_guid();
        enabled_masks masks = _usual_masks;
        while (read_mask(masks, "w", "s", "e")) {
        }
        line.can = masks.abilities();
        read_port_comment(comment(), line);
        if (_draft.ports.size() == max_topology_ports) {
            _at.refuse(fmt::format("a topology has at most {} ports", max_topology_ports));
        }
        _draft.ports.push_back(std::move(line));
    }

    void read_connector() {
        const topology::plug plug = own_plug();
        _draft.connectors.push_back({_at, _module + "@" + quoted("the connector's name"), plug});
        comment();
    }

    fs::path included_file(const std::optional<fs::path>& folder, std::size_t depth) {
        const auto name = _in.take("\"") ? _in.up_to('"') : std::nullopt;
        if (!name || !folder) {
            _at.refuse(folder ? "expected a file's name in quotes"
                              : "no file can be included here");
        }
        if (depth == deepest_include || _draft.files.size() == most_files) {
            _at.refuse(fmt::format("includes go at most {} deep, and to {} files; does a file "
                                   "include itself?",
                                   deepest_include, most_files));
        }
        comment();
        return *folder / *name;
    }

    // These two begin after the opening bracket.
    topology::plug own_plug() {
        if (_draft.nodes.empty()) {
            _at.refuse("this port comes before any node");
        }
        const topology::node& node = _draft.nodes.back().node;
        const unsigned port = port_number();
        if (port == 0 || port > node.port_count()) {
            _at.refuse(fmt::format("'{}' has no port {}: its ports are 1 to {}", node.name, port,
                                   node.port_count()));
        }
        return {static_cast<std::uint32_t>(_draft.nodes.size() - 1),
                static_cast<std::uint8_t>(port)};
    }

    unsigned port_number() {
        const auto port = static_cast<unsigned>(number("a port's number", max_node_ports));
        expect("]");
        if (_in.take("[ext")) { // its label on a chassis
            number("a port's number", UINT16_MAX);
            expect("]");
        }
        return port;
    }

    std::uint64_t port_guid() {
        if (!_in.take("(")) {
            return 0;
        }
        const auto guid = _in.number(16);
        if (!guid) {
            refuse_rest("a port's GUID");
        }
        expect(")");
        return *guid;
    }

    [[nodiscard]] std::string in_module(const std::string& name) const {
        if (name.starts_with('@')) {
            return _module + name;
        }
        const bool is_whole = _module.empty() || name.find_first_of("#@") != std::string::npos;
        return is_whole ? name : _module + "#" + name;
    }

    std::string quoted(const char* what) {
        const line_scanner before = _in;
        const auto text = _in.take("\"") ? _in.up_to('"') : std::nullopt;
        if (!text) {
            _in = before;
            refuse_rest(fmt::format("{} in straight double quotes", what));
        }
        if (_module.size() + text->size() > longest_name) {
            _at.refuse(fmt::format("a name has at most {} bytes", longest_name));
        }
        return std::string{*text};
    }

    std::uint64_t number(const char* what, std::uint64_t most, std::uint64_t least = 0) {
        const auto value = _in.number();
        if (!value) {
            refuse_rest(what);
        }
        if (*value < least || *value > most) {
            _at.refuse(fmt::format("{} is {} to {}, not {}", what, least, most, *value));
        }
        return *value;
    }

    std::uint64_t assigned(const char* what, std::uint64_t most) {
        expect("=");
        return number(what, most);
    }

    void expect(const char* mark) {
        if (!_in.take(mark)) {
            refuse_rest(fmt::format("'{}'", mark));
        }
    }

    // Nothing else may be left of the line.
    std::string_view comment() {
        if (!_in.take("#") && !_in.rest().empty()) {
            refuse_rest("the end of the line or a # comment");
        }
        return _in.rest();
    }

    [[noreturn]] void refuse_rest(const std::string& expected) {
        constexpr std::size_t shown = 40;
        _at.refuse(_in.rest().empty() ? fmt::format("expected {}, but the line ends", expected)
                                      : fmt::format("expected {}, but found '{}'", expected,
                                                    utf8_prefix(_in.rest(), shown)));
    }

    guid_counter& counter_of(node_kind kind) {
        return _guids.at(static_cast<std::size_t>(kind) - 1);
    }

    topology_draft _draft;
    topology_draft::place _at;
    line_scanner _in{""};
    std::size_t _bytes = 0;
    std::size_t _switches = 0;
    std::size_t _ports = 0;

    // Settings, for the nodes that follow.
    topology::node _next;
    std::uint64_t _next_port0_guid = 0;
    std::array<guid_counter, 3> _guids{{{0x10'0000}, {0x20'0000}, {0x30'0000}}};
    enabled_masks _usual_masks;
    std::string _module;
};

} // namespace

std::optional<std::string> limit_passed_by(std::size_t nodes, std::size_t switches,
                                           std::size_t ports) {
    if (nodes <= max_topology_nodes && switches <= max_topology_switches &&
        ports <= max_topology_ports) {
        return std::nullopt;
    }
    return fmt::format("a topology has at most {} nodes, {} switches and {} ports",
                       max_topology_nodes, max_topology_switches, max_topology_ports);
}

topology read_topology(const fs::path& file) {
    reader in;
    in.read_file(file, file, 0);
    return std::move(in).finish();
}

topology parse_topology(std::string bytes, const std::string& name) {
    reader in;
    in.read_text(std::move(bytes), name, std::nullopt, 0);
    return std::move(in).finish();
}

} // namespace uhca::subnet
