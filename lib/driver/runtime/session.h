// A process's membership of a fabric: its connections, its engine and its registered memory. There
// is one for each process, made when it first opens a device, and it lasts as long as the process.
#pragma once

#include "driver/client.h"
#include "memory/queue_heap.h"
#include "memory/registry.h"

#include <condition_variable>

namespace uhca::driver {

class session final : public hca::daemon_line, public memory::registrar {
public:
    session(const char* fabric_folder, const memory::program_habits& habits);

    [[nodiscard]] hca::device& engine() { return _engine; }
    [[nodiscard]] memory::registry& regions() { return _regions; }
    [[nodiscard]] memory::queue_heap& queues() { return _queues; }

    template <typename Request>
    answer<typename Request::reply> ask(const Request& request,
                                        std::span<const std::byte> tail = {},
                                        std::span<const int> fds = {}) {
        const borrowed_line line{*this};
        return call(line.socket.get(), request, tail, fds);
    }

    // For requests whose failure leaves nothing to do: the region or the daemon is gone.
    template <typename Request>
    void tell(const Request& request) noexcept {
        try {
            ask(request);
        } catch (const std::exception&) { // NOLINT(bugprone-empty-catch)
        }
    }

    // From a poll: lets the registry know where peers have been copying through the kernel.
    void weigh_kernel_copies() noexcept;

    // In a forked child, where the session is the parent's. Allocates nothing.
    void abandon();
    [[nodiscard]] bool is_abandoned() const { return _abandoned; }

    void notify(hca::notice object) noexcept override;
    [[nodiscard]] bool is_connected() const noexcept override;
    [[nodiscard]] memory::opened_backing open_backing(memory::backing_handle backing) override;
    [[nodiscard]] os::unique_fd open_memory(memory::process_id process) override;

    [[nodiscard]] memory::backing_handle share(int file,
                                               memory::backing_extent extent) noexcept override;
    void unshare(memory::backing_handle backing) noexcept override {
        tell(requests::unshare{{}, backing});
    }
    void suspend(memory::region_name region) noexcept override {
        tell(requests::suspend{{}, region});
    }
    [[nodiscard]] bool suspend_at_once(memory::region_name region) noexcept override;
    void place(memory::region_name region, const memory::placement& where) noexcept override {
        tell(requests::place{{}, region, where});
    }
    void revoke(memory::region_name region) noexcept override {
        tell(requests::revoke{{}, region});
    }

private:
    // A request can wait as long as a peer is stopped, and must hold up no other thread's.
    struct borrowed_line {
        explicit borrowed_line(session& from);
        borrowed_line(const borrowed_line&) = delete;
        borrowed_line& operator=(const borrowed_line&) = delete;
        ~borrowed_line();

        session& lender;
        os::unique_fd socket;
    };

    [[nodiscard]] os::unique_fd open_line();

    bool _abandoned = false;
    os::unique_fd _folder;
    os::unique_fd _lifeline;
    memory::arena _arena;
    answer<requests::membership> _joined;

    std::mutex _lines_changing;
    std::condition_variable _line_returned;
    std::vector<os::unique_fd> _idle_lines;

    hca::fabric_memory _fabric;
    hca::device _engine;
    memory::registry _regions;
    memory::queue_heap _queues;
};

} // namespace uhca::driver
