#include "memory/standstill.h"

#include <charconv>
#include <climits>
#include <filesystem>
#include <optional>
#include <sys/rseq.h>

// libc's own, past the wrappers of the preload and of sanitizers.
// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
extern "C" int __sigaction(int number, const struct sigaction* wanted, struct sigaction* previous);

namespace uhca::memory {
namespace {

// From a system call up to its wrapper's record. A signal handler's frame lies further down.
constexpr std::uint64_t deepest_call = 768;
// For a thread that is on its way into its call, or to the gate.
constexpr int looks_at_a_thread = 20;
constexpr timespec between_looks{.tv_nsec = 50'000};

struct system_call {
    std::array<std::uint64_t, 6> arguments;
    std::uint64_t stack_pointer;
};

// The file has "NUMBER 0xARGUMENT... 0xSP 0xPC" while the thread sleeps in a call. Takes no memory.
std::optional<system_call> read_system_call(const char* path) {
    std::array<char, 256> line{};
    const long file = syscall(SYS_openat, long{AT_FDCWD}, path, long{O_RDONLY | O_CLOEXEC});
    const long size = file < 0 ? 0 : syscall(SYS_read, file, line.data(), line.size());
    if (file >= 0) {
        syscall(SYS_close, file);
    }
    std::string_view rest{line.data(), static_cast<std::size_t>(std::max(size, 0L))};
    std::array<std::uint64_t, 7> words{};
    for (std::uint64_t& word : words) {
        constexpr std::string_view prefix = " 0x";
        const std::size_t at = rest.find(prefix);
        if (at == std::string_view::npos) {
            return std::nullopt;
        }
        rest.remove_prefix(at + prefix.size());
        std::from_chars(rest.begin(), rest.end(), word, 16);
    }
    return std::bit_cast<system_call>(words);
}

// The thread may be leaving the call just now, and sanitizers guard its frames.
__attribute__((no_sanitize("address", "thread"))) parked_call glimpse(const parked_call& record) {
    const auto word = [](const std::uint64_t& at)
                          __attribute__((no_sanitize("address", "thread"))) {
                              return __atomic_load_n(&at, __ATOMIC_RELAXED);
                          };
    return {{word(record.buffer.begin), word(record.buffer.end)},
            word(record.thread_pointer),
            word(record.error_number)};
}

// A signal would run its handler on a parked thread, so each handler gets the gate in front of it.
// These outlive the standstill, since a delivery may be under way when it ends.
std::array<struct sigaction, NSIG> own_handlers{};
std::atomic<parking_lot*> diverting_lot{};

void handle_after_gate(int number, siginfo_t* cause, void* context) {
    diverting_lot.load()->park_quietly({}, [] { return true; });
    const struct sigaction& own = own_handlers.at(number);
    if ((own.sa_flags & SA_SIGINFO) != 0) {
        own.sa_sigaction(number, cause, context);
    } else {
        own.sa_handler(number);
    }
}

constexpr std::uint64_t bit_of(int signal_number) {
    return std::uint64_t{1} << (signal_number - 1);
}

} // namespace

standstill::standstill(parking_lot& lot) : _lot(lot) {
    // The list is made before the gate is armed, since no destructor would run if it threw.
    const std::string self = std::filesystem::read_symlink("/proc/thread-self").filename();
    for (const auto& thread : std::filesystem::directory_iterator{"/proc/self/task"}) {
        if (thread.path().filename() != self) {
            _sleepers.push_back({thread.path() / "syscall"});
        }
    }
    _lot.holder.set(parking_lot::own_thread());
    _lot.gate = gate_state::armed;
    _all_parked = std::ranges::all_of(_sleepers, [this](sleeper& one) { return look_at(one); });
    _lot.disturbed = false;
}

standstill::~standstill() {
    release();
}

bool standstill::look_at(sleeper& thread) const {
    for (int looks = 1; !is_parked(thread); ++looks) {
        if (looks == looks_at_a_thread) {
            return false;
        }
        syscall(SYS_nanosleep, &between_looks, nullptr);
    }
    return true;
}

bool standstill::is_parked(sleeper& thread) const {
    const std::optional<system_call> call = read_system_call(thread.report.c_str());
    if (!call) {
        return false;
    }
    const os::range frames{call->stack_pointer, call->stack_pointer + deepest_call};
    for (const auto& entry : _lot.calls) {
        const parked_call* record = entry.observe();
        if (!frames.contains(os::address_of(record))) {
            continue;
        }
        // A cancelled thread leaves its record behind, so the call must be the recorded one.
        const parked_call seen = glimpse(*record);
        const auto fits = [&](std::uint64_t argument) {
            return argument == os::address_of(&_lot.gate) || seen.buffer.contains(argument);
        };
        if (seen.thread_pointer != 0 && std::ranges::any_of(call->arguments, fits)) {
            thread.stack_pointer = call->stack_pointer;
            thread.call = seen;
            return true;
        }
    }
    return false;
}

bool standstill::leaves_alone(os::range pages, const address_map& map) const {
    return std::ranges::none_of(_sleepers, [&](const sleeper& thread) {
        const auto holders = map.overlapping({thread.stack_pointer, thread.stack_pointer + 1});
        if (holders.empty()) {
            return true;
        }
        // A thread's stack ends at its control block, though the kernel may have merged its
        // mapping with the next.
        const parked_call& call = thread.call;
        os::range stack = holders.front().pages;
        if (os::range{thread.stack_pointer, stack.end}.contains(call.thread_pointer)) {
            stack.end = call.thread_pointer;
        }
        return pages.overlaps(stack) || pages.overlaps(call.buffer) ||
               pages.contains(call.error_number) || pages.contains(call.thread_pointer) ||
               pages.contains(call.thread_pointer + __rseq_offset);
    });
}

bool standstill::freeze() {
    gate_state expected = gate_state::armed;
    if (!_all_parked || !_lot.gate.compare_exchange_strong(expected, gate_state::closed)) {
        return false;
    }
    // A handler that began before the diversion is still running, or has left a trace.
    return _sleepers.empty() ||
           (divert_handlers() &&
            std::ranges::all_of(_sleepers, [this](sleeper& one) { return look_at(one); }) &&
            !_lot.disturbed);
}

bool standstill::divert_handlers() {
    diverting_lot = &_lot;
    for (int number = 1; number < NSIG; ++number) {
        struct sigaction action{};
        if (__sigaction(number, nullptr, &action) != 0 || action.sa_handler == SIG_DFL ||
            action.sa_handler == SIG_IGN) {
            continue;
        }
        own_handlers.at(number) = action;
        action.sa_sigaction = handle_after_gate;
        // An alternate stack might lie in the pages that are moving.
        action.sa_flags = (action.sa_flags | SA_SIGINFO) & ~SA_ONSTACK;
        struct sigaction replaced{};
        __sigaction(number, &action, &replaced);
        if (replaced.sa_handler != own_handlers.at(number).sa_handler) {
            __sigaction(number, &replaced, nullptr); // a running handler has just changed it
            return false;
        }
        _diverted |= bit_of(number);
    }
    return true;
}

void standstill::release() {
    for (int number = 1; _diverted != 0; _diverted &= ~bit_of(number++)) {
        struct sigaction now{};
        // SA_RESETHAND may have taken the diversion away.
        if ((_diverted & bit_of(number)) != 0 && __sigaction(number, nullptr, &now) == 0 &&
            now.sa_sigaction == handle_after_gate) {
            __sigaction(number, &own_handlers.at(number), nullptr);
        }
    }
    _lot.gate = gate_state::open;
    syscall(SYS_futex, &_lot.gate, long{FUTEX_WAKE_PRIVATE}, long{INT_MAX});
}

} // namespace uhca::memory
