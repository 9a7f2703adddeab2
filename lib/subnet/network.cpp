// Building the network, and finding its parts.

#include "hca/state.h"
#include "hw/identity.h"
#include "os/file.h"
#include "subnet/agents.h"

#include <charconv>
#include <fmt/core.h>
#include <ranges>

namespace uhca::subnet {
namespace {

constexpr std::uint64_t mellanox_guids = std::uint64_t{hw::mellanox_oui} << 40;
// Of a GUID's other 40 bits, these count within the fabric and the rest tell fabrics apart.
constexpr unsigned serial_bits = 18;
constexpr unsigned fabric_bits = 40 - serial_bits;
constexpr unsigned guid_alignment = 4;

constexpr std::uint8_t largest_mtu = 5;
// Managers read every port of a switch, so most fabrics are better off with a small one.
constexpr unsigned first_switch_ports = 24;
constexpr unsigned ports_to_further_switches = 2;

bool is_free(const port& candidate) {
    return candidate.number != 0 && candidate.peer == nullptr && !candidate.remote;
}

template <typename Number>
std::optional<Number> parse(std::string_view text, int base) {
    Number value{};
    const char* end = std::to_address(text.end());
    const auto [stop, error] = std::from_chars(std::to_address(text.begin()), end, value, base);
    return error == std::errc{} && stop == end ? std::optional{value} : std::nullopt;
}

void fill_in_defaults(node_settings& settings) {
    const bool is_switch = settings.type == ib::node_type::switch_node;
    const auto fill_in = [](auto& field, auto value) {
        if (field == 0) {
            field = value;
        }
    };
    fill_in(settings.system_guid, settings.guid);
    fill_in(settings.vendor, hw::mellanox_oui);
    fill_in(settings.device,
            is_switch ? hw::infiniscale_3 : hw::identity_of(settings.chip).pci_device);
    fill_in(settings.mtu, is_switch ? largest_mtu : cards_mtu);
    if (settings.description.empty()) {
        settings.description = is_switch ? settings.name : settings.name + " " + hw::device_name;
    }
    settings.description.resize(std::min(settings.description.size(), sizeof(ib::smp_data)));
}

void make_switch(node& added, hca::forwarding_tables& tables) {
    namespace info = ib::switch_info;
    added.tables = &tables;
    tables.port_count = static_cast<std::uint8_t>(added.port_count);
    info::linear_capacity.set(added.switch_info, ib::first_multicast_lid);
    info::multicast_capacity.set(added.switch_info, hca::multicast_table_length);
    info::enforcement_capacity.set(added.switch_info, hca::switch_pkey_table_length);
    info::can_enforce_inbound.set(added.switch_info, true);
    info::can_enforce_outbound.set(added.switch_info, true);
    info::enhanced_port0.set(added.switch_info, added.enhanced_port0);
}

} // namespace

network::network(os::event_loop& loop, event_log& log, hca::fabric_state& shared,
                 std::uint64_t seed)
    : _loop(loop), _log(log), _shared(shared),
      _next_guid(mellanox_guids | (seed % (1U << fabric_bits)) << serial_bits), _ports{nullptr} {}

network::~network() = default;

hca::wiring& network::wiring() const {
    return _shared.subnet;
}

std::uint64_t network::unused_guids(unsigned count) {
    while (true) {
        const std::uint64_t first = _next_guid;
        _next_guid += (count + guid_alignment - 1) / guid_alignment * guid_alignment;
        if (std::ranges::none_of(std::views::iota(first, first + count),
                                 [this](std::uint64_t guid) { return _by_guid.contains(guid); })) {
            return first;
        }
    }
}

node& network::add_node(node_settings settings) {
    const bool is_switch = settings.type == ib::node_type::switch_node;
    if (settings.port_count == 0 || settings.port_count > max_node_ports) {
        os::fail(EINVAL, fmt::format("a node has 1 to {} ports", max_node_ports));
    }
    if (_by_name.contains(settings.name)) {
        os::fail(EEXIST, fmt::format("the fabric already has a node named '{}'", settings.name));
    }
    if (_ports.size() + settings.port_count >= hca::max_ports ||
        (is_switch && _switches.size() == hca::max_switches)) {
        os::fail(ENOSPC, fmt::format("a fabric has at most {} switches, and {} ports in all",
                                     hca::max_switches, hca::max_ports - 2));
    }
    if (settings.guid == 0) {
        settings.guid = unused_guids(is_switch ? 1 : 1 + settings.port_count);
    }
    fill_in_defaults(settings);

    node& added = _nodes.emplace_back(node{std::move(settings)});
    _by_name.emplace(added.name, &added);
    _by_guid.emplace(added.guid, &added);
    for (const std::string& alias :
         {added.description, added.description.substr(0, added.description.find(' '))}) {
        if (node*& known = _by_description.emplace(alias, &added).first->second; known != &added) {
            known = nullptr;
        }
    }
    if (is_switch) {
        make_switch(added, wiring().switches[_switches.size()]);
        _switches.push_back(&added);
    }
    add_ports(added);
    return added;
}

void network::add_ports(node& added) {
    added.ports.reserve(added.port_count + 1);
    for (unsigned number = added.is_switch() ? 0 : 1; number <= added.port_count; ++number) {
        const auto id = static_cast<hca::port_id>(_ports.size());
        port& made =
            added.ports.emplace_back(added, static_cast<std::uint8_t>(number), id, wiring().at(id));
        _ports.push_back(&made);
        made.wired.number = made.number;
        made.wired.is_on_switch = added.is_switch();
        made.guid = added.guid;
        if (added.is_switch()) {
            made.wired.switch_index = static_cast<std::uint16_t>(_switches.size() - 1);
        } else {
            const bool is_given =
                number <= added.port_guids.size() && added.port_guids[number - 1] != 0;
            made.guid = is_given ? added.port_guids[number - 1] : added.guid + number;
            _by_guid.emplace(made.guid, &added);
        }
        made.pkeys[0] = ib::default_pkey;
        initialise_port_info(made);
        publish(made);
    }
}

node& network::first_switch() {
    return _switches.empty() ? switch_with_room(0) : *_switches.front();
}

node& network::switch_with_room(unsigned ports) {
    // Only a fabric without a topology grows.
    const bool may_grow = _switches.size() == _grown_switches.size();
    for (node* candidate : _switches | std::views::reverse) {
        const auto usable = std::span{candidate->ports}.first(
            candidate->ports.size() - (may_grow ? ports_to_further_switches : 0));
        if (std::ranges::count_if(usable, is_free) >= ports) {
            return *candidate;
        }
    }
    if (!may_grow) {
        os::fail(ENOSPC, fmt::format("no switch of this fabric's topology has {} free port{}",
                                     ports, ports == 1 ? "" : "s"));
    }
    const std::size_t index = _grown_switches.size();
    std::string name = fmt::format("switch{}", index);
    while (_by_name.contains(name)) {
        name += '_';
    }
    node& added = add_node({.type = ib::node_type::switch_node,
                            .name = name,
                            .port_count = index == 0 ? first_switch_ports : max_node_ports,
                            .enhanced_port0 = false});
    _grown_switches.push_back(&added);
    if (index != 0) {
        node& parent = *_grown_switches[(index - 1) / ports_to_further_switches];
        connect(added.ports[1],
                parent.ports[parent.port_count - ((index - 1) % ports_to_further_switches)]);
    }
    return added;
}

port& network::spare_switch_port() {
    return *std::ranges::find_if(switch_with_room(1).ports, is_free);
}

node& network::add_cabled_host(node_settings settings) {
    node& hub = switch_with_room(settings.port_count);
    node& added = add_node(std::move(settings));
    for (port& end : added.ports) {
        connect(end, *std::ranges::find_if(hub.ports, is_free));
    }
    return added;
}

node* network::find_node(const std::string& name) const {
    for (const auto* names : {&_by_name, &_by_description}) {
        if (const auto found = names->find(name); found != names->end()) {
            return found->second;
        }
    }
    const auto guid = name.starts_with("0x")
                          ? parse<std::uint64_t>(std::string_view{name}.substr(2), 16)
                          : std::nullopt;
    return guid ? find_node(*guid) : nullptr;
}

node* network::find_node(std::uint64_t guid) const {
    const auto found = _by_guid.find(guid);
    return found == _by_guid.end() ? nullptr : found->second;
}

port& network::port_named(const std::string& text) const {
    const std::size_t colon = text.rfind(':');
    const auto number = colon == std::string::npos
                            ? std::nullopt
                            : parse<unsigned>(std::string_view{text}.substr(colon + 1), 10);
    if (!number) {
        os::fail(EINVAL, fmt::format("'{}' is not NODE:PORT, such as switch0:1", text));
    }
    const std::string name = text.substr(0, colon);
    node* owner = find_node(name);
    if (owner == nullptr) {
        os::fail(ENOENT,
                 fmt::format(_by_description.contains(name)
                                 ? fmt::runtime("several nodes are called '{}'; give a GUID")
                                 : fmt::runtime("the fabric has no node '{}'"),
                             name));
    }
    return owner->port_at(*number);
}

port& network::port_at(hca::port_id id) const {
    return *_ports.at(static_cast<std::size_t>(id));
}

} // namespace uhca::subnet
