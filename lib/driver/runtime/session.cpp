#include "driver/runtime/session.h"

#include "memory/unmap_watch.h"
#include "os/names.h"

#include <pthread.h>
#include <sys/random.h>

namespace uhca::driver {
namespace {

using memory::way;

memory::way_set allowed_ways() {
    constexpr std::array<std::pair<std::string_view, way>, 5> known{{{"map", way::map},
                                                                     {"adopt", way::adopt},
                                                                     {"vm", way::process_vm},
                                                                     {"mem", way::proc_mem},
                                                                     {"ring", way::ring}}};
    const char* listed = std::getenv(names::ways_variable); // NOLINT(concurrency-mt-unsafe)
    memory::way_set ways{};
    for (std::string_view rest = listed != nullptr ? listed : "map,adopt,vm,mem,ring";
         !rest.empty();) {
        const std::string_view word = rest.substr(0, rest.find(','));
        rest.remove_prefix(std::min(word.size() + 1, rest.size()));
        const auto* found =
            std::ranges::find(known, word, &std::pair<std::string_view, way>::first);
        if (found == known.end()) {
            os::fail(
                EINVAL,
                "UHCA_WAYS must list, with commas between them, only map, adopt, vm, mem and ring");
        }
        ways.allow(found->second);
    }
    return ways;
}

std::uint64_t map_canary() {
    // Any address will do that another process is unlikely to have mapped.
    constexpr std::uint64_t address_bits = (std::uint64_t{1} << 46) - 1;
    std::uint64_t hint = 0;
    os::checked(getrandom(&hint, sizeof(hint), 0), "getrandom");
    const std::uint64_t page =
        os::address_of(os::map_pages(os::page_floor(hint & address_bits), os::page_size(),
                                     PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS));
    if (page == 0) {
        os::fail(errno);
    }
    os::advise_pages({page, page + os::page_size()}, MADV_DONTFORK);
    return page;
}

// Valgrind refuses pidfd_open and userfaultfd, each with a warning of five lines.
bool is_under_valgrind() {
    const char* preloads = std::getenv("LD_PRELOAD"); // NOLINT(concurrency-mt-unsafe)
    return preloads != nullptr && std::strstr(preloads, "/vgpreload_core-") != nullptr;
}

answer<requests::membership> join(int lifeline, const memory::arena& own, bool may_watch) {
    requests::join request{{}, getpid(), memory::own_pid_namespace(), 0, allowed_ways(), false};
    request.canary = map_canary();
    memory::way_set& ways = request.ways;
    ways.allow(way::process_vm,
               ways.has(way::process_vm) && memory::answers_by_pid(request.pid, request.canary));

    request.lacks_pidfd = is_under_valgrind();
    const os::unique_fd self = request.lacks_pidfd ? os::unique_fd{} : os::own_pidfd();
    const os::unique_fd memory_file =
        ways.has(way::proc_mem) ? os::open_file("/proc/thread-self/mem", O_RDWR) : os::unique_fd{};
    const os::unique_fd watch =
        may_watch && !request.lacks_pidfd ? memory::unmap_watch::open_own() : os::unique_fd{};
    ways.allow(way::proc_mem, static_cast<bool>(memory_file));
    request.has_watch = static_cast<bool>(watch);

    std::vector files{self.get(), own.file(), memory_file.get(), watch.get()};
    std::erase(files, -1);
    constexpr std::size_t longest_name = 255;
    return call(lifeline, request,
                bytes_of(std::string_view{program_invocation_short_name}.substr(0, longest_name)),
                files);
}

} // namespace

session::session(const char* fabric_folder, const memory::program_habits& habits)
    : _folder(open_fabric_folder(fabric_folder)), _lifeline(connect_to_daemon(_folder.get())),
      _joined(join(_lifeline.get(), _arena, !habits.uses_userfaultfd)),
      _fabric(std::move(_joined.file)), _engine(_fabric, _joined.reply.id, *this),
      _regions(_arena, *this, _engine.reach.mapped(), _joined.reply.ways, habits),
      _queues(_regions) {
    _engine.state.memory.process(_engine.self).kernel_nanoseconds.set(0);
    _idle_lines.push_back(open_line());
}

os::unique_fd session::open_line() {
    if (!is_connected()) {
        os::fail(EPIPE); // a later fabric in the same folder would take us for one of its own
    }
    os::unique_fd line = connect_to_daemon(_folder.get());
    call(line.get(), requests::attach{{}, _joined.reply});
    return line;
}

session::borrowed_line::borrowed_line(session& from) : lender(from) {
    std::unique_lock lock{lender._lines_changing};
    if (lender._idle_lines.empty()) {
        try {
            socket = lender.open_line();
            return;
        } catch (const std::system_error&) {
            lender._line_returned.wait(lock, [this] { return !lender._idle_lines.empty(); });
        }
    }
    socket = std::move(lender._idle_lines.back());
    lender._idle_lines.pop_back();
}

session::borrowed_line::~borrowed_line() {
    // Beyond these, a burst of threads would leave its descriptors behind.
    constexpr std::size_t most_kept = 4;
    const std::scoped_lock lock{lender._lines_changing};
    if (lender._idle_lines.size() < most_kept) {
        lender._idle_lines.push_back(std::move(socket));
    }
    lender._line_returned.notify_one();
}

void session::abandon() {
    _abandoned = true;
    _regions.after_fork_in_child();
    memory::worker::forget_after_fork();
    // The daemon takes the closing of the lifeline for the parent's exec.
    _lifeline.reset();
    _arena.close();
    _folder.reset();
    if (const std::unique_lock lock{_lines_changing, std::try_to_lock}) {
        for (os::unique_fd& line : _idle_lines) {
            line.reset();
        }
    }
}

void session::notify(hca::notice object) noexcept {
    struct {
        request_kind kind;
        requests::notify request;
    } message{requests::notify::kind, {}};
    std::memset(static_cast<void*>(&message.request), 0,
                sizeof(message.request)); // with its padding
    message.request.object.host = object.host;
    message.request.object.kind = object.kind;
    message.request.object.index = object.index;
    static_assert(offsetof(decltype(message), request) == sizeof(request_kind));
    const int saved = errno;
    static_cast<void>(os::send_message(_lifeline.get(), std::as_bytes(std::span{&message, 1})));
    errno = saved;
}

void session::weigh_kernel_copies() noexcept {
    memory::process_slot& slot = _engine.state.memory.process(_engine.self);
    const std::uint64_t address = slot.costly_address.get();
    if (address == 0) {
        return;
    }
    slot.costly_address.set(0);
    const int saved = errno;
    int cancellation = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    try {
        _regions.note_kernel_copies(address,
                                    std::chrono::nanoseconds{slot.kernel_nanoseconds.get()});
    } catch (const std::exception&) { // NOLINT(bugprone-empty-catch): the region stays as it is
    }
    pthread_setcancelstate(cancellation, nullptr);
    errno = saved;
}

bool session::suspend_at_once(memory::region_name region) noexcept {
    // Together about as long as a running peer needs for ten megabytes.
    constexpr int attempts = 50;
    for (int left = attempts; left > 0; --left) {
        try {
            ask(requests::suspend{{}, region, true});
            return true;
        } catch (const std::exception&) { // NOLINT(bugprone-empty-catch)
        }
    }
    return false;
}

bool session::is_connected() const noexcept {
    return !os::is_ready(_lifeline.get(), 0);
}

memory::opened_backing session::open_backing(memory::backing_handle backing) {
    auto opened = ask(requests::open_backing{{}, backing});
    return {std::move(opened.file), opened.reply};
}

os::unique_fd session::open_memory(memory::process_id process) {
    return ask(requests::open_memory{{}, process}).file;
}

memory::backing_handle session::share(int file, memory::backing_extent extent) noexcept {
    try {
        return ask(requests::share{{}, extent}, {}, {&file, file >= 0 ? 1U : 0U}).reply;
    } catch (const std::exception&) {
        return memory::backing_handle::none;
    }
}

} // namespace uhca::driver
