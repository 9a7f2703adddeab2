#include "context.h"

#include "domain.h"
#include "refusal.h"

#include <cstdio>
#include <rdma/ib_user_ioctl_verbs.h>

namespace uhca::provider {

namespace {

int query_device(ibv_context* opened, const ibv_query_device_ex_input* input,
                 ibv_device_attr_ex* attributes, std::size_t size) {
    ib_uverbs_ex_query_device_resp response{};
    std::size_t response_size = sizeof response;
    const int error =
        abi::ibv_cmd_query_device_any(opened, input, attributes, size, &response, &response_size);
    if (error == 0) {
        const auto part = [&](int shift) {
            return static_cast<std::uint16_t>(response.base.fw_ver >> shift);
        };
        std::snprintf(attributes->orig_attr.fw_ver, sizeof attributes->orig_attr.fw_ver, "%d.%d.%d",
                      part(32), part(16), part(0));
    }
    return error;
}

void close_context(ibv_context* opened) {
    status_of([&] {
        delete static_cast<device_context*>(abi::provider_data(opened));
        abi::destroy_context(opened);
    });
}

abi::context_ops verbs_for(hw::chip mode) {
    abi::context_ops ops{};
    ops.query_device_ex = query_device;
    ops.query_port = query_port;
    ops.free_context = close_context;
    add_domain_verbs(ops);
    add_memory_verbs(ops);
    add_address_verbs(ops);
    add_cq_verbs(ops);
    add_poll_verbs(ops, mode);
    add_srq_verbs(ops);
    add_qp_verbs(ops);
    add_send_verbs(ops, mode);
    add_receive_verbs(ops, mode);
    return ops;
}

} // namespace

device_context::device_context(ibv_context& opened, hw::chip chip,
                               const mthca_alloc_ucontext_resp& sizes)
    : link(opened.cmd_fd), qps(sizes.qp_tab_size), verbs(opened), mode(chip),
      records(link, sizes.uarc_size) {
    ibv_device_attr_ex device{};
    check(query_device(&verbs, nullptr, &device, sizeof device.orig_attr));
    limits = device.orig_attr;

    ibv_port_attr port{};
    check(query_port(&verbs, 1, &port));
    gids_per_port = static_cast<std::uint32_t>(port.gid_tbl_len);

    cq_domain = std::make_unique<protection_domain>(*this);
}

// Closing the device file releases cq_domain in the device, with whatever the program left.
device_context::~device_context() = default;

device_context& device_context::of(ibv_context* opened) {
    return *static_cast<device_context*>(abi::provider_data(opened));
}

void* open_context(ibv_device* device, int command_fd, hw::chip mode) {
    ibv_context* const opened = abi::make_context(device, command_fd, RDMA_DRIVER_MTHCA);
    if (opened == nullptr) {
        return nullptr;
    }
    const int error = status_of([&] {
        abi::command<ib_uverbs_get_context> command{};
        abi::response<ib_uverbs_get_context_resp, mthca_alloc_ucontext_resp> response{};
        check(abi::get_context(opened, &command, sizeof command, &response, sizeof response));
        abi::provider_data(opened) = new device_context{*opened, mode, response.driver};
    });
    if (error != 0) {
        close_context(opened);
        errno = error;
        return nullptr;
    }
    abi::set_ops(opened, verbs_for(mode));
    return abi::whole_of(opened);
}

int query_port(ibv_context* opened, std::uint8_t port, ibv_port_attr* attributes) {
    abi::command<ib_uverbs_query_port> command{};
    return abi::ibv_cmd_query_port(opened, port, attributes, &command, sizeof command);
}

} // namespace uhca::provider
