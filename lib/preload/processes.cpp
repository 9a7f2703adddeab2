// The ways of forking that run no pthread_atfork handlers.

#include "preload/wrapper.h"

#include <cstdarg>
#include <sched.h>

using namespace uhca::preload;

namespace {

struct child_start {
    int (*function)(void*);
    void* argument;
};

int start_child(void* start) {
    runtime()->after_fork_in_child();
    const child_start child = *static_cast<child_start*>(start);
    return child.function(child.argument);
}

} // namespace

// NOLINTBEGIN: the names and signatures are libc's.

UHCA_WRAPPER pid_t _Fork() {
    const uhca::driver::runtime_entries* entries = runtime();
    if (entries == nullptr) {
        return UHCA_NEXT(_Fork)();
    }
    entries->before_fork();
    const pid_t child = UHCA_NEXT(_Fork)();
    (child == 0 ? entries->after_fork_in_child : entries->after_fork_in_parent)();
    return child;
}

UHCA_WRAPPER int clone(int (*function)(void*), void* stack, int flags, void* argument, ...) {
    va_list rest;
    va_start(rest, argument);
    auto* parent_tid = va_arg(rest, pid_t*);
    void* tls = va_arg(rest, void*);
    auto* child_tid = va_arg(rest, pid_t*);
    va_end(rest);
    const uhca::driver::runtime_entries* entries = runtime();
    if (entries == nullptr || function == nullptr || (flags & CLONE_VM) != 0) {
        return UHCA_NEXT(clone)(function, stack, flags, argument, parent_tid, tls, child_tid);
    }
    // A child that shares the descriptors must not close the parent's connections.
    const bool is_apart = (flags & CLONE_FILES) == 0;
    child_start start{function, argument};
    entries->before_fork();
    const int child = UHCA_NEXT(clone)(is_apart ? start_child : function, stack, flags,
                                       is_apart ? &start : argument, parent_tid, tls, child_tid);
    entries->after_fork_in_parent();
    return child;
}

// NOLINTEND
