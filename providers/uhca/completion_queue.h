// A completion queue. The device produces CQEs; whoever holds `lock` consumes them.
#pragma once

#include "context.h"
#include "device_buffer.h"

#include <atomic>
#include <memory>

namespace uhca::provider {

struct queue_pair;

[[nodiscard]] inline std::uint8_t owner_of(const hw::cqe& entry) {
    return __atomic_load_n(&entry.owner, __ATOMIC_ACQUIRE);
}

[[nodiscard]] constexpr bool is_written(std::uint8_t owner) {
    return (owner & hw::cqe::device_owns) == 0;
}

// After the last read of the entry.
inline void return_to_device(hw::cqe& entry) {
    __atomic_store_n(&entry.owner, hw::cqe::device_owns, __ATOMIC_RELEASE);
}

[[nodiscard]] constexpr bool is_error(const hw::cqe& entry) {
    return entry.opcode >= hw::cqe::receive_error;
}

[[nodiscard]] constexpr bool is_send(const hw::cqe& entry) {
    return is_error(entry) ? entry.opcode == hw::cqe::send_error
                           : (entry.side & hw::cqe::send_side) != 0;
}

// ibv_cq_ex begins with the members of ibv_cq, so every CQ is both.
struct completion_queue : ibv_cq_ex {
    completion_queue(device_context& opened, protection_domain& memory_source, callers kind,
                     ibv_cq_init_attr_ex attributes);

    [[nodiscard]] static completion_queue& of(ibv_cq_ex* cq) {
        return *static_cast<completion_queue*>(cq);
    }
    [[nodiscard]] static completion_queue& of(ibv_cq* cq) {
        return of(reinterpret_cast<ibv_cq_ex*>(cq));
    }

    [[nodiscard]] hw::cqe& at(std::uint32_t position) const { return entries[position & mask]; }

    // Lets the device reuse the entries consumed since the last call.
    template <hw::chip Chip>
    void publish_consumed() {
        const std::uint32_t count = consumed - published.load(std::memory_order_relaxed);
        if (count == 0) {
            return;
        }
        published.store(consumed, std::memory_order_relaxed);
        if constexpr (Chip == hw::chip::arbel) {
            consumer_record.publish(device.link, consumed);
        } else {
            device.link.ring(hw::uar_register::cq,
                             {hw::cq_doorbell::tavor_command(hw::tavor_cq_command::advance) |
                                  hw::cq_doorbell::cqn(number),
                              count - 1});
        }
    }

    // Deletes the unread completions of a QP that the device has reset or destroyed.
    void discard(const queue_pair& qp);
    void resize(std::uint32_t capacity);

    device_context& device;
    hw::cqe* entries = nullptr;
    std::uint32_t mask = 0;
    std::uint32_t consumed = 0;              // free-running
    std::atomic<std::uint32_t> published{0}; // `consumed`, as the device knows it
    std::uint32_t number = 0;
    queue_lock lock;
    const void* next_payload = nullptr; // see model_link::place
    const record consumer_record;
    uhcadv_wc current{}; // between ibv_start_poll and ibv_end_poll

    // Arming has a lock of its own, as programs may arm between those two calls.
    queue_lock arm_lock;
    std::atomic<std::uint32_t> arm_sequence{1};
    const record arm_record;

    const use_of<protection_domain> source;
    std::unique_ptr<device_buffer> buffer;

private:
    [[nodiscard]] std::unique_ptr<device_buffer> make_ring(std::uint32_t size) const;
    void use_ring(std::unique_ptr<device_buffer> ring, std::uint32_t size);
    [[nodiscard]] std::uint32_t count_unread() const;
};

// These two are with the rest of polling.
void add_extended_poll(completion_queue& cq);
[[nodiscard]] int poll_with_ports(completion_queue& cq, int count, uhcadv_wc* completions);

} // namespace uhca::provider
