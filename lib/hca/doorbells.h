// The engine's entries for a member: its doorbells, and the provider's hooks. Numbers that are not
// the caller's own are ignored, as a card ignores those of another UAR.
#pragma once

#include "hca/device.h"
#include "hw/doorbell.h"

namespace uhca::hca {

void ring(device& dev, host& on, hw::uar_register target, hw::doorbell bell);

void do_chores(device& dev);
// The one chore that commands do as well, for a process that never polls.
void drop_stale_views(device& dev);

[[nodiscard]] const void* place_deferred(device& dev, host& on, std::uint32_t cqn,
                                         std::uint32_t position);

void receives_posted(device& dev, host& on, std::uint32_t qpn);

} // namespace uhca::hca
