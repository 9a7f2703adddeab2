// The daemon's side of layout_requests.h.

#include "driver/kernel/host_name.h"
#include "driver/kernel/kernel.h"
#include "fabric/layout_requests.h"
#include "fabric/service.h"
#include "subnet/manager/manager.h"
#include "subnet/network.h"
#include "subnet/topology_file.h"

#include <fmt/core.h>

namespace uhca::fabric {
namespace {

// So that a topology never runs out of room when it is half built. Switches have a port 0 besides.
static_assert(subnet::max_topology_switches <= hca::max_switches &&
              subnet::max_topology_ports + subnet::max_topology_switches < hca::max_ports - 2);

bool is_host(const subnet::node& node) {
    return node.type == ib::node_type::channel_adapter;
}

class layout_service final : public service {
public:
    explicit layout_service(driver::kernel& core) : _core(core) {}

    service_reply answer(word_reader request, std::vector<os::unique_fd>& /*files*/) override {
        if (request.value<layout_request>() == layout_request::identify) {
            const std::string name = request.text();
            return {_topology.empty() ? name : identify(name, request.value<bool>())};
        }
        const auto has_manager = request.value<std::optional<bool>>();
        arrange(has_manager, request.text());
        return {};
    }

private:
    [[noreturn]] static void refuse(const char* difference) {
        os::fail(EEXIST,
                 fmt::format("the fabric is already running {}; end it with 'uhca down', or "
                             "use --private or another UHCA_FABRIC",
                             difference));
    }

    void arrange(std::optional<bool> has_manager, std::string topology) {
        const bool is_built = !_core.network.nodes().empty();
        if (has_manager && *has_manager != _has_manager && (is_built || !_has_manager)) {
            refuse(_has_manager ? "with --sm builtin" : "with --sm none");
        }
        if (is_built && !topology.empty() && topology != _topology) {
            refuse(_topology.empty() ? "without a topology" : "with another topology");
        }
        if (is_built) {
            return;
        }
        if (has_manager == false) {
            _core.manager.disable();
            _has_manager = false;
        }
        if (!topology.empty()) {
            try {
                subnet::load(_core.network, subnet::parse_topology(topology, "topology"));
            } catch (const subnet::topology_error& error) {
                os::fail(EINVAL, error.what());
            }
            _topology = std::move(topology);
        }
    }

    [[nodiscard]] std::string identify(const std::string& name, bool is_default) const {
        const subnet::node* named = _core.network.find_node(name);
        if (named == nullptr && !is_default) {
            os::fail(ENOENT,
                     fmt::format("no node of the topology is called '{}', or several are; give "
                                 "--node a host's name or GUID, as ibhosts lists them",
                                 name));
        }
        const subnet::node& found = named != nullptr ? *named : first_host();
        if (!is_host(found)) {
            os::fail(EINVAL, fmt::format("'{}' is a {}; name a host with --node", name,
                                         found.is_switch() ? "switch" : "router"));
        }
        return driver::is_host_name(found.name) ? found.name : fmt::format("{:#018x}", found.guid);
    }

    // With a cable, if any has one.
    [[nodiscard]] const subnet::node& first_host() const {
        for (const bool needs_cable : {true, false}) {
            for (const subnet::node& each : _core.network.nodes()) {
                if (is_host(each) &&
                    (!needs_cable || std::ranges::any_of(each.ports, &subnet::port::peer))) {
                    return each;
                }
            }
        }
        os::fail(ENOENT, "the topology has no host to run on; add a Ca to it");
    }

    driver::kernel& _core;
    std::string _topology;
    bool _has_manager = true;
};

} // namespace

std::unique_ptr<service> make_layout_service(driver::kernel& core) {
    return std::make_unique<layout_service>(core);
}

} // namespace uhca::fabric
