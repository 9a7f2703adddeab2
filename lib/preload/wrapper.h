// What all the wrappers share. They run in every process under `uhca run`, at any time, so they
// allocate nothing, take no lock and need no constructor until a device has been opened.
#pragma once

#include "driver/runtime/entries.h"

#include <dlfcn.h>

#define UHCA_WRAPPER extern "C" [[gnu::visibility("default")]]

// The function that this wrapper hides: libc's, or that of the next library that wraps it.
#define UHCA_NEXT(name)                                                                            \
    ([] {                                                                                          \
        static constinit std::atomic<void*> found{};                                               \
        return reinterpret_cast<decltype(&::name)>(uhca::preload::find_next(found, #name));        \
    }())

namespace uhca::preload {

inline void* find_next(std::atomic<void*>& found, const char* name) {
    void* next = found.load(std::memory_order_relaxed);
    if (next == nullptr) {
        next = dlsym(RTLD_NEXT, name);
        found.store(next, std::memory_order_relaxed);
    }
    return next;
}

inline constinit memory::program_habits habits{};
inline constinit std::atomic<const driver::runtime_entries*> loaded_runtime{};

// Makes a call that may sleep, and that stores to no more than `count` items.
template <typename Item, typename Call>
auto parked(const Item* items, std::size_t count, Call call) {
    const std::uint64_t first = os::address_of(items);
    return habits.waiting_threads.park({first, first + (count * sizeof(Item))}, call);
}

// Null until a device has been opened.
[[nodiscard]] inline const driver::runtime_entries* runtime() {
    return loaded_runtime.load(std::memory_order_acquire);
}

// Null, with errno set and the cause on standard error, on failure.
[[nodiscard]] const driver::runtime_entries* load_runtime();

} // namespace uhca::preload
