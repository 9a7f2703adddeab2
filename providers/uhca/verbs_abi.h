// The part of libibverbs' private provider ABI that we use. Distributions do not ship its header.
//
// Source: libibverbs/driver.h and kern-abi.h of rdma-core, compared across every release from
// oldest_release to newest_release. A provider's file suffix does not identify the layout.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <infiniband/verbs.h>
#include <rdma/ib_user_verbs.h>
#include <type_traits>

namespace uhca::provider::abi {

inline constexpr int oldest_release = 36;
inline constexpr int newest_release = 65;

// The rdma-core release of the libibverbs in this process, or 0 if its file name does not say.
[[nodiscard]] int library_release();

struct list_node {
    list_node* next;
    list_node* previous;
};

// A table of these ends with one that is all zeros.
struct match_entry {
    const void* driver_data;
    std::uint64_t modalias_or_driver_id;
    std::uint16_t vendor;
    std::uint16_t device;
    std::uint8_t kind;

    static constexpr std::uint8_t by_pci_id = 1;
};

// Only the beginning; libibverbs allocates it.
struct sysfs_device {
    list_node entry;
    void* provider_data;
    const match_entry* match;
};

struct device;

struct device_ops {
    const char* name;
    std::uint32_t oldest_kernel_abi;
    std::uint32_t newest_kernel_abi;
    const match_entry* match_table;
    const device_ops** static_providers;
    bool (*match_device)(sysfs_device*);
    void* (*alloc_context)(ibv_device*, int command_fd, void* private_data);
    void* (*import_context)(ibv_device*, int command_fd);
    device* (*alloc_device)(sysfs_device*);
    void (*uninit_device)(device*);
};

struct device : ibv_device {
    const device_ops* ops;
    int references;
    list_node entry;
    sysfs_device* sysfs;
    std::uint64_t core_support;
};

struct region : ibv_mr {
    int type;
    int access;
};

// libibverbs keeps a mask and a pointer directly behind its own ibv_qp_ex, which gained a member in
// release 44 and another in 45. Their place is therefore known only at run time.
struct queue_pair : ibv_qp_ex {
    std::array<std::uint64_t, 4> room_for_library;

    // Makes ibv_qp_to_qp_ex work. Call it after filling in the ibv_wr_ calls: with an older
    // libibverbs the mask lies on one that it does not know.
    void mark_extended();
};

// As it was up to release 58. A null slot keeps libibverbs' default, which answers EOPNOTSUPP.
struct context_ops {
    using unused = void (*)();

    unused advise_mr, alloc_dm;
    ibv_mw* (*alloc_mw)(ibv_pd*, ibv_mw_type);
    unused alloc_null_mr;
    ibv_pd* (*alloc_parent_domain)(ibv_context*, ibv_parent_domain_init_attr*);
    ibv_pd* (*alloc_pd)(ibv_context*);
    ibv_td* (*alloc_td)(ibv_context*, ibv_td_init_attr*);
    void (*async_event)(ibv_context*, ibv_async_event*);
    unused attach_counters_point_flow;
    int (*attach_mcast)(ibv_qp*, const ibv_gid*, std::uint16_t lid);
    int (*bind_mw)(ibv_qp*, ibv_mw*, ibv_mw_bind*);
    unused close_xrcd;
    void (*cq_event)(ibv_cq*);
    ibv_ah* (*create_ah)(ibv_pd*, ibv_ah_attr*);
    unused create_counters;
    ibv_cq* (*create_cq)(ibv_context*, int entries, ibv_comp_channel*, int vector);
    ibv_cq_ex* (*create_cq_ex)(ibv_context*, ibv_cq_init_attr_ex*);
    unused create_flow, create_flow_action_esp;
    ibv_qp* (*create_qp)(ibv_pd*, ibv_qp_init_attr*);
    ibv_qp* (*create_qp_ex)(ibv_context*, ibv_qp_init_attr_ex*);
    unused create_rwq_ind_table;
    ibv_srq* (*create_srq)(ibv_pd*, ibv_srq_init_attr*);
    unused create_srq_ex, create_wq;
    int (*dealloc_mw)(ibv_mw*);
    int (*dealloc_pd)(ibv_pd*);
    int (*dealloc_td)(ibv_td*);
    int (*dereg_mr)(region*);
    int (*destroy_ah)(ibv_ah*);
    unused destroy_counters;
    int (*destroy_cq)(ibv_cq*);
    unused destroy_flow, destroy_flow_action;
    int (*destroy_qp)(ibv_qp*);
    unused destroy_rwq_ind_table;
    int (*destroy_srq)(ibv_srq*);
    unused destroy_wq;
    int (*detach_mcast)(ibv_qp*, const ibv_gid*, std::uint16_t lid);
    void (*free_context)(ibv_context*);
    unused free_dm, get_srq_num, import_dm, import_mr, import_pd, modify_cq, modify_flow_action_esp;
    int (*modify_qp)(ibv_qp*, ibv_qp_attr*, int mask);
    unused modify_qp_rate_limit;
    int (*modify_srq)(ibv_srq*, ibv_srq_attr*, int mask);
    unused modify_wq, open_qp, open_xrcd;
    int (*poll_cq)(ibv_cq*, int count, ibv_wc*);
    int (*post_recv)(ibv_qp*, ibv_recv_wr*, ibv_recv_wr** refused);
    int (*post_send)(ibv_qp*, ibv_send_wr*, ibv_send_wr** refused);
    unused post_srq_ops;
    int (*post_srq_recv)(ibv_srq*, ibv_recv_wr*, ibv_recv_wr** refused);
    int (*query_device_ex)(ibv_context*, const ibv_query_device_ex_input*, ibv_device_attr_ex*,
                           std::size_t attr_size);
    unused query_ece;
    int (*query_port)(ibv_context*, std::uint8_t port, ibv_port_attr*);
    int (*query_qp)(ibv_qp*, ibv_qp_attr*, int mask, ibv_qp_init_attr*);
    unused query_qp_data_in_order, query_rt_values;
    int (*query_srq)(ibv_srq*, ibv_srq_attr*);
    unused read_counters, reg_dm_mr, reg_dmabuf_mr;
    ibv_mr* (*reg_mr)(ibv_pd*, void* address, std::size_t length, std::uint64_t iova, int access);
    int (*req_notify_cq)(ibv_cq*, int solicited_only);
    int (*rereg_mr)(region*, int flags, ibv_pd*, void* address, std::size_t length, int access);
    int (*resize_cq)(ibv_cq*, int entries);
    unused set_ece, unimport_dm, unimport_mr, unimport_pd;
};
static_assert(sizeof(context_ops) == 76 * sizeof(void*));

// Commands and responses are the kernel's core structure followed by the driver's. libibverbs fills
// in the header and the core part of a command; its own types for the two are the same bytes.
struct no_driver_data {};

struct extended_header {
    ib_uverbs_cmd_hdr basic;
    ib_uverbs_ex_cmd_hdr extension;
};

template <typename Core, typename Driver = no_driver_data, typename Header = ib_uverbs_cmd_hdr>
struct command {
    Header header;
    std::array<std::byte, sizeof(Core)> core;
    [[no_unique_address]] Driver driver;
};

template <typename Core, typename Driver = no_driver_data>
struct response {
    std::array<std::byte, sizeof(Core)> core;
    [[no_unique_address]] Driver driver;
};

// libibverbs gives its private functions a new symbol version with each change to any of them, so
// they are looked up by name alone. Null if there is none.
[[nodiscard]] void* find_function(const char* name) noexcept;

#define UHCA_PRIVATE(name, ...)                                                                    \
    inline const auto name = reinterpret_cast<std::add_pointer_t<__VA_ARGS__>>(find_function(#name))
#define UHCA_COMMAND void*, std::size_t
#define UHCA_RESPONSE void*, std::size_t

// Every one of these returns 0 or an errno value.
UHCA_PRIVATE(ibv_dontfork_range, int(void* address, std::size_t length));
UHCA_PRIVATE(ibv_dofork_range, int(void* address, std::size_t length));
UHCA_PRIVATE(ibv_cmd_query_device_any,
             int(ibv_context*, const ibv_query_device_ex_input*, ibv_device_attr_ex*,
                 std::size_t attr_size, ib_uverbs_ex_query_device_resp*,
                 std::size_t* response_size));
UHCA_PRIVATE(ibv_cmd_query_port,
             int(ibv_context*, std::uint8_t port, ibv_port_attr*, UHCA_COMMAND));
UHCA_PRIVATE(ibv_cmd_alloc_pd, int(ibv_context*, ibv_pd*, UHCA_COMMAND, UHCA_RESPONSE));
UHCA_PRIVATE(ibv_cmd_dealloc_pd, int(ibv_pd*));
UHCA_PRIVATE(ibv_cmd_reg_mr, int(ibv_pd*, void* address, std::size_t length, std::uint64_t iova,
                                 int access, region*, UHCA_COMMAND, UHCA_RESPONSE));
UHCA_PRIVATE(ibv_cmd_rereg_mr,
             int(region*, std::uint32_t flags, void* address, std::size_t length,
                 std::uint64_t iova, int access, ibv_pd*, UHCA_COMMAND, UHCA_RESPONSE));
UHCA_PRIVATE(ibv_cmd_dereg_mr, int(region*));
UHCA_PRIVATE(ibv_cmd_alloc_mw, int(ibv_pd*, ibv_mw_type, ibv_mw*, UHCA_COMMAND, UHCA_RESPONSE));
UHCA_PRIVATE(ibv_cmd_dealloc_mw, int(ibv_mw*));
UHCA_PRIVATE(ibv_cmd_resize_cq, int(ibv_cq*, int entries, UHCA_COMMAND, UHCA_RESPONSE));
UHCA_PRIVATE(ibv_cmd_destroy_cq, int(ibv_cq*));
UHCA_PRIVATE(ibv_cmd_create_srq,
             int(ibv_pd*, ibv_srq*, ibv_srq_init_attr*, UHCA_COMMAND, UHCA_RESPONSE));
UHCA_PRIVATE(ibv_cmd_modify_srq, int(ibv_srq*, ibv_srq_attr*, int mask, UHCA_COMMAND));
UHCA_PRIVATE(ibv_cmd_query_srq, int(ibv_srq*, ibv_srq_attr*, UHCA_COMMAND));
UHCA_PRIVATE(ibv_cmd_destroy_srq, int(ibv_srq*));
// Before release 64 it has no last parameter, and ignores that argument.
UHCA_PRIVATE(ibv_cmd_create_qp_ex2, int(ibv_context*, queue_pair*, ibv_qp_init_attr_ex*,
                                        UHCA_COMMAND, UHCA_RESPONSE, void* ioctl_attributes));
UHCA_PRIVATE(ibv_cmd_modify_qp, int(ibv_qp*, ibv_qp_attr*, int mask, UHCA_COMMAND));
UHCA_PRIVATE(ibv_cmd_query_qp,
             int(ibv_qp*, ibv_qp_attr*, int mask, ibv_qp_init_attr*, UHCA_COMMAND));
UHCA_PRIVATE(ibv_cmd_destroy_qp, int(ibv_qp*));
UHCA_PRIVATE(ibv_cmd_attach_mcast, int(ibv_qp*, const ibv_gid*, std::uint16_t lid));
UHCA_PRIVATE(ibv_cmd_detach_mcast, int(ibv_qp*, const ibv_gid*, std::uint16_t lid));

// The rest differ between releases.

void register_driver(const device_ops& ops);

// A context with one pointer of the provider's behind it. It owns the descriptor from here on, even
// if it fails. Null and errno then.
[[nodiscard]] ibv_context* make_context(ibv_device* device, int command_fd,
                                        std::uint32_t driver_id);
[[nodiscard]] inline void*& provider_data(ibv_context* opened) {
    return *reinterpret_cast<void**>(opened + 1);
}
// What libibverbs calls its verbs_context, and wants back from alloc_context.
[[nodiscard]] void* whole_of(ibv_context* opened);
void set_ops(ibv_context* opened, const context_ops& ops);
void destroy_context(ibv_context* opened);

[[nodiscard]] int get_context(ibv_context* opened, void* command, std::size_t command_size,
                              void* response, std::size_t response_size);
[[nodiscard]] int create_cq(ibv_context* opened, const ibv_cq_init_attr_ex& attributes,
                            ibv_cq_ex* cq, void* command, std::size_t command_size, void* response,
                            std::size_t response_size);

#undef UHCA_PRIVATE
#undef UHCA_COMMAND
#undef UHCA_RESPONSE

} // namespace uhca::provider::abi
