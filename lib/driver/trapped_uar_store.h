// Decoding the x86-64 instructions that compilers emit for a 64-bit store.
// Source: Intel's Software Developer's Manual, volume 2, chapter 2.
#pragma once

#include <cstdint>
#include <optional>
#include <ucontext.h>

namespace uhca::driver {

struct trapped_store {
    std::uint64_t value; // as a 64-bit load from the target would have read it
    std::uint32_t instruction_bytes;
};

// Empty unless the interrupted instruction is such a store. Reads no byte beyond its end.
[[nodiscard]] std::optional<trapped_store> decode_store(const mcontext_t& machine) noexcept;

} // namespace uhca::driver
