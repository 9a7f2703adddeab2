#include "driver/kernel/kernel.h"
#include "driver/kernel/cm_hosts.h"

#include "cm/addresses.h"
#include "driver/kernel/host_name.h"
#include "driver/kernel/incident_reporter.h"
#include "driver/kernel/sysfs.h"
#include "driver/kernel/traffic.h"
#include "driver/kernel/verbs.h"
#include "hca/upkeep.h"

#include <fmt/core.h>
#include <fstream>
#include <poll.h>
#include <sys/stat.h>

namespace uhca::driver {
namespace {

using memory::process_id;
using memory::way;

// The same for one folder on one machine, so that GUIDs stay as they were when it starts again.
std::uint64_t identity_of_fabric(const std::filesystem::path& folder) {
    std::string boot;
    std::ifstream{"/proc/sys/kernel/random/boot_id"} >> boot;
    struct stat mounts{};
    stat("/proc/self/ns/mnt", &mounts);
    return std::hash<std::string>{}(fmt::format("{} {} {}", boot, mounts.st_ino, folder.native()));
}

std::uint32_t salt_of(const hca::host& hardware) {
    constexpr std::uint32_t spread = 101;
    return spread * static_cast<std::uint32_t>(hardware.id);
}

void check_host_name(const std::string& name) {
    if (!is_host_name(name)) {
        os::fail(EINVAL,
                 fmt::format("a host's name has 1 to {} bytes, no '/' or control character, and "
                             "no leading '.'; choose another for --node",
                             longest_host_name));
    }
}

} // namespace

host_driver::host_driver(hca::host& hardware, subnet::node& adapter)
    : hca(hardware), node(adapter), guid(adapter.guid), pd_numbers({1U << 16, 4}, 16, 0),
      mpt_numbers(hw::mpt_table, 32, salt_of(hardware)),
      cq_numbers(hw::cq_table, 24, salt_of(hardware)),
      srq_numbers(hw::srq_table, std::countr_zero(hw::srq_table.entries), 0),
      qp_numbers(hw::qp_table, 24, salt_of(hardware)) {}

kernel::kernel(os::event_loop& events, std::filesystem::path hosts_folder,
               std::function<void(process_id)> on_departure)
    : loop(events), fabric(hca::fabric_memory::create()), engine(fabric, process_id::daemon, *this),
      network(loop, log, fabric.state(), identity_of_fabric(hosts_folder)),
      addresses(std::make_shared<cm::address_table>(loop, fabric)), backings(engine),
      ring_ids({hca::max_rings, 1}, std::countr_zero(hca::max_rings), 0),
      _hosts_folder(std::move(hosts_folder)), _on_departure(std::move(on_departure)),
      _process_ids({memory::max_processes, 2}, std::countr_zero(memory::max_processes), 0) {
    incidents = std::make_shared<incident_reporter>(*this);
    connections = std::make_shared<cm_hosts>(*this);
    memory::worker::probe_remote_fences(engine.state.memory);
    engine.state.forget_routes();
    _port_events = network.port_changes.add([this](subnet::port& end, subnet::port_change what) {
        handle_port_event(*this, end, what);
    });
    _counting = network.before_counting.add([this] { count_all_traffic(*this); });
    if (!engine.enter()) {
        os::fail(ENOMEM);
    }
}

void kernel::ensure_host(const requests::ensure_host& wanted, const std::string& name) {
    check_host_name(name);
    const std::uint8_t mtu =
        subnet::cards_mtu + (wanted.mtu_bytes > ib::mtu_bytes(subnet::cards_mtu) ? 1 : 0);
    subnet::node* adapter = network.find_node(name);
    if (adapter == nullptr) {
        adapter = &network.add_cabled_host(
            {.name = name, .chip = wanted.has_chip ? wanted.chip : hw::chip::arbel, .mtu = mtu});
    }
    if (adapter->is_switch()) {
        os::fail(EINVAL, fmt::format("'{}' is a switch; name a host with --node", name));
    }
    // What a topology says of a node holds for the subnet, and leaves its programs the choice.
    if (wanted.has_chip && adapter->hardware == nullptr) {
        adapter->chip = wanted.chip;
    }
    if ((wanted.has_chip && wanted.chip != adapter->chip) ||
        (wanted.mtu_bytes != 0 && mtu != adapter->mtu)) {
        os::fail(EEXIST,
                 fmt::format("host '{}' is already on this fabric with --model {} --mtu {}; "
                             "name another with --node",
                             name, hw::name_of(adapter->chip), ib::mtu_bytes(adapter->mtu)));
    }
    if (manager.is_bringing_up(*adapter)) {
        throw try_again{};
    }
    host_driver& host = adapter->hardware != nullptr
                            ? hosts[static_cast<std::size_t>(adapter->hardware->id)]
                            : start_driver(*adapter);
    if (host.name.empty()) {
        host.folder = _hosts_folder / name;
        write_sysfs(host);
        host.name = name; // only now: a host whose files could not be written must not be found
    } else if (name != host.name && !std::filesystem::is_symlink(_hosts_folder / name)) {
        std::filesystem::create_directory_symlink(host.name, _hosts_folder / name);
    }
}

host_driver& kernel::start_driver(subnet::node& adapter) {
    host_driver& added = hosts.emplace_back(fabric.add_host(adapter.chip, adapter.mtu), adapter);
    connections->add(added);
    network.attach_hardware(adapter, added.hca);
    for (subnet::port& end : std::span{adapter.ports}.first(added.hca.port_count)) {
        added.ports.push_back({query_attributes(network, end), {}});
    }
    return added;
}

host_driver* kernel::find_host(const std::string& name) {
    const subnet::node* adapter = network.find_node(name);
    if (adapter == nullptr || adapter->hardware == nullptr) {
        return nullptr;
    }
    host_driver& host = hosts[static_cast<std::size_t>(adapter->hardware->id)];
    return host.name.empty() ? nullptr : &host;
}

member& kernel::join(const requests::join& request, std::string command,
                     std::vector<os::unique_fd> files) {
    memory::way_set ways = request.ways;
    if (files.size() != 2U + (ways.has(way::proc_mem) ? 1 : 0) + (request.has_watch ? 1 : 0)) {
        os::fail(EINVAL);
    }
    // Whatever a peer cannot copy is left to the daemon, so the daemon must have a way itself.
    const bool is_near =
        request.pid_namespace != 0 && request.pid_namespace == memory::own_pid_namespace();
    if (ways.has(way::process_vm)) {
        ways.allow(way::process_vm, is_near ? memory::answers_by_pid(request.pid, request.canary)
                                            : ways.has(way::proc_mem));
    }

    const auto id = static_cast<process_id>(_process_ids.take());
    memory::process_slot& slot = engine.state.memory.process(id);
    slot.ways.set(ways);
    slot.pid.set(request.pid);
    slot.pid_namespace.set(request.pid_namespace);
    slot.canary.set(request.canary);
    slot.chores = 0;
    slot.generation.publish(slot.generation.get() + 1);

    member& joined = members
                         .emplace(id, member{id, slot, std::move(command), std::move(files[0]),
                                             std::make_shared<os::unique_fd>(std::move(files[1]))})
                         .first->second;
    joined.on_exit = loop.watch(joined.pidfd.get(), [this, &joined] { leave(joined); });
    if (ways.has(way::proc_mem)) {
        joined.memory_file = std::move(files[2]);
    }
    if (request.has_watch) {
        joined.watch.emplace(std::move(files.back()));
        joined.on_unmap = loop.watch(joined.watch->file(), [&joined] { revoke_unmapped(joined); });
    }
    return joined;
}

void kernel::leave(member& process) {
    if (std::exchange(process.has_left, true)) {
        return;
    }
    process.on_exit.reset();
    stop_watching(process);
    // First, so that nothing runs the send queues that it left in mid-step.
    for (auto& [id, opened] : process.contexts) {
        begin_closing(opened, memory::region_state::revoked);
        for (auto& [key, window] : opened.windows) {
            window.entry.window_binding.take_from(process.id);
        }
    }
    recover_from(process.id);
    // Later, so that whoever noticed the departure can finish with its own records.
    process.next_clean_up = loop.after({}, [this, &process] { clean_up(process, first_patience); });
}

// Free entries too: a process may take a claim just after its object has been destroyed.
void kernel::recover_from(process_id dead) {
    for (host_driver& host : hosts) {
        const auto recover_each = [&](const number_pool& numbers, auto& table) {
            numbers.for_each_index([&](std::uint32_t index) {
                if (hca::recover(engine, host.hca, table[index], dead)) {
                    engine.notify(host.hca, table[index]);
                }
            });
        };
        recover_each(host.cq_numbers, host.hca.cqs);
        recover_each(host.srq_numbers, host.hca.srqs);
        recover_each(host.qp_numbers, host.hca.qps);
        if (!host.qps.empty()) { // only the holder of a QP holds a word
            hca::release_atomic_words(host.hca, dead);
        }
    }
    ring_ids.for_each_index(
        [&](std::uint32_t id) { engine.state.rings[id].placing.take_from(dead); });
    incidents->clean_up_after(dead);
    memory::worker::release_slots(engine.state.memory, dead);
}

void kernel::clean_up(member& process, std::chrono::microseconds patience) {
    try {
        for (auto at = process.contexts.begin(); at != process.contexts.end();) {
            if (at->second.closing) {
                finish_closing(*this, at->second);
                at = process.contexts.erase(at);
            } else {
                ++at;
            }
        }
    } catch (const try_again&) {
        process.next_clean_up = loop.after(
            patience, [this, &process, patience] { clean_up(process, next_patience(patience)); });
        return;
    }
    if (!process.has_left) {
        return;
    }
    // An idle peer's mapping would keep the memory alive. But a process that has merely closed its
    // sockets still lives in its adopted pages.
    if (os::is_ready(process.pidfd.get(), POLLIN) || engine.reach.has_ended(process.id)) {
        os::punch_hole(process.arena->get(), 0, lseek(process.arena->get(), 0, SEEK_END));
    }
    const process_id id = process.id;
    process.slot.generation.publish(process.slot.generation.get() + 1);
    backings.tell_of_retirement(process.memory_file_holders);
    members.erase(id);
    _process_ids.give_back(static_cast<std::uint32_t>(id));
    _on_departure(id);
}

std::pair<context&, os::unique_fd> kernel::open_device(member& process, const std::string& host) {
    host_driver* found = find_host(host);
    if (found == nullptr) {
        os::fail(ENODEV);
    }
    os::pipe_ends ends = os::make_pipe();
    const context_id id{++_contexts_opened};
    context& opened =
        process.contexts.emplace(id, context{process, *found, id, std::move(ends.write)})
            .first->second;
    opened.until_closed = loop.watch(opened.device_file.get(), [this, &opened] {
        begin_closing(opened, memory::region_state::closing);
        clean_up(opened.process, first_patience);
    });
    return {opened, std::move(ends.read)};
}

bool kernel::close_if_unused(member& process, context_id id) {
    if (const auto found = process.contexts.find(id); found != process.contexts.end()) {
        if (!os::is_ready(found->second.device_file.get(), 0)) {
            return false;
        }
        begin_closing(found->second, memory::region_state::closing);
        finish_closing(*this, found->second);
        process.contexts.erase(found);
    }
    return true;
}

os::unique_fd kernel::open_memory(process_id process, process_id holder) {
    member& owner = find_object(members, process);
    owner.memory_file_holders.insert(holder);
    return owner.memory_file ? os::duplicate(owner.memory_file.get()) : os::unique_fd{};
}

memory::opened_backing kernel::open_backing(memory::backing_handle backing) {
    return backings.open(backing, process_id::daemon);
}

void kernel::visit(hca::notice object) {
    _appointments.erase(object);
    if (object.kind == hca::object_kind::incidents) {
        incidents->collect();
        return;
    }
    if (static_cast<std::size_t>(object.host) >= hosts.size()) {
        return;
    }
    host_driver& host = hosts[static_cast<std::size_t>(object.host)];
    const auto attend_in = [&](auto& objects) -> hca::next_visit {
        const auto found = objects.find(object.index);
        return found == objects.end() || found->second->owner.closing
                   ? std::nullopt
                   : attend(*this, *found->second);
    };
    hca::next_visit next;
    switch (object.kind) {
    case hca::object_kind::qp:
        next = attend_in(host.qps);
        break;
    case hca::object_kind::cq:
        next = attend_in(host.cqs);
        break;
    case hca::object_kind::srq:
        next = attend_in(host.srqs);
        break;
    case hca::object_kind::incidents:
        break;
    }
    if (next) {
        schedule(object, *next);
    }
}

void kernel::schedule(hca::notice object, std::chrono::nanoseconds delay) {
    const hca::clock::time_point time = hca::clock::now() + delay;
    appointment& next = _appointments[object];
    if (!next.timer || time < next.time) {
        next = {time, loop.after(delay, [this, object] { visit(object); })};
    }
}

} // namespace uhca::driver
