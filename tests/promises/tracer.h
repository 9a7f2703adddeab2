// Stops a child at a chosen step of the product's own code, as a debugger would. The product has no
// hooks for this: what is tested is what is shipped.
#pragma once

#include <cstddef>
#include <functional>
#include <infiniband/verbs.h>
#include <sched.h>
#include <sys/types.h>

namespace uhca::test {

// In the child: one call where the traced stretch begins, and one where it ends.
void mark();
// In the child: makes the next ibv_post_send, or ibv_poll_cq, the traced stretch.
void mark_next_post(ibv_context* context);
void mark_next_poll(ibv_context* context);

enum class step_size { instruction, system_call };

class tracer {
public:
    explicit tracer(pid_t child, step_size size = step_size::instruction);
    tracer(const tracer&) = delete;
    tracer& operator=(const tracer&) = delete;
    ~tracer() { release(); }

    // Leaves the child stopped that many steps after its first mark, or at its second if its path
    // leads there first. Returns `steps`, or in that case fewer.
    std::size_t stop_after(std::size_t steps);
    // False at the second mark.
    bool step();
    // Lets it run on, untraced.
    void release() noexcept;

private:
    [[nodiscard]] int next_stop() const;

    pid_t _child;
    step_size _size;
    cpu_set_t _cpus{};
    bool _attached = true;
};

inline constexpr std::size_t all_steps = ~std::size_t{0};

// `trial(n)` interrupts a stretch after n steps and returns the steps taken. It is called first
// with all_steps, and then with every n in a long run, or else with about `samples` seeded ones.
void at_each_step(std::size_t samples, const std::function<std::size_t(std::size_t)>& trial);

} // namespace uhca::test
