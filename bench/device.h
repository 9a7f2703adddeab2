// The open device and its port, checked against what the run asks of them.
#pragma once

#include "os/owner.h"
#include "settings.h"

#include <infiniband/verbs.h>
#include <memory>

namespace uhca::bench {

using os::made;
using os::must;
using os::owner;

[[nodiscard]] bool machine_has_device(const std::string& name);

struct device {
    explicit device(const settings& chosen);

    owner<ibv_context, ibv_close_device> context;
    std::string name;
    ibv_device_attr limits{};
    ibv_port_attr port{};
    std::uint32_t mtu = 0;
    std::uint8_t reads = 1; // outstanding on each QP
    std::optional<unsigned> gid_index;
    ibv_gid gid{};

    // Throws, naming the option, if `wanted` exceeds `limit`.
    void require(std::uint64_t wanted, std::uint64_t limit, const char* what) const;
    [[nodiscard]] bool is_ethernet() const { return port.link_layer == IBV_LINK_LAYER_ETHERNET; }

private:
    void open_port(const settings& chosen);
    void choose_gid(const settings& chosen);
};

} // namespace uhca::bench
