// The daemon's side of `uhca cable`. cable/settings.h describes the requests.

#include "fabric/cables_service.h"

#include "driver/kernel/kernel.h"
#include "fabric/cable/ends.h"

#include <fmt/core.h>
#include <random>

namespace uhca::fabric {
namespace {

using clock = std::chrono::steady_clock;

// How long `uhca cable connect` waits: for a manager to activate the link, and for anything at all.
constexpr std::chrono::seconds activation_patience{5};
constexpr std::chrono::seconds connection_patience{20};

hw::be64 random_id() {
    std::random_device source;
    return hw::be64{std::uniform_int_distribution<std::uint64_t>{}(source)};
}

class cables_service final : public service {
public:
    explicit cables_service(driver::kernel& core)
        : _core(core), _addresses(core.loop, *core.addresses, _id),
          _around{core.loop, core.log, core.network, core.wire, _addresses, _id} {}

    service_reply answer(word_reader request, std::vector<os::unique_fd>& /*files*/) override {
        const auto verb = request.value<cable::verb>();
        const std::string name = request.text();
        if (verb == cable::verb::remove) {
            remove(name);
            return {};
        }
        if (verb == cable::verb::await) {
            return {await(name)};
        }
        if (_listeners.contains(name) || _connectors.contains(name)) {
            os::fail(EEXIST, fmt::format("there is a cable '{}' already; remove it first", name));
        }
        const auto secret = request.value<cable::key>();
        std::vector addresses{request.value<sockaddr_storage>()};
        while (!request.at_end()) {
            addresses.push_back(request.value<sockaddr_storage>());
        }
        try {
            if (verb == cable::verb::listen) {
                return {listen(name, secret, addresses.front())};
            }
            _connectors[name] = {
                std::make_unique<cable::connector>(_around, secret, name, addresses, ++_connected),
                clock::now()};
        } catch (const cable::tls_failure& failure) {
            os::fail(EPROTO, failure.what());
        }
        return {};
    }

    [[nodiscard]] std::vector<cable::cable_status> list() const {
        std::vector<cable::cable_status> all;
        const auto add = [&all](const std::string& name, bool listens,
                                const std::vector<cable::cable_status>& lines) {
            for (const cable::cable_status& each : lines) {
                all.push_back(each);
                all.back().name = name;
                all.back().listens = listens;
            }
        };
        for (const auto& [name, each] : _listeners) {
            add(name, true, each->status());
        }
        for (const auto& [name, each] : _connectors) {
            add(name, false, each.connector->status());
        }
        return all;
    }

private:
    struct outgoing {
        std::unique_ptr<cable::connector> connector;
        clock::time_point since;
    };

    std::string listen(const std::string& name, const cable::key& secret,
                       const sockaddr_storage& address) {
        std::unique_ptr<cable::listener> made;
        try {
            made = std::make_unique<cable::listener>(_around, secret, address);
        } catch (const std::system_error& error) {
            os::fail(error.code().value(), "cannot listen on " + name);
        }
        std::string bound = fmt::format("{}:{}", name.substr(0, name.rfind(':')), made->port());
        _listeners[bound] = std::move(made);
        return bound;
    }

    std::string await(const std::string& name) {
        const auto found = _connectors.find(name);
        if (found == _connectors.end()) {
            fail_to_find(name);
        }
        const cable::connector& awaited = *found->second.connector;
        if (const std::optional<cable::session_end> failure = awaited.failure()) {
            if (failure->is_final) {
                _connectors.erase(found);
                os::fail(EACCES, fmt::format("cannot connect to {}: {}; no cable was added", name,
                                             failure->cause));
            }
            return failure->cause;
        }
        const bool is_managed = _core.manager.role() != "none";
        const clock::duration waited = clock::now() - found->second.since;
        if (awaited.end().is_connected()
                ? is_managed && !awaited.end().is_active() && waited < activation_patience
                : waited < connection_patience) {
            throw driver::try_again{};
        }
        return awaited.end().status().trouble;
    }

    void remove(const std::string& name) {
        if (_listeners.erase(name) + _connectors.erase(name) == 0) {
            fail_to_find(name);
        }
    }

    [[noreturn]] static void fail_to_find(const std::string& name) {
        os::fail(ENOENT, fmt::format("there is no cable '{}'; 'uhca status' lists them", name));
    }

    driver::kernel& _core;
    hw::be64 _id = random_id();
    cable::address_exchange _addresses;
    cable::surroundings _around;
    std::uint32_t _connected = 0;
    std::map<std::string, std::unique_ptr<cable::listener>> _listeners;
    std::map<std::string, outgoing> _connectors;
};

} // namespace

std::unique_ptr<service> make_cables_service(driver::kernel& core) {
    return std::make_unique<cables_service>(core);
}

std::vector<cable::cable_status> list_cables(service_table& services) {
    return dynamic_cast<cables_service&>(services.named("cables")).list();
}

} // namespace uhca::fabric
