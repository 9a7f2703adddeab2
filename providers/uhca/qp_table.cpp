#include "qp_table.h"

#include "completion_queue.h"
#include "queue_pair.h"

namespace uhca::provider {

// calloc leaves the pages of so large a block untouched until a QP needs them.
qp_table::qp_table(std::uint32_t entries)
    : _entries(static_cast<queue_pair**>(std::calloc(entries, sizeof(void*)))), _mask(entries - 1) {
    require(std::has_single_bit(entries), EPROTO);
    require(_entries != nullptr, ENOMEM);
}

// The entry can still hold a QP that the device has destroyed while its thread waits for events to
// be acknowledged. Whichever thread comes first removes that QP.
void qp_table::insert(queue_pair& qp) {
    const std::scoped_lock guard{_mutex};
    replace(qp.number(), &qp);
}

void qp_table::remove(queue_pair& qp) {
    const std::scoped_lock guard{_mutex};
    if (at(qp.number()) == &qp) {
        replace(qp.number(), nullptr);
    }
}

void qp_table::replace(std::uint32_t qpn, queue_pair* successor) {
    if (queue_pair* const destroyed = at(qpn)) {
        destroyed->discard_completions();
    }
    entry(qpn).store(successor, std::memory_order_release);
}

} // namespace uhca::provider
