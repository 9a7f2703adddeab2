// Trapped doorbells are faults. These wrappers keep the trap in front of a SIGSEGV handler that the
// program installs later, and keep threads from blocking that signal, which would make a doorbell
// fatal. Where doorbells are not trapped they change nothing.

#include "os/names.h"
#include "preload/wrapper.h"

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <pthread.h>

using namespace uhca;
using namespace uhca::preload;

namespace {

bool is_trap_set() {
    return runtime() != nullptr && runtime()->traps_doorbells();
}

bool has_value(const char* variable, const char* value) {
    const char* found = std::getenv(variable);
    return found != nullptr && std::strcmp(found, value) == 0;
}

// Threads often block their signals before any device is open, so the settings count too.
const sigset_t* without_faults(const sigset_t* blocked, sigset_t& copy) {
    if (blocked == nullptr || sigismember(blocked, SIGSEGV) != 1 ||
        !(is_trap_set() || has_value(names::provider_variable, "stock") ||
          has_value(names::doorbell_variable, "trap"))) {
        return blocked;
    }
    copy = *blocked;
    sigdelset(&copy, SIGSEGV);
    return &copy;
}

template <typename Next>
int change_mask(Next next, int how, const sigset_t* signals, sigset_t* previous) {
    sigset_t copy;
    return next(how, how == SIG_UNBLOCK ? signals : without_faults(signals, copy), previous);
}

template <typename Next>
sighandler_t change_handler(Next next, int number, sighandler_t handler, unsigned flags) {
    if (number != SIGSEGV || handler == SIG_ERR || !is_trap_set()) {
        return next(number, handler);
    }
    struct sigaction action{};
    action.sa_handler = handler;
    action.sa_flags = static_cast<int>(flags);
    runtime()->exchange_fault_action(&action, &action);
    return action.sa_handler;
}

} // namespace

// NOLINTBEGIN: the names and signatures are libc's.

UHCA_WRAPPER int sigaction(int number, const struct sigaction* wanted, struct sigaction* previous) {
    if (number != SIGSEGV || !is_trap_set()) {
        return UHCA_NEXT(sigaction)(number, wanted, previous);
    }
    runtime()->exchange_fault_action(wanted, previous);
    return 0;
}

UHCA_WRAPPER sighandler_t signal(int number, sighandler_t handler) {
    return change_handler(UHCA_NEXT(signal), number, handler, SA_RESTART);
}

// What `signal` means in a program compiled as strict ISO C.
UHCA_WRAPPER sighandler_t __sysv_signal(int number, sighandler_t handler) {
    return change_handler(UHCA_NEXT(__sysv_signal), number, handler, SA_RESETHAND | SA_NODEFER);
}

UHCA_WRAPPER int sigprocmask(int how, const sigset_t* signals, sigset_t* previous) {
    return change_mask(UHCA_NEXT(sigprocmask), how, signals, previous);
}

UHCA_WRAPPER int pthread_sigmask(int how, const sigset_t* signals, sigset_t* previous) {
    return change_mask(UHCA_NEXT(pthread_sigmask), how, signals, previous);
}

UHCA_WRAPPER int pthread_attr_setsigmask_np(pthread_attr_t* attributes, const sigset_t* blocked) {
    sigset_t copy;
    return UHCA_NEXT(pthread_attr_setsigmask_np)(attributes, without_faults(blocked, copy));
}

// NOLINTEND
