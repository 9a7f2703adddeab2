// What the uhca command asks of a fabric's daemon.
//
// Each call throws std::system_error. EPIPE means that the daemon ended meanwhile, as one started
// on demand may at any moment: start another. Any other error's text is fit to show to the user.
#pragma once

#include "hw/chip.h"
#include "os/file.h"

#include <optional>
#include <string>
#include <vector>

namespace uhca::fabric {

// Absent fields accept an existing host as it is, and give a new one the default.
struct host_request {
    std::string name;
    std::optional<hw::chip> model;
    std::optional<unsigned> mtu; // 2048 or 4096
    bool is_default = false;     // nobody chose the name, so a topology's first host will do
};

class control_connection {
public:
    // `folder` is an open descriptor of the fabric's folder. ENOENT or ECONNREFUSED: no daemon.
    explicit control_connection(int folder);

    // Adds the host unless it exists, in the caller's network namespace. Its sysfs tree is complete
    // when this returns.
    void ensure_host(const host_request& host);

    // Keeps the fabric up until the calling process has ended and every copy of the returned
    // descriptor is closed. A command that inherits it thereby covers its children too.
    [[nodiscard]] os::unique_fd lease();

    // Keeps the fabric up until shut_down().
    void persist();

    // JSON, as docs/commands.md describes it.
    [[nodiscard]] std::string status();

    struct service_answer {
        std::string text;
        os::unique_fd file;
    };
    // See service.h and words.h. At most three files.
    service_answer ask(const std::string& service, const std::string& words,
                       const std::vector<int>& files = {});

    // Readable between requests only if the daemon has ended.
    [[nodiscard]] int socket() const { return _socket.get(); }

    // Returns when the daemon has cleaned up.
    void shut_down();

private:
    os::unique_fd _socket;
};

} // namespace uhca::fabric
