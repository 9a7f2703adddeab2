// The daemon's side of address_requests.h.

#include "cm/addresses.h"
#include "driver/kernel/kernel.h"
#include "fabric/address_requests.h"
#include "fabric/service.h"

namespace uhca::fabric {
namespace {

class addresses_service final : public service {
public:
    explicit addresses_service(driver::kernel& core) : _core(core) {}

    service_reply answer(word_reader request, std::vector<os::unique_fd>& files) override {
        const auto kind = request.value<address_request>();
        const std::string host = request.text();
        switch (kind) {
        case address_request::reside:
            reside(named(host), files);
            return {};
        case address_request::list:
            return {request.value<bool>() ? ports_of_all() : ports_of(named(host))};
        case address_request::resolve: {
            const auto gid =
                _core.addresses->gid_of(named(host).hca.id, request.value<cm::ip_address>());
            return {gid ? words_of(*gid) : ""};
        }
        }
        os::fail(EINVAL);
    }

private:
    struct resident {
        os::unique_fd pidfd;
        cm::address_table::tenure tenure;
        os::event_loop::wait until_ended{};
    };

    [[nodiscard]] const driver::host_driver& named(const std::string& name) const {
        const driver::host_driver* found = _core.find_host(name);
        if (found == nullptr) {
            os::fail(ENODEV, "this fabric has no host '" + name + "'; name another with --node");
        }
        return *found;
    }

    void reside(const driver::host_driver& host, std::vector<os::unique_fd>& files) {
        if (files.size() != 3) {
            os::fail(EINVAL);
        }
        try {
            auto tenure =
                _core.addresses->reside(host.hca.id, {std::move(files[0]), std::move(files[1])});
            const auto added =
                _residents.insert(_residents.end(), {std::move(files[2]), std::move(tenure)});
            added->until_ended =
                _core.loop.watch(added->pidfd.get(), [this, added] { _residents.erase(added); });
        } catch (const std::system_error& refusal) {
            // No reason to refuse a command, which may never use an address.
            _core.log.record("address", host.name,
                             std::string{"has no IP addresses: "} + refusal.what());
        }
    }

    [[nodiscard]] std::string ports_of(const driver::host_driver& host) const {
        const std::vector<cm::port_ip> owned = _core.addresses->addresses_of(host.hca.id);
        std::string words;
        const auto last = static_cast<std::uint16_t>(host.hca.port_count);
        for (std::uint16_t number = 1; number <= last; ++number) {
            const hca::port& port = host.hca.port_at(number);
            const auto count = std::ranges::count(owned, number, &cm::port_ip::port);
            words += words_of(host.name,
                              port_identity{host.guid, port.guids[0].get(), port.gid(0), number},
                              static_cast<std::size_t>(count));
            for (const cm::port_ip& each : owned) {
                if (each.port == number) {
                    words += words_of(each.address, each.interface);
                }
            }
        }
        return words;
    }

    [[nodiscard]] std::string ports_of_all() const {
        std::string words;
        for (const driver::host_driver& host : _core.hosts) {
            words += ports_of(host);
        }
        return words;
    }

    driver::kernel& _core;
    std::list<resident> _residents;
};

} // namespace

std::unique_ptr<service> make_addresses_service(driver::kernel& core) {
    return std::make_unique<addresses_service>(core);
}

} // namespace uhca::fabric
