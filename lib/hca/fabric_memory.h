// The sparse file that holds a fabric_state and then each host, and this process's mappings of it.
#pragma once

#include "hca/state.h"
#include "os/file.h"

namespace uhca::hca {

class fabric_memory {
public:
    [[nodiscard]] static os::unique_fd create();

    explicit fabric_memory(os::unique_fd file);
    fabric_memory(const fabric_memory&) = delete;
    fabric_memory& operator=(const fabric_memory&) = delete;
    ~fabric_memory();

    [[nodiscard]] int file() const { return _file.get(); }
    [[nodiscard]] fabric_state& state() const { return *_state; }

    // Maps the host at first use. Null if that fails, or there is no such host.
    [[nodiscard]] host* find(host_id id) {
        host* mapped = _hosts[static_cast<std::size_t>(id) % max_hosts].observe();
        return mapped != nullptr ? mapped : map(id);
    }

    // For the daemon.
    [[nodiscard]] host& add_host(hw::chip chip, std::uint32_t mtu);

private:
    host* map(host_id id);

    os::unique_fd _file;
    fabric_state* _state;
    std::array<cell<host*>, max_hosts> _hosts{};
};

} // namespace uhca::hca
