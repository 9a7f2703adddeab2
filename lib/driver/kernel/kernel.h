// What stands in for Linux's RDMA core and ib_mthca: the hosts, the processes that use them, and
// the daemon's own instance of the engine.
#pragma once

#include "driver/kernel/backings.h"
#include "driver/kernel/objects.h"
#include "driver/kernel/qp_watcher.h"
#include "subnet/event_log.h"
#include "subnet/mad_layer.h"
#include "subnet/manager/manager.h"
#include "subnet/sa_client.h"
#include "subnet/wire.h"

#include <filesystem>

namespace uhca::cm {
class address_table;
}

namespace uhca::driver {

class cm_hosts;
class incident_reporter;

class kernel final : public hca::daemon_line {
public:
    // `on_departure` is called whenever a member has left and been cleaned up after.
    kernel(os::event_loop& events, std::filesystem::path hosts_folder,
           std::function<void(memory::process_id)> on_departure);

    os::event_loop& loop;
    subnet::event_log log;
    hca::fabric_memory fabric;
    hca::device engine;
    std::shared_ptr<void> life = engine.state.daemon_life.show();
    subnet::network network;
    subnet::wire wire{network, engine};
    subnet::mad_layer mads{loop, network};
    subnet::manager manager{network, mads, log};
    subnet::sa_client sa{network, mads, log};
    std::shared_ptr<cm::address_table> addresses;
    backing_table backings;
    number_pool ring_ids;
    std::deque<host_driver> hosts; // by id; only those that have been used
    std::map<memory::process_id, member> members;
    qp_watcher::registry qp_watchers;
    std::shared_ptr<incident_reporter> incidents;
    std::shared_ptr<cm_hosts> connections;

    // Adds the node unless the subnet has it, and starts its driver unless that runs.
    // Throws try_again while a manager is bringing its ports up.
    void ensure_host(const requests::ensure_host& wanted, const std::string& name);
    // Null unless a program has used it.
    [[nodiscard]] host_driver* find_host(const std::string& name);

    [[nodiscard]] member& join(const requests::join& request, std::string command,
                               std::vector<os::unique_fd> files);
    // The process has died, or called exec.
    void leave(member& process);

    // Also returns the program's end of the device file.
    [[nodiscard]] std::pair<context&, os::unique_fd> open_device(member& process,
                                                                 const std::string& host);
    // True if the device file has been closed and the context is gone. May throw try_again.
    [[nodiscard]] bool close_if_unused(member& process, context_id id);

    [[nodiscard]] os::unique_fd open_memory(memory::process_id process, memory::process_id holder);

    // Does what an object is waiting for, and arranges to come back as often as it needs.
    void visit(hca::notice object);

    void notify(hca::notice object) noexcept override { schedule(object, {}); }
    [[nodiscard]] bool is_connected() const noexcept override { return true; }
    [[nodiscard]] memory::opened_backing open_backing(memory::backing_handle backing) override;
    [[nodiscard]] os::unique_fd open_memory(memory::process_id process) override {
        return open_memory(process, memory::process_id::daemon);
    }

private:
    struct appointment {
        hca::clock::time_point time;
        os::event_loop::wait timer;
    };

    void schedule(hca::notice object, std::chrono::nanoseconds delay);
    host_driver& start_driver(subnet::node& adapter);
    void recover_from(memory::process_id dead);
    void clean_up(member& process, std::chrono::microseconds patience);

    std::filesystem::path _hosts_folder;
    std::function<void(memory::process_id)> _on_departure;
    number_pool _process_ids;
    std::uint32_t _contexts_opened = 0;
    std::map<hca::notice, appointment> _appointments;
    subnet::subscription _port_events;
    subnet::subscription _counting;
};

// The waits between attempts at something that throws try_again.
inline constexpr std::chrono::microseconds first_patience{20};
[[nodiscard]] constexpr std::chrono::microseconds next_patience(std::chrono::microseconds last) {
    return std::min(2 * last, std::chrono::microseconds{10'000});
}

} // namespace uhca::driver
