// Writing CQEs, and the events that they trigger.
#pragma once

#include "hca/device.h"

#include <optional>

namespace uhca::hca {

// Holds a CQ for one completion.
class cq_writer {
public:
    cq_writer() = default;
    cq_writer(device& dev, host& on, cq& queue);

    // False if the CQ is in other hands.
    explicit operator bool() const { return _slot != nullptr; }

    // Reports `entry` and takes `step`, both or neither whenever this process dies. With
    // `ring_tail`, the CQ's ring grows to there and the CQE says that its data is waiting in it.
    void commit(const hw::cqe& entry, bool solicited, const receive_step& step = {},
                std::optional<std::uint32_t> ring_tail = {});

private:
    [[nodiscard]] bool has_room();

    device* _dev = nullptr;
    host* _host = nullptr;
    cq* _cq = nullptr;
    hw::cqe* _slot = nullptr;
    held_claim _held;
};

[[nodiscard]] hw::cqe error_cqe(const qp& pair, bool is_send, hw::syndrome why, std::uint32_t wqe);

// How many CQEs software has read, modulo 2^32. Empty if its record cannot be mapped.
[[nodiscard]] std::optional<std::uint32_t> consumed_from(device& dev, host& on, cq& queue);

// Asks for an event when a CQE at or past `from` exists. `sequence` is Arbel's.
void arm(device& dev, host& on, cq& queue, arming kind, std::uint32_t from,
         std::optional<std::uint8_t> sequence);

void fire_if_due(device& dev, host& on, cq& queue);

// For the daemon, when the holder of the CQ has died.
void finish_interrupted_completion(device& dev, host& on, cq& queue);

} // namespace uhca::hca
