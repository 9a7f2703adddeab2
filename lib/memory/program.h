// What the preload tells the registry about the program.
#pragma once

#include "memory/parking.h"

#include <atomic>
#include <cstdint>

namespace uhca::memory {

// A call that changes mappings.
enum class change : std::uint8_t {
    unmap,            // munmap, or a mapping made over it
    rework,           // anything that treats shared and private pages differently
    adjust,           // does no harm to pages that have to stay adopted
    lower_protection, // the same, after which the owner's own stores could fault
};

// What it has been seen to do, also before any device was open.
struct program_habits {
    std::atomic<bool> gives_lasting_advice; // so its mappings may have flags that must be kept
    std::atomic<bool> uses_userfaultfd;
    mutable parking_lot waiting_threads;
};

} // namespace uhca::memory
