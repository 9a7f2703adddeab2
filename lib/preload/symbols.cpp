// UCX, Open MPI and libfabric keep registrations cached, and learn of unmapping by overwriting the
// code of whatever dlsym(RTLD_DEFAULT) calls munmap. That must be libc's function: overwriting our
// wrapper would hide the program's calls from us, and the calls inside free() from them.

#include "preload/wrapper.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace {

using look_up = void* (*)(void*, const char*);

look_up next_dlsym() {
    static constinit std::atomic<look_up> found{};
    look_up next = found.load(std::memory_order_relaxed);
    if (next == nullptr) {
        next = reinterpret_cast<look_up>(dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34"));
        found.store(next, std::memory_order_relaxed);
    }
    return next;
}

// Null unless `name` is a memory call whose first definition is ours.
[[gnu::noinline]] void* hidden_by_us(const char* name) {
    constexpr std::array patched{"mmap", "mmap64", "munmap", "mremap", "madvise", "shmdt"};
    if (std::ranges::none_of(patched,
                             [name](const char* each) { return std::strcmp(name, each) == 0; })) {
        return nullptr;
    }
    Dl_info first{};
    Dl_info self{};
    dladdr(next_dlsym()(RTLD_DEFAULT, name), &first);
    dladdr(&uhca::preload::habits, &self);
    return first.dli_fbase == self.dli_fbase ? next_dlsym()(RTLD_NEXT, name) : nullptr;
}

} // namespace

// libc's answer depends on the return address, so the last call has to be a jump.
// NOLINTNEXTLINE: the name and signature are libc's.
UHCA_WRAPPER void* dlsym(void* handle, const char* name) {
    if (void* hidden = handle == RTLD_DEFAULT ? hidden_by_us(name) : nullptr) {
        return hidden;
    }
    return next_dlsym()(handle, name);
}
