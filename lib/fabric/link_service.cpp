// Asked with NODE:PORT, and whether its cable is to be plugged in. Answers when the traps that this
// causes have been delivered, and whatever the built-in manager does about them.

#include "driver/kernel/kernel.h"
#include "fabric/service.h"

namespace uhca::fabric {
namespace {

class link_service final : public service {
public:
    explicit link_service(subnet::network& network) : _network(network) {}

    service_reply answer(word_reader request, std::vector<os::unique_fd>& /*files*/) override {
        subnet::port& end = _network.port_named(request.text());
        _network.set_plugged(end, request.value<bool>());
        _network.deliver_queued();
        return {};
    }

private:
    subnet::network& _network;
};

} // namespace

std::unique_ptr<service> make_link_service(driver::kernel& core) {
    return std::make_unique<link_service>(core.network);
}

} // namespace uhca::fabric
