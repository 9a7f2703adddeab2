// Sends the directed-route SMPs of one step of a sweep, and says when all have been answered.
#pragma once

#include "subnet/mad_layer.h"
#include "subnet/manager/chart.h"

#include <deque>

namespace uhca::subnet::sm {

struct smp_target {
    const directed_path& path;
    ib::mad_attribute attribute;
    std::uint32_t modifier = 0;

    [[nodiscard]] ib::mad as_mad(ib::mad_method method, const ib::smp_data& data = {}) const;
};

// Empty unless a response came, and reports success.
[[nodiscard]] std::optional<ib::smp_data> attribute_in(const received_mad* response);

class smp_batch {
public:
    using action = std::function<void()>;
    using handler = std::function<void(const ib::smp_data& attribute)>;

    smp_batch(mad_layer& mads, port& seat);

    // The handler is called on success. Anything else counts as a failure.
    void get(smp_target target, handler on_success);
    void set(smp_target target, const ib::smp_data& data, handler on_success);
    // For an SMP that may go unanswered.
    void ask(const ib::mad& request, mad_patience patience, mad_agent::response_handler on_end);

    // Runs `job`, which sends, once few SMPs are under way. That bounds every queue on their way.
    void later(action job);
    // Runs the jobs, and then `next` once nothing is left. That may be at once.
    void then(action next);
    // Drops whatever is queued or under way.
    void abandon();

    // Since the last call.
    [[nodiscard]] bool take_failures() { return std::exchange(_has_failed, false); }
    // How many SMPs have ended, one way or another.
    [[nodiscard]] std::uint32_t activity() const { return _activity; }

private:
    void exchange(const ib::mad& request, handler on_success);
    void proceed();

    mad_layer& _mads;
    port& _seat;
    std::unique_ptr<mad_agent> _agent;
    std::deque<action> _jobs;
    action _next;
    std::size_t _under_way = 0;
    std::uint32_t _activity = 0;
    bool _has_failed = false;
};

} // namespace uhca::subnet::sm
