#pragma once

#include <set>

namespace uhca::driver {

struct qp_object;

// Hears of every QP of the fabric for as long as it exists. Neither call may throw.
class qp_watcher {
public:
    using registry = std::set<qp_watcher*>;

    explicit qp_watcher(registry& watchers) : _watchers(watchers) { _watchers.insert(this); }
    qp_watcher(const qp_watcher&) = delete;
    qp_watcher& operator=(const qp_watcher&) = delete;
    virtual ~qp_watcher() { _watchers.erase(this); }

    // Both come while nobody else can use the QP.
    virtual void created(qp_object& /*qp*/) {}
    virtual void destroying(qp_object& qp) = 0;

private:
    registry& _watchers;
};

} // namespace uhca::driver
