#include "tracer.h"

#include "os/file.h"
#include "support/settings.h"

#include <csignal>
#include <gtest/gtest.h>
#include <random>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

namespace uhca::test {
namespace {

// Ignored by default, so a mark costs an untraced child nothing.
constexpr int mark_signal = SIGURG;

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
    while (taken < steps && step()) {
        ++taken;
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
    const std::size_t stride = long_run() ? 1 : length / samples;
    for (std::size_t first = 0; first < length && !testing::Test::HasFailure(); first += stride) {
        const std::size_t steps = first + (random() % stride);
        SCOPED_TRACE("interrupted after " + std::to_string(steps) + " of " +
                     std::to_string(length) + " steps");
        try {
            trial(steps);
        } catch (const std::exception& error) {
            FAIL() << error.what();
        }
    }
}

} // namespace uhca::test
