// The daemon's side of a subcommand. control_connection::ask() is the other side.
#pragma once

#include "fabric/words.h"
#include "os/file.h"

#include <map>
#include <memory>

namespace uhca::driver {
class kernel;
}

namespace uhca::fabric {

struct service_reply {
    std::string text; // of any length
    os::unique_fd file;
    // Dropped when the asker's connection closes, also if the asker is killed.
    std::shared_ptr<void> while_connected;
};

// Made when it is first asked for, and destroyed before the kernel.
class service {
public:
    service() = default;
    service(const service&) = delete;
    service& operator=(const service&) = delete;
    virtual ~service() = default;

    // Refuses with os::fail(), whose text the user sees. Throw driver::try_again to be called
    // again with the same request a little later.
    virtual service_reply answer(word_reader request, std::vector<os::unique_fd>& files) = 0;
};

class service_table {
public:
    explicit service_table(driver::kernel& core) : _core(core) {}

    [[nodiscard]] service& named(const std::string& name);

private:
    driver::kernel& _core;
    std::map<std::string, std::unique_ptr<service>> _made;
};

// Each is in NAME_service.cpp, and has a line in service.cpp.
std::unique_ptr<service> make_addresses_service(driver::kernel& core);
std::unique_ptr<service> make_cables_service(driver::kernel& core);
std::unique_ptr<service> make_capture_service(driver::kernel& core);
std::unique_ptr<service> make_counters_service(driver::kernel& core);
std::unique_ptr<service> make_connections_service(driver::kernel& core);
std::unique_ptr<service> make_events_service(driver::kernel& core);
std::unique_ptr<service> make_link_service(driver::kernel& core);
std::unique_ptr<service> make_faults_service(driver::kernel& core);
std::unique_ptr<service> make_packets_service(driver::kernel& core);
std::unique_ptr<service> make_controllers_service(driver::kernel& core);
std::unique_ptr<service> make_ipoib_service(driver::kernel& core);
std::unique_ptr<service> make_layout_service(driver::kernel& core);

} // namespace uhca::fabric
