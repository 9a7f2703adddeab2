// The daemon's side of controller_requests.h.

#include "driver/kernel/kernel.h"
#include "fabric/controller_requests.h"
#include "fabric/service.h"
#include "subnet/network.h"

namespace uhca::fabric {
namespace {

class controllers_service final : public service {
public:
    explicit controllers_service(driver::kernel& core) : _core(core) {}

    service_reply answer(word_reader request, std::vector<os::unique_fd>& /*files*/) override {
        const auto kind = request.value<controller_request>();
        const std::string name = request.text();
        subnet::node* host = _core.network.find_node(name);
        if (host == nullptr) {
            os::fail(ENODEV, "this fabric has no host '" + name + "'; name another with --node");
        }
        subnet::io_unit& unit =
            _units.try_emplace(host, _core.network, _core.mads, *host).first->second;
        std::optional<std::uint64_t> added;
        if (kind == controller_request::add) {
            added = unit.add(take_controller(request));
        } else if (kind == controller_request::remove) {
            unit.remove(request.value<std::uint64_t>());
        }
        service_reply reply;
        for (const auto& [slot, controller] : unit.controllers()) {
            if (kind == controller_request::list || slot == added) {
                reply.text += words_of(slot) + controller_words(controller);
            }
        }
        return reply;
    }

private:
    driver::kernel& _core;
    std::map<const subnet::node*, subnet::io_unit> _units;
};

} // namespace

std::unique_ptr<service> make_controllers_service(driver::kernel& core) {
    return std::make_unique<controllers_service>(core);
}

} // namespace uhca::fabric
