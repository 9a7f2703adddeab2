// From the QPN in a CQE to its QP, in one step and without a lock.
#pragma once

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <mutex>

namespace uhca::provider {

struct queue_pair;

class qp_table {
public:
    // The low bits of a QPN index the device's table, whose size is a power of two.
    explicit qp_table(std::uint32_t entries);

    // The QP that has this QPN's index, if any. The caller holds the lock of the CQ that named it.
    [[nodiscard]] queue_pair* at(std::uint32_t qpn) const {
        return entry(qpn).load(std::memory_order_acquire);
    }

    void insert(queue_pair& qp);
    // For a QP that the device has destroyed. Also discards its completions.
    void remove(queue_pair& qp);

private:
    struct free_memory {
        void operator()(queue_pair** memory) const { std::free(static_cast<void*>(memory)); }
    };

    [[nodiscard]] std::atomic_ref<queue_pair*> entry(std::uint32_t qpn) const {
        return std::atomic_ref{_entries.get()[qpn & _mask]};
    }
    void replace(std::uint32_t qpn, queue_pair* successor);

    const std::unique_ptr<queue_pair*, free_memory> _entries;
    const std::uint32_t _mask;
    std::mutex _mutex;
};

} // namespace uhca::provider
