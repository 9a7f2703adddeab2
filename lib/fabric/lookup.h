// Finding what a user has named. Each refuses with a sentence for the user.
#pragma once

#include "driver/kernel/wording.h"

#include <fmt/core.h>

namespace uhca::fabric {

[[nodiscard]] inline driver::host_driver& host_named(driver::kernel& core,
                                                     const std::string& name) {
    driver::host_driver* found = core.find_host(name);
    if (found == nullptr) {
        os::fail(ENOENT, fmt::format("no host '{}' is in use; 'uhca status' lists them", name));
    }
    return *found;
}

[[nodiscard]] inline driver::qp_object& qp_numbered(driver::host_driver& host, std::uint64_t qpn) {
    driver::qp_object* found = driver::find_qp(host, qpn);
    if (found == nullptr) {
        os::fail(ENOENT, fmt::format("host '{}' has no QP {:#x}; 'uhca status --json' lists them",
                                     host.name, qpn));
    }
    return *found;
}

} // namespace uhca::fabric
