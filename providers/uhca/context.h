// One open device.
#pragma once

#include "device_link.h"
#include "hw/chip.h"
#include "qp_table.h"
#include "records.h"
#include "verbs_abi.h"

#include <memory>
#include <rdma/mthca-abi.h>

namespace uhca::provider {

struct protection_domain;

struct device_context {
    device_context(ibv_context& opened, hw::chip chip, const mthca_alloc_ucontext_resp& sizes);
    ~device_context();
    device_context(const device_context&) = delete;
    device_context& operator=(const device_context&) = delete;

    [[nodiscard]] static device_context& of(ibv_context* opened);

    // A record on Arbel, and an empty one on Tavor.
    [[nodiscard]] record take_record(hw::record_type type) {
        return {mode == hw::chip::arbel ? &records : nullptr, type};
    }

    const device_link link;
    qp_table qps;

    // Not used by post or poll.
    ibv_context& verbs;
    const hw::chip mode;
    record_table records;
    ibv_device_attr limits{};
    std::uint32_t gids_per_port = 0;
    std::unique_ptr<protection_domain> cq_domain; // CQ rings are regions, and regions need a PD
};

// Takes over `command_fd`. Null and errno on failure.
[[nodiscard]] void* open_context(ibv_device* device, int command_fd, hw::chip mode);

[[nodiscard]] int query_port(ibv_context* opened, std::uint8_t port, ibv_port_attr* attributes);

// Each file that implements verbs enters its own.
void add_domain_verbs(abi::context_ops& ops);
void add_memory_verbs(abi::context_ops& ops);
void add_address_verbs(abi::context_ops& ops);
void add_cq_verbs(abi::context_ops& ops);
void add_poll_verbs(abi::context_ops& ops, hw::chip mode);
void add_srq_verbs(abi::context_ops& ops);
void add_qp_verbs(abi::context_ops& ops);
void add_send_verbs(abi::context_ops& ops, hw::chip mode);
void add_receive_verbs(abi::context_ops& ops, hw::chip mode);

} // namespace uhca::provider
