// UAR pages for providers that ring by storing, as they would on a card.
//
// Such a page is never accessible: opening it for a single step would lose other threads'
// doorbells. Each store faults, and a SIGSEGV handler decodes it, rings it and skips it. The
// handler stands in front of the program's own, which still gets every other fault. x86-64 only.
#pragma once

#include "hw/model_link.h"

#include <csignal>
#include <cstddef>

namespace uhca::driver {

// Runs in the storing thread, on that thread's ordinary stack, with all signals blocked.
using ring_function = void (*)(hw::model_context*, hw::uar_register, hw::doorbell) noexcept;

// Maps one page. The first call installs the handler. Throws std::system_error.
[[nodiscard]] void* map_trapped_uar(hw::model_context* context, ring_function ring);

// The context is gone. Its pages stay until the program unmaps them, and stores to them do nothing.
void forget_trapped_uars(hw::model_context* context) noexcept;

// The program is unmapping this range.
void forget_trapped_uar(const void* address, std::size_t length) noexcept;

// Whether the handler is installed, which it then stays.
[[nodiscard]] bool traps_doorbells() noexcept;

// Stands in for sigaction(SIGSEGV) while traps_doorbells(). Either argument may be null.
void exchange_fault_action(const struct sigaction* wanted, struct sigaction* previous) noexcept;

} // namespace uhca::driver
