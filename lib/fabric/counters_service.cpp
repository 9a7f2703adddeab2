// Asked by the runtime with a host's name, when a program is about to read its counters in sysfs.

#include "driver/file_protocol.h"
#include "driver/kernel/kernel.h"
#include "fabric/service.h"

namespace uhca::fabric {
namespace {

class counters_service final : public service {
public:
    explicit counters_service(driver::kernel& core) : _core(core) {}

    service_reply answer(word_reader request, std::vector<os::unique_fd>& /*files*/) override {
        auto name = request.value<driver::padded_host_name>();
        name.back() = '\0';
        if (driver::host_driver* host = _core.find_host(name.data())) {
            driver::refresh_counters(_core, *host);
        }
        return {};
    }

private:
    driver::kernel& _core;
};

} // namespace

std::unique_ptr<service> make_counters_service(driver::kernel& core) {
    return std::make_unique<counters_service>(core);
}

} // namespace uhca::fabric
