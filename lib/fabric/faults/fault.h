// A fault that is in force, in the daemon, until it is destroyed.
#pragma once

#include "fabric/faults/request.h"

#include <memory>

namespace uhca::driver {
class kernel;
}

namespace uhca::fabric {

class fault {
public:
    fault() = default;
    fault(const fault&) = delete;
    fault& operator=(const fault&) = delete;
    virtual ~fault() = default;

    // Completes "fault 3 ...".
    [[nodiscard]] virtual std::string effect() const = 0;
    [[nodiscard]] virtual std::uint64_t hits() const = 0;
};

struct fault_order {
    fault_id id;
    std::string target;
    fault_settings settings;
};

// Each refuses wrong settings with a sentence for the user, and may throw driver::try_again.
[[nodiscard]] std::unique_ptr<fault> make_link_fault(driver::kernel& core,
                                                     const fault_order& order);
[[nodiscard]] std::unique_ptr<fault> make_device_fault(driver::kernel& core,
                                                       const fault_order& order);

} // namespace uhca::fabric
