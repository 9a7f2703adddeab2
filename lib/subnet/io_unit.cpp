#include "subnet/io_unit.h"

#include "ib/device_management.h"
#include "os/file.h"
#include "subnet/network.h"

#include <fmt/core.h>

namespace uhca::subnet {
namespace {

namespace dm = ib::dm;
using ib::mad_status;

constexpr std::size_t most_services = UINT8_MAX;

ib::const_mad_bytes bytes_of(const std::string& text) {
    return {reinterpret_cast<const std::uint8_t*>(text.data()), text.size()};
}

// Readers expect a zero after each text.
void check_length(const std::string& text, std::size_t field_size, const char* what) {
    if (text.size() >= field_size) {
        os::fail(EINVAL, fmt::format("{} has at most {} bytes; shorten it", what, field_size - 1));
    }
}

mad_status describe_services(const io_controller& controller, std::size_t first, std::size_t last,
                             ib::mad_bytes out) {
    if (first > last || last - first >= dm::service_entries::most) {
        return mad_status::invalid_value;
    }
    if (first >= controller.services.size()) {
        return dm::status::no_service_entries;
    }
    for (std::size_t at = first; at <= last && at < controller.services.size(); ++at) {
        const ib::mad_bytes entry = out.subspan((at - first) * dm::service_entries::entry_size);
        dm::service_entries::name.set(entry, bytes_of(controller.services[at].name));
        dm::service_entries::service_id.set(entry, controller.services[at].id);
    }
    return mad_status::success;
}

} // namespace

void io_unit::start_agents() {
    const mad_registration registration{ib::mad_class::device_management, dm::class_version,
                                        methods(ib::mad_method::get)};
    std::map<const port*, mad_agent> agents;
    for (port& each : _host.ports) {
        const auto answer = [this, &each](const received_mad& request) {
            ib::mad response = ib::make_response(request.head);
            std::fill(response.begin() + ib::mad_header::size, response.end(), 0);
            ib::mad_header::status.set(response, describe(request.head, response.payload()));
            _agents.at(&each).respond(request, response);
        };
        try {
            agents.try_emplace(&each, _mads, each, registration, answer);
        } catch (const std::system_error&) {
            os::fail(EBUSY,
                     fmt::format("a program answers for device management on {}; end it first",
                                 each.name()));
        }
    }
    _agents = std::move(agents);
    advertise(true);
}

void io_unit::advertise(bool has_agents) {
    for (port& each : _host.ports) {
        _network.set_capabilities(each, ib::port_capability::device_management, has_agents);
    }
}

unsigned io_unit::add(io_controller controller) {
    check_length(controller.description, decltype(dm::controller_profile::description)::size,
                 "a description");
    for (const io_service& service : controller.services) {
        check_length(service.name, decltype(dm::service_entries::name)::size, "a service's name");
    }
    if (controller.services.size() > most_services) {
        os::fail(EINVAL, fmt::format("a controller has at most {} services; add another controller",
                                     most_services));
    }
    unsigned slot = 1;
    while (_controllers.contains(slot)) {
        ++slot;
    }
    if (slot > slot_count) {
        os::fail(ENOSPC, fmt::format("all {} slots of {} are taken; remove a controller first",
                                     slot_count, _host.name));
    }
    std::uint64_t& guid = controller.profile.guid;
    if (guid == 0) {
        // Locally administered, and so unlike any node's or port's.
        guid = _host.guid ^ (std::uint64_t{slot} << 2 | 2) << 56;
    }
    if (std::ranges::any_of(_controllers,
                            [&](const auto& other) { return other.second.profile.guid == guid; })) {
        os::fail(EEXIST, fmt::format("{} has a controller {:#018x} already; give another --guid",
                                     _host.name, guid));
    }
    if (controller.description.empty()) {
        controller.description = fmt::format("uhca I/O controller {}", slot);
    }
    if (controller.services.empty()) {
        controller.services.push_back({fmt::format("SRP.T10:{:016x}", guid), guid});
    }
    if (_agents.empty()) {
        start_agents();
    }
    _controllers.emplace(slot, std::move(controller));
    ++_changes;
    return slot;
}

void io_unit::remove(std::uint64_t slot) {
    if (_controllers.erase(slot) == 0) {
        os::fail(ENOENT, fmt::format("{} has no controller in slot {}; see 'uhca controller list'",
                                     _host.name, slot));
    }
    ++_changes;
    if (_controllers.empty()) {
        _agents.clear();
        advertise(false);
    }
}

mad_status io_unit::describe(const ib::mad& request, ib::mad_bytes out) const {
    constexpr std::uint8_t about_a_second = 18;
    const ib::mad_attribute asked = request.attribute();
    if (asked == ib::mad_attribute::class_port_info) {
        ib::class_port_info::base_version.set(out, ib::mad_base_version);
        ib::class_port_info::class_version.set(out, dm::class_version);
        ib::class_port_info::response_time.set(out, about_a_second);
        return mad_status::success;
    }
    if (asked == dm::unit_info::id) {
        describe_unit(out);
        return mad_status::success;
    }
    const bool wants_services = asked == dm::service_entries::id;
    if (!wants_services && asked != dm::controller_profile::id) {
        return mad_status::unsupported_attribute;
    }
    const std::uint32_t modifier = request.modifier();
    const std::uint32_t slot = wants_services ? modifier >> 16 : modifier;
    const auto found = _controllers.find(slot);
    if (found == _controllers.end()) {
        return slot == 0 || slot > slot_count ? mad_status::invalid_value
                                              : dm::status::no_controller;
    }
    if (wants_services) {
        return describe_services(found->second, modifier & 0xff, modifier >> 8 & 0xff, out);
    }
    describe_controller(found->second, out);
    return mad_status::success;
}

void io_unit::describe_unit(ib::mad_bytes out) const {
    using dm::unit_info::slot;
    const auto state_of = [this](std::size_t number) {
        const slot unused = number > slot_count ? slot::absent : slot::empty;
        return static_cast<unsigned>(_controllers.contains(number) ? slot::occupied : unused);
    };
    dm::unit_info::change.set(out, _changes);
    dm::unit_info::slot_count.set(out, slot_count);
    const ib::mad_bytes slots = dm::unit_info::slots.in(out);
    for (std::size_t at = 0; at < slots.size(); ++at) {
        slots[at] = static_cast<std::uint8_t>(state_of(2 * at + 1) << 4 | state_of(2 * at + 2));
    }
}

void io_unit::describe_controller(const io_controller& controller, ib::mad_bytes out) const {
    namespace profile = dm::controller_profile;
    constexpr std::uint8_t sends_both_ways_and_starts_rdma = 0x2b;
    profile::guid.set(out, controller.profile.guid);
    profile::vendor.set(out, _host.vendor);
    profile::device.set(out, _host.device);
    profile::subsystem_vendor.set(out, _host.vendor);
    profile::io_class.set(out, controller.profile.io_class);
    profile::io_subclass.set(out, controller.profile.io_subclass);
    profile::protocol.set(out, controller.profile.protocol);
    profile::protocol_version.set(out, 1);
    profile::send_depth.set(out, 128);
    profile::read_depth.set(out, 4);
    profile::send_size.set(out, 4096);
    profile::rdma_size.set(out, 65536);
    profile::operations.set(out, sends_both_ways_and_starts_rdma);
    profile::service_count.set(out, static_cast<std::uint8_t>(controller.services.size()));
    profile::description.set(out, bytes_of(controller.description));
}

} // namespace uhca::subnet
