// Asked with nothing, or with whether all traffic is to take the packet path. Answers whether it is
// so set.

#include "driver/kernel/kernel.h"
#include "fabric/service.h"

namespace uhca::fabric {
namespace {

class packets_service final : public service {
public:
    explicit packets_service(subnet::wire& wire) : _wire(wire) {}

    service_reply answer(word_reader request, std::vector<os::unique_fd>& /*files*/) override {
        if (!request.at_end()) {
            _forcing = request.value<bool>() ? std::optional{_wire.force_fabric()} : std::nullopt;
        }
        return {words_of(_forcing.has_value())};
    }

private:
    subnet::wire& _wire;
    std::optional<subnet::subscription> _forcing;
};

} // namespace

std::unique_ptr<service> make_packets_service(driver::kernel& core) {
    return std::make_unique<packets_service>(core.wire);
}

} // namespace uhca::fabric
