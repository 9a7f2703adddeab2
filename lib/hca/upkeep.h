// The engine's entries for the daemon: work that had to wait, and what a dead member left half
// done.
#pragma once

#include "hca/device.h"

#include <optional>

namespace uhca::hca {

using next_visit = std::optional<std::chrono::nanoseconds>;

// Goes on with a QP's waiting sends, and says when to call again. `hurry` has it try even while
// the owner is trying too.
[[nodiscard]] next_visit resume_sends(device& dev, host& on, qp& pair, bool hurry);

// Each frees what `dead` held in one object, and returns whether there was anything. CQs come
// first: their journals write to queues that must stay held until then.
[[nodiscard]] bool recover(device& dev, host& on, cq& queue, process_id dead);
[[nodiscard]] bool recover(device& dev, host& on, srq& shared, process_id dead);
[[nodiscard]] bool recover(device& dev, host& on, qp& pair, process_id dead);
void release_atomic_words(host& on, process_id dead);

} // namespace uhca::hca
