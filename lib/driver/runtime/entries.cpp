#include "driver/runtime/entries.h"

#include "cm/network_sockets.h"
#include "driver/runtime/device_table.h"
#include "driver/runtime/remote_file.h"
#include "driver/runtime/verbs_file.h"
#include "driver/trapped_uar.h"
#include "os/sheet.h"

#include <pthread.h>

namespace uhca::driver {

struct pending_change {
    session& membership;
    memory::registry::suspension held;
};

namespace {

// Never destroyed: exit handlers and other threads may use verbs to the last.
struct process_state {
    const memory::program_habits* habits = nullptr;
    std::atomic<session*> membership = nullptr;
    std::mutex joining;
    std::vector<session*> ancestors;
    device_table devices;
    file_line line;
};

process_state& process() {
    static auto* const state = new process_state;
    return *state;
}

// Turns an exception into errno. A cause in words goes to standard error, where libibverbs writes
// too.
template <typename Result, typename Action>
Result guarded(Result failure, Action action) noexcept {
    const int saved = errno;
    int error = ENOMEM;
    int cancellation = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    Result result = failure;
    try {
        result = action();
        error = saved;
    } catch (const std::system_error& refusal) {
        error = refusal.code().value();
        if (error == EPIPE) {
            error = EIO; // what verbs expects of a device that is gone
        } else if (const std::string cause = os::cause_of(refusal); !cause.empty()) {
            dprintf(STDERR_FILENO, "uhca: %s\n", refusal.what());
        }
    } catch (const std::exception&) { // NOLINT(bugprone-empty-catch): ENOMEM
    }
    pthread_setcancelstate(cancellation, nullptr);
    errno = error;
    return result;
}

// For work on the side of a call whose own errno must stand.
template <typename Action>
void quietly(Action action) noexcept {
    const int saved = errno;
    guarded(false, [&] {
        action();
        return true;
    });
    errno = saved;
}

template <typename Result, typename Action>
std::optional<Result> on_device(int fd, Result failure, Action action) noexcept {
    const std::shared_ptr<device_file> device = process().devices.find(fd).file;
    if (device == nullptr) {
        return std::nullopt;
    }
    return guarded(failure, [&] { return action(*device); });
}

using opened_file = std::pair<os::unique_fd, std::shared_ptr<device_file>>;

opened_file open_verbs(const char* fabric, const char* host) {
    process_state& state = process();
    {
        const std::scoped_lock lock{state.joining};
        if (state.membership == nullptr) {
            state.membership = new session{fabric, *state.habits};
        }
    }
    session& membership = *state.membership;
    auto opened = membership.ask(requests::open_device{}, bytes_of(host));
    return {std::move(opened.file), std::make_shared<verbs_file>(membership, opened.reply)};
}

opened_file open_remote(const char* fabric, const char* host, const names::device_node& node) {
    file_line& line = process().line;
    line.name_fabric(fabric);
    // The process may be in another network namespace than `uhca run` was.
    const cm::network_sockets sockets = node.kind == names::device_kind::rdma_cm
                                            ? cm::network_sockets::here()
                                            : cm::network_sockets{};
    const std::array sent{sockets.for_queries.get(), sockets.for_changes.get()};
    os::unique_fd fd = line.ask(requests::open_file{{}, node.kind, node.port}, bytes_of(host),
                                std::span{sent}.first(sockets ? sent.size() : 0))
                           .file;
    std::shared_ptr<device_file> file = make_remote_file(node.kind, line, fd.get());
    return {std::move(fd), std::move(file)};
}

int open_node(const char* fabric, const char* host, const names::device_node& node,
              int flags) noexcept {
    return guarded(-1, [&] {
        auto [fd, file] = node.kind == names::device_kind::verbs ? open_verbs(fabric, host)
                                                                 : open_remote(fabric, host, node);
        if ((flags & O_CLOEXEC) == 0) {
            fcntl(fd.get(), F_SETFD, 0);
        }
        if ((flags & O_NONBLOCK) != 0) {
            fcntl(fd.get(), F_SETFL, O_NONBLOCK);
        }
        process().devices.add(fd.get(), node, std::move(file));
        return fd.release();
    });
}

void refresh_counters(const char* fabric, const char* host) noexcept {
    quietly([&] {
        std::string name = host;
        name.resize(sizeof(padded_host_name));
        const os::unique_fd words = os::make_sheet(name);
        process().line.name_fabric(fabric);
        process().line.ask(requests::service{}, bytes_of("counters"), std::array{words.get()});
    });
}

open_device device_at(int fd) noexcept {
    const device_table::entry found = process().devices.find(fd);
    return {found.node, found.inode};
}

std::optional<ssize_t> write_to(int fd, const void* bytes, std::size_t size,
                                bool has_token) noexcept {
    return on_device(fd, ssize_t{-1}, [&](device_file& device) {
        const write_result result =
            device.write({static_cast<const std::byte*>(bytes), size}, has_token);
        return result == write_result::done ? static_cast<ssize_t>(size) : write_needs_token;
    });
}

std::optional<int> control(int fd, unsigned long request, void* argument) noexcept {
    constexpr int unknown = 1;
    const std::optional<int> result = on_device(fd, -1, [&](device_file& device) {
        return device.control(request, argument) ? 0 : unknown;
    });
    return result == unknown ? std::nullopt : result;
}

std::optional<void*> map(int fd, std::size_t length, off_t offset) noexcept {
    return on_device(fd, MAP_FAILED,
                     [&](device_file& device) { return device.map(length, offset); });
}

std::optional<ssize_t> read_from(int fd, void* buffer, std::size_t size,
                                 std::size_t tokens) noexcept {
    return on_device(fd, ssize_t{-1}, [&](device_file& device) {
        return static_cast<ssize_t>(device.read({static_cast<std::byte*>(buffer), size}, tokens));
    });
}

void closed(open_device device) noexcept {
    quietly([device] { process().devices.closed(device.inode); });
}

pending_change* begin_change(os::range pages, memory::change kind) noexcept {
    if (kind == memory::change::unmap) {
        forget_trapped_uar(os::pointer_to(pages.begin), pages.size());
    }
    pending_change* change = nullptr;
    quietly([&] {
        if (session* membership = process().membership;
            membership != nullptr && membership->regions().concerns(pages)) {
            change =
                new pending_change{*membership, membership->regions().begin_change(pages, kind)};
        }
    });
    return change;
}

void end_change(pending_change* change, os::range unmapped) noexcept {
    const std::unique_ptr<pending_change> ended{change};
    quietly([&] { ended->membership.regions().end_change(ended->held, unmapped); });
}

os::range segment_at(std::uint64_t address) noexcept {
    os::range pages{address, address};
    quietly([&] {
        const memory::address_map map;
        const auto above = map.overlapping({address, ~0ULL});
        for (const memory::mapping& part : above) {
            if (part.shared && part.inode == above.front().inode &&
                part.offset == part.pages.begin - address) {
                pages.end = part.pages.end;
            }
        }
    });
    return pages;
}

void* remap_in_pieces(const memory::remap_request& request) noexcept {
    return guarded(MAP_FAILED,
                   [&]() -> void* { return os::pointer_to(memory::remap_in_pieces(request)); });
}

bool make_anonymous(os::range pages, bool keep_contents) noexcept {
    bool changed = false;
    quietly([&] { changed = memory::make_anonymous(pages, keep_contents); });
    return changed;
}

void make_way_for_userfaultfd() noexcept {
    if (session* membership = process().membership) {
        quietly([membership] { membership->tell(requests::stop_watching{}); });
    }
}

void before_fork() noexcept {
    process_state& state = process();
    state.joining.lock();
    if (session* membership = state.membership) {
        quietly([&] {
            membership->regions().before_fork();
            state.ancestors.reserve(state.ancestors.size() + 1);
        });
    }
    state.line.before_fork();
    state.devices.before_fork();
}

void after_fork_in_parent() noexcept {
    process_state& state = process();
    state.devices.after_fork();
    state.line.after_fork_in_parent();
    if (session* membership = state.membership) {
        quietly([membership] { membership->regions().after_fork_in_parent(); });
    }
    state.joining.unlock();
}

void after_fork_in_child() noexcept {
    process_state& state = process();
    if (session* inherited = state.membership.exchange(nullptr)) {
        quietly([&] {
            inherited->abandon();
            state.ancestors.push_back(inherited); // inherited contexts still point to it
        });
    }
    state.devices.after_fork();
    state.line.after_fork_in_child();
    state.joining.unlock();
}

} // namespace
} // namespace uhca::driver

// Called once, by the preload.
extern "C" [[gnu::visibility("default")]] const uhca::driver::runtime_entries*
uhca_runtime_entries(const uhca::memory::program_habits* habits) {
    using namespace uhca::driver;
    static constexpr runtime_entries entries{open_node,
                                             device_at,
                                             write_to,
                                             control,
                                             map,
                                             read_from,
                                             closed,
                                             begin_change,
                                             end_change,
                                             segment_at,
                                             remap_in_pieces,
                                             make_anonymous,
                                             make_way_for_userfaultfd,
                                             before_fork,
                                             after_fork_in_parent,
                                             after_fork_in_child,
                                             traps_doorbells,
                                             exchange_fault_action,
                                             refresh_counters};
    process().habits = habits;
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
    return &entries;
}
