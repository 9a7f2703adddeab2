// The ways in which the device itself changes a QP's state.
#pragma once

#include "hca/device.h"

namespace uhca::hca {

[[gnu::noinline, gnu::cold]] inline void set_state(qp& pair, hw::qp_state next) {
    std::uint32_t flags = 0;
    do {
        flags = pair.context.flags.load();
        // The two queues fail independently, and the error state outranks the others.
        if (hw::qp_context::state.of(flags) == hw::qp_state::error) {
            return;
        }
    } while (!pair.context.flags.replace(flags, hw::qp_context::state.with(flags, next)));
}

[[nodiscard]] constexpr std::uint32_t bit_of(qp_event event) {
    return 1U << static_cast<unsigned>(event);
}

[[nodiscard]] constexpr bool fails_qp(std::uint32_t event_bits) {
    return event_bits >= bit_of(qp_event::invalid_request);
}

// The event comes before the failure: should this process die after it, the daemon does the rest.
[[gnu::noinline, gnu::cold]] inline void raise(device& dev, host& on, qp& pair, qp_event event) {
    pair.events.atomic().fetch_or(bit_of(event));
    if (fails_qp(bit_of(event))) {
        set_state(pair, hw::qp_state::error);
    }
    dev.notify(on, pair);
}

} // namespace uhca::hca
