#include "device.h"

#include "shape.h"

#include <algorithm>
#include <fmt/core.h>
#include <netinet/in.h>
#include <span>

namespace uhca::bench {
namespace {

class device_list {
public:
    // With no name, the first. Null if there is none.
    [[nodiscard]] ibv_device* find(const std::optional<std::string>& name) const {
        for (ibv_device* each : std::span{_devices.get(), static_cast<std::size_t>(_count)}) {
            if (!name || *name == ibv_get_device_name(each)) {
                return each;
            }
        }
        return nullptr;
    }

private:
    int _count = 0;
    owner<ibv_device*, ibv_free_device_list> _devices{ibv_get_device_list(&_count)};
};

ibv_context* open_device(const std::optional<std::string>& name) {
    const device_list devices;
    if (devices.find({}) == nullptr) {
        throw std::runtime_error("there is no RDMA device; add --local, or use 'uhca run'");
    }
    ibv_device* found = devices.find(name);
    if (found == nullptr) {
        throw std::runtime_error(
            fmt::format("there is no device '{}'; ibv_devices lists them", name.value_or("")));
    }
    return made(ibv_open_device(found), "cannot open the device");
}

// perftest prefers a RoCE v2 GID made of an IPv4 address, and refuses a peer of another family.
unsigned usual_roce_gid(ibv_context* context, unsigned port, int table_length) {
    for (int index = 0; index < table_length; ++index) {
        ibv_gid_entry entry{};
        if (ibv_query_gid_ex(context, port, index, &entry, 0) == 0 &&
            entry.gid_type == IBV_GID_TYPE_ROCE_V2 && IN6_IS_ADDR_V4MAPPED(&entry.gid)) {
            return index;
        }
    }
    return 0;
}

} // namespace

bool machine_has_device(const std::string& name) {
    return device_list{}.find(name) != nullptr;
}

device::device(const settings& chosen)
    : context(open_device(chosen.device)), name(ibv_get_device_name(context->device)) {
    must(ibv_query_device(context.get(), &limits), "cannot query the device");
    open_port(chosen);
    choose_gid(chosen);

    require(sizes_of(chosen, mtu).back(), port.max_msg_sz, "bytes in a message (-s)");
    require(chosen.qps, limits.max_qp, "QPs (-q)");
    if (chosen.operation == verb::atomic && limits.atomic_cap == IBV_ATOMIC_NONE) {
        throw std::runtime_error(name + " has no atomic operations");
    }
    if (chosen.fetches()) {
        const auto most = static_cast<unsigned>(
            std::min({limits.max_qp_rd_atom, limits.max_qp_init_rd_atom, 255}));
        reads = static_cast<std::uint8_t>(chosen.outstanding_reads.value_or(most));
        require(reads, most, "outstanding reads (-o)");
    }
}

void device::require(std::uint64_t wanted, std::uint64_t limit, const char* what) const {
    if (wanted > limit) {
        throw std::runtime_error(
            fmt::format("{} allows at most {} {}, not {}", name, limit, what, wanted));
    }
}

void device::open_port(const settings& chosen) {
    require(chosen.port, limits.phys_port_cnt, "as a port number (-i)");
    must(ibv_query_port(context.get(), static_cast<std::uint8_t>(chosen.port), &port),
         "cannot query the port");
    if (port.state != IBV_PORT_ACTIVE) {
        throw std::runtime_error(fmt::format("port {} of {} is not active but {}", chosen.port,
                                             name, ibv_port_state_str(port.state)));
    }
    const std::uint32_t active_mtu = 128U << port.active_mtu;
    mtu = chosen.mtu.value_or(active_mtu);
    require(mtu, active_mtu, "bytes of MTU (-m)");
}

void device::choose_gid(const settings& chosen) {
    gid_index = chosen.gid_index;
    if (!gid_index && is_ethernet()) {
        gid_index = usual_roce_gid(context.get(), chosen.port, port.gid_tbl_len);
    }
    if (gid_index && (ibv_query_gid(context.get(), static_cast<std::uint8_t>(chosen.port),
                                    static_cast<int>(*gid_index), &gid) != 0 ||
                      gid.global.interface_id == 0)) {
        throw std::runtime_error(
            fmt::format("port {} of {} has no GID {} (-x)", chosen.port, name, *gid_index));
    }
}

} // namespace uhca::bench
