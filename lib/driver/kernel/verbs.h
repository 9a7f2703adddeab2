// The uverbs commands, and the life of the objects that they make. Each function either has its
// whole effect, or throws: std::system_error with the command's errno value, or try_again.
#pragma once

#include "driver/kernel/kernel.h"
#include "driver/kernel/require.h"
#include "hca/upkeep.h"

#include <infiniband/verbs.h>

namespace uhca::driver {

// One command on its way through.
struct verbs_call {
    kernel& core;
    context& opened;
    const requests::command& found_by_caller;
    reader in;
    std::vector<std::byte> response{};
    os::unique_fd response_file{};

    [[nodiscard]] hca::host& hca() const { return opened.host.hca; }
};

void execute(verbs_call& call);

// Makes the context's objects unreachable, and then destroys them.
void begin_closing(context& opened, memory::region_state regions_become);
void finish_closing(kernel& core, context& opened);

// device_verbs.cpp
void get_context(verbs_call& call);
void query_device(verbs_call& call);
void query_port(verbs_call& call);
void report(event_source& source, ibv_event_type event);
// How many of its events the program has read, and will therefore acknowledge.
[[nodiscard]] std::uint32_t settle_events(event_source& source);

// memory_verbs.cpp
void alloc_pd(verbs_call& call);
void dealloc_pd(verbs_call& call);
void reg_mr(verbs_call& call);
void rereg_mr(verbs_call& call);
void dereg_mr(verbs_call& call);
void alloc_mw(verbs_call& call);
void dealloc_mw(verbs_call& call);
void destroy_pd(context& opened, pd_object& pd);
void destroy_region(kernel& core, context& opened, region_object& region);
void suspend_region(kernel& core, member& process, memory::region_name name);
void place_region(member& process, memory::region_name name, const memory::placement& where);
void revoke_region(member& process, memory::region_name name);
void revoke_unmapped(member& process);
void stop_watching(member& process);
[[nodiscard]] queue_buffer find_queue_buffer(context& opened, std::uint32_t lkey, std::uint32_t pd,
                                             std::uint64_t bytes);
// Nothing on Tavor. `which` counts the pages of the command.
[[nodiscard]] memory::location find_record(verbs_call& call, std::size_t which, std::uint64_t page,
                                           std::uint32_t index);

// cq_verbs.cpp
void create_comp_channel(verbs_call& call);
void create_cq(verbs_call& call);
void resize_cq(verbs_call& call);
void destroy_cq(verbs_call& call);
void destroy(kernel& core, cq_object& cq);
void report_overrun(kernel& core, cq_object& cq, std::string_view cause);
void give_ring(kernel& core, cq_object& cq);
[[nodiscard]] hca::next_visit attend(kernel& core, cq_object& cq);

// srq_verbs.cpp
void create_srq(verbs_call& call);
void modify_srq(verbs_call& call);
void query_srq(verbs_call& call);
void destroy_srq(verbs_call& call);
void destroy(kernel& core, srq_object& srq);
void reset(hca::receive_queue& queue, hw::queue_shape shape);
[[nodiscard]] hca::next_visit attend(kernel& core, srq_object& srq);

// qp_verbs.cpp
void create_qp(verbs_call& call);
void modify_qp(verbs_call& call);
void query_qp(verbs_call& call);
void destroy_qp(verbs_call& call);
void destroy(kernel& core, qp_object& qp);
[[nodiscard]] hca::next_visit attend(kernel& core, qp_object& qp);

// multicast_verbs.cpp
void attach_mcast(verbs_call& call);
void detach_mcast(verbs_call& call);
void leave_all_groups(kernel& core, qp_object& qp);

} // namespace uhca::driver
