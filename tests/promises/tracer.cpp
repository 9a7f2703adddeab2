#include "tracer.h"

#include "os/file.h"
#include "support/settings.h"

#include <algorithm>
#include <csignal>
#include <gtest/gtest.h>
#include <random>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

namespace uhca::test {
namespace {

// Ignored by default, so a mark costs an untraced child nothing.
constexpr int mark_signal = SIGURG;

// The instructions of the stretch, from the last time that all of it was stepped through.
std::vector<std::uintptr_t> route;

#ifdef __x86_64__
std::uintptr_t program_counter(pid_t child) {
    return ptrace(PTRACE_PEEKUSER, child, offsetof(user, regs.rip), nullptr);
}

// A hardware breakpoint, or with 0 none. False if the machine has none.
bool set_breakpoint(pid_t child, std::uintptr_t at) {
    return ptrace(PTRACE_POKEUSER, child, offsetof(user, u_debugreg[0]), at) == 0 &&
           ptrace(PTRACE_POKEUSER, child, offsetof(user, u_debugreg[7]), at != 0 ? 1L : 0L) == 0;
}
#else
std::uintptr_t program_counter(pid_t) {
    return 0;
}

bool set_breakpoint(pid_t, std::uintptr_t) {
    return false;
}
#endif

// The latest of the first `steps` at which the route reaches an instruction for the first time.
std::size_t landmark_before(std::size_t steps) {
    std::size_t at = steps < route.size() ? steps : 0;
    while (at != 0 && &*std::ranges::find(route, route[at]) != &route[at]) {
        --at;
    }
    return at;
}

template <auto Slot>
void mark_next_call(ibv_context* context) {
    static std::remove_reference_t<decltype(context->ops.*Slot)> original;
    original = context->ops.*Slot;
    context->ops.*Slot = [](auto* queue, auto... arguments) {
        queue->context->ops.*Slot = original;
        mark();
        const int result = original(queue, arguments...);
        mark();
        return result;
    };
}

} // namespace

void mark() {
    kill(getpid(), mark_signal);
}

void mark_next_post(ibv_context* context) {
    mark_next_call<&ibv_context_ops::post_send>(context);
}

void mark_next_poll(ibv_context* context) {
    mark_next_call<&ibv_context_ops::poll_cq>(context);
}

tracer::tracer(pid_t child, step_size size) : _child(child), _size(size) {
    os::checked(ptrace(PTRACE_SEIZE, child, nullptr, PTRACE_O_EXITKILL), "PTRACE_SEIZE");
    // A step is three times as fast when it wakes no other core.
    sched_getaffinity(0, sizeof(_cpus), &_cpus);
    cpu_set_t here{};
    CPU_SET(sched_getcpu(), &here);
    sched_setaffinity(0, sizeof(here), &here);
    sched_setaffinity(child, sizeof(here), &here);
}

int tracer::next_stop() const {
    int status = 0;
    os::checked(TEMP_FAILURE_RETRY(waitpid(_child, &status, 0)), "waitpid");
    if (!WIFSTOPPED(status) || WSTOPSIG(status) == SIGSEGV || WSTOPSIG(status) == SIGBUS) {
        throw std::runtime_error("the traced process crashed or ended");
    }
    return WSTOPSIG(status);
}

std::size_t tracer::stop_after(std::size_t steps) {
    while (next_stop() != mark_signal) {
        os::checked(ptrace(PTRACE_CONT, _child, nullptr, nullptr), "PTRACE_CONT");
    }
    std::size_t taken = 0;
    if (steps == all_steps) {
        route.clear();
    } else if (const std::size_t near = landmark_before(steps);
               near != 0 && set_breakpoint(_child, route[near])) {
        // Running most of the way is many times faster than stepping it.
        os::checked(ptrace(PTRACE_CONT, _child, nullptr, nullptr), "PTRACE_CONT");
        const bool arrived = next_stop() != mark_signal;
        set_breakpoint(_child, 0);
        if (!arrived) {
            return 0;
        }
        taken = near;
    }
    for (; taken < steps; ++taken) {
        if (steps == all_steps && _size == step_size::instruction) {
            route.push_back(program_counter(_child));
        }
        if (!step()) {
            break;
        }
    }
    return taken;
}

bool tracer::step() {
    const auto request = _size == step_size::instruction ? PTRACE_SINGLESTEP : PTRACE_SYSCALL;
    os::checked(ptrace(request, _child, nullptr, nullptr), "ptrace");
    return next_stop() != mark_signal;
}

void tracer::release() noexcept {
    if (std::exchange(_attached, false)) {
        sched_setaffinity(0, sizeof(_cpus), &_cpus);
        // This fails if the child has been killed, and its pid is then no longer ours to use.
        if (ptrace(PTRACE_DETACH, _child, nullptr, nullptr) == 0) {
            sched_setaffinity(_child, sizeof(_cpus), &_cpus);
        }
    }
}

void at_each_step(std::size_t samples, const std::function<std::size_t(std::size_t)>& trial) {
    const std::size_t length = trial(all_steps);
    ASSERT_GT(length, samples) << "the traced stretch is too short to be the real one";

    const std::string name = testing::UnitTest::GetInstance()->current_test_info()->name();
    std::mt19937_64 random{seed() ^ std::hash<std::string>{}(name)};
#ifdef __SANITIZE_ADDRESS__
    constexpr bool is_instrumented = true; // most of its steps are then the sanitizer's
#else
    constexpr bool is_instrumented = false;
#endif
    const std::size_t stride = long_run() && !is_instrumented ? 1 : length / samples;
    std::size_t reached = 0;
    for (std::size_t first = 0; first < length && !testing::Test::HasFailure(); first += stride) {
        const std::size_t steps = first + (random() % stride);
        SCOPED_TRACE("interrupted after " + std::to_string(steps) + " of " +
                     std::to_string(length) + " steps");
        try {
            reached += trial(steps) == steps ? 1 : 0;
        } catch (const std::exception& error) {
            FAIL() << error.what();
        }
    }
    // Its path differs a little from one trial to the next, but must not miss most of the steps.
    EXPECT_TRUE(testing::Test::HasFailure() || 2 * reached * stride > length)
        << reached << " trials reached their step";
}

} // namespace uhca::test
