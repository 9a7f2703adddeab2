// The driver's own record of each member and verbs object. The device's side is in hca/state.h.
#pragma once

#include "driver/kernel/event_channel.h"
#include "driver/kernel/numbers.h"
#include "driver/kernel/ports.h"
#include "driver/kernel/qp_attributes.h"
#include "driver/protocol.h"
#include "memory/range_index.h"
#include "memory/unmap_watch.h"

#include <filesystem>
#include <map>
#include <set>
#include <unordered_map>

namespace uhca::subnet {
struct node;
}

namespace uhca::driver {

// Thrown when a request needs something that a member holds just now. The request is made again
// later, so whatever it has done until then must bear repeating.
struct try_again : std::exception {};

template <hca::claim_kind Kind>
[[nodiscard]] hca::held_claim demand(hca::claim_on<Kind>& wanted) {
    hca::held_claim held = hca::held_claim::demanded(wanted);
    if (!held) {
        throw try_again{};
    }
    return held;
}

struct backing {
    memory::backing_handle handle;
    std::shared_ptr<os::unique_fd> file;
    memory::backing_extent extent;
    bool is_programs_file;
    std::set<memory::process_id> viewers;
};
// It is retired with its last reference.
using backing_ref = std::shared_ptr<backing>;

struct context;
struct member;

struct pd_object {
    std::uint32_t number;
    bool is_counted;
    unsigned users = 0;
};

// A region, or a window.
struct region_object {
    memory::region& entry;
    std::uint32_t number;
    std::uint32_t handle; // its first key
    pd_object* pd;
    os::range bytes{};
    memory::placement where{};
    backing_ref mapped{};
    unsigned queues = 0;
};

// The memory of a queue stays mapped, whatever becomes of its region.
struct queue_buffer {
    region_object* region;
    backing_ref mapped;
    memory::location start;
};

struct event_source {
    context& owner;
    std::uint64_t user_handle;
    std::uint32_t events_reported = 0;
};

struct cq_object : event_source {
    hca::cq& queue;
    std::uint32_t number;
    queue_buffer buffer;
    std::shared_ptr<event_channel> channel;
    unsigned users = 0;
    std::uint32_t completions_reported = 0;
    std::uint16_t fired_seen = 0;
    bool overrun_reported = false;
};

struct srq_object : event_source {
    hca::srq& queue;
    std::uint32_t number;
    pd_object* pd;
    queue_buffer buffer;
    std::uint32_t sges;
    unsigned users = 0;
};

using group_name = std::pair<std::array<std::uint8_t, sizeof(ib::gid)>, ib::lid>;

struct qp_object : event_source {
    hca::qp& pair;
    std::uint32_t number;
    pd_object* pd;
    queue_buffer buffer;
    cq_object* send_cq;
    cq_object* receive_cq;
    srq_object* srq;
    qp_setup setup;
    responder_rights rights{};
    std::set<group_name> groups{};
    bool wants_drained_event = false;
    unsigned visits_in_error = 0;
    std::vector<hca::message_sums> counted{}; // of its tallies, what the ports' counters have
};

// A node that a program has used.
struct host_driver {
    host_driver(hca::host& hardware, subnet::node& adapter);

    hca::host& hca;
    subnet::node& node;
    std::string name; // the first that it was given for --node
    std::filesystem::path folder;
    std::vector<port_record> ports;
    std::uint64_t guid;
    number_pool pd_numbers;
    number_pool mpt_numbers;
    number_pool cq_numbers;
    number_pool srq_numbers;
    number_pool qp_numbers;
    number_pool group_indices{
        {hw::max_multicast_groups, 0}, std::countr_zero(hw::max_multicast_groups), 0};
    std::map<group_name, std::uint32_t> groups;
    std::uint32_t counted_pds = 0;
    unsigned fatal_errors = 0; // that are still in force
    // By table index.
    std::unordered_map<std::uint32_t, cq_object*> cqs;
    std::unordered_map<std::uint32_t, srq_object*> srqs;
    std::unordered_map<std::uint32_t, qp_object*> qps;
};

// Linux gives 256 KiB by default, with which one context could not have all the QPs and CQs.
inline constexpr std::uint32_t record_area_bytes = 4U << 20;

struct record_page {
    std::uint64_t address;
    memory::location start;
    backing_ref mapped;
};

// One opening of a device file. An object's handle is its number.
struct context {
    member& process;
    host_driver& host;
    context_id id;
    os::unique_fd device_file; // the write end of the pipe that the program holds
    os::event_loop::wait until_closed{};
    bool closing = false;
    bool has_failed = false; // by a fatal error of the device
    bool provider_linked = false;
    std::unique_ptr<event_channel> events{};

    std::map<std::uint32_t, record_page> record_pages{};
    std::map<std::uint32_t, pd_object> pds{};
    std::map<std::uint32_t, region_object> regions{};
    std::map<std::uint32_t, region_object> windows{};
    std::map<std::uint32_t, cq_object> cqs{};
    std::map<std::uint32_t, srq_object> srqs{};
    std::map<std::uint32_t, qp_object> qps{};
};

struct completion_channel {
    std::shared_ptr<event_channel> events;
    os::event_loop::wait until_closed;
};

// A process that has opened a device.
struct member {
    memory::process_id id;
    memory::process_slot& slot;
    std::string command;
    os::unique_fd pidfd;
    std::shared_ptr<os::unique_fd> arena;
    os::unique_fd memory_file{};
    std::optional<memory::unmap_watch> watch{};
    os::event_loop::wait on_unmap{};
    os::event_loop::wait on_exit{};
    os::event_loop::wait next_clean_up{};
    bool has_left = false;

    std::set<memory::process_id> memory_file_holders{};
    std::map<memory::backing_handle, backing_ref> shares{};
    std::map<std::uint64_t, completion_channel> channels{}; // by inode
    std::map<context_id, context> contexts{};
    std::map<memory::region_name, region_object*> regions{};
    memory::range_index<region_object*> regions_by_address{};
};

template <typename Objects>
[[nodiscard]] auto& find_object(Objects& objects, typename Objects::key_type handle) {
    const auto found = objects.find(handle);
    if (found == objects.end()) {
        os::fail(EINVAL);
    }
    return found->second;
}

} // namespace uhca::driver
