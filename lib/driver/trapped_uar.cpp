#include "driver/trapped_uar.h"

#include "driver/trapped_uar_store.h"

#include <atomic>
#include <cstring>
#include <mutex>
#include <sched.h>
#include <string_view>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <system_error>
#include <unistd.h>

// Mappings and signal masks are changed by raw system calls: libc's may be wrapped, by us or by the
// program.

namespace uhca::driver {

namespace {

constexpr std::uintptr_t page_bytes = 4096;

// The handler walks these without a lock, so they are reused and never freed.
struct trapped_page {
    std::atomic<std::uintptr_t> address; // or one of:
    static constexpr std::uintptr_t unused = 0;
    static constexpr std::uintptr_t claimed = 1;

    std::atomic<hw::model_context*> context;
    ring_function ring;
    trapped_page* next;
};

std::atomic<trapped_page*> pages;
std::atomic<bool> installed;

// The kernel's signal set, as opposed to libc's longer one.
using signal_bits = std::uint64_t;

signal_bits change_mask(int how, signal_bits signals) {
    signal_bits previous = 0;
    syscall(SYS_rt_sigprocmask, how, &signals, &previous, sizeof signals);
    return previous;
}

// What the program has asked to happen on SIGSEGV.
class program_action {
public:
    // The caller has blocked all signals, so that no handler can wait here for its own thread.
    template <typename Change>
    struct sigaction update(Change change) {
        while (_busy.exchange(true, std::memory_order_acquire)) {
            sched_yield();
        }
        const struct sigaction previous = _action;
        change(_action);
        _busy.store(false, std::memory_order_release);
        return previous;
    }

private:
    std::atomic<bool> _busy;
    struct sigaction _action{};
};

program_action on_other_faults;

#ifdef __x86_64__

constexpr signal_bits segv_bit = signal_bits{1} << (SIGSEGV - 1);

signal_bits bits_of(const sigset_t& signals) {
    signal_bits bits = 0;
    std::memcpy(&bits, &signals, sizeof bits);
    return bits;
}

// Does what the kernel would have done without us.
void pass_on(siginfo_t* fault, ucontext_t* interrupted) {
    const struct sigaction action = on_other_faults.update([](struct sigaction& kept) {
        if ((kept.sa_flags & SA_RESETHAND) != 0) {
            kept.sa_handler = SIG_DFL;
        }
    });
    const bool was_sent = fault->si_code <= 0;
    if (action.sa_handler == SIG_IGN && was_sent) {
        return;
    }
    if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) {
        // On return the instruction faults again, or the signal sent here arrives.
        const std::array<std::uint64_t, 4> default_action{};
        syscall(SYS_rt_sigaction, SIGSEGV, &default_action, nullptr, sizeof(signal_bits));
        if (was_sent) {
            syscall(SYS_tgkill, getpid(), gettid(), SIGSEGV);
        }
        return;
    }
    change_mask(SIG_SETMASK, bits_of(interrupted->uc_sigmask) | bits_of(action.sa_mask) |
                                 ((action.sa_flags & SA_NODEFER) != 0 ? 0 : segv_bit));
    if ((action.sa_flags & SA_SIGINFO) != 0) {
        action.sa_sigaction(SIGSEGV, fault, interrupted);
    } else {
        action.sa_handler(SIGSEGV);
    }
}

struct pending_ring {
    ring_function ring;
    hw::model_context* context;
    hw::uar_register target;
    hw::doorbell words;

    static void run(const pending_ring* self) noexcept {
        self->ring(self->context, self->target, self->words);
    }
};

// Calls function(argument) with the stack pointer at `top`.
[[gnu::naked, gnu::noinline]] void call_on_stack(const pending_ring* /*argument*/,
                                                 void (* /*function*/)(const pending_ring*),
                                                 std::uintptr_t /*top*/) {
    asm(R"(push %rbp
           .cfi_adjust_cfa_offset 8
           .cfi_rel_offset %rbp, 0
           mov %rsp, %rbp
           .cfi_def_cfa_register %rbp
           mov %rdx, %rsp
           call *%rsi
           leave
           .cfi_def_cfa %rsp, 8
           ret)");
}

// The handler has to accept the alternate stack, or a program could not catch its stack
// overflowing. That stack may be too small for the engine, though.
void run_on_ordinary_stack(const pending_ring& pending, const ucontext_t& interrupted) {
    const auto is_alternate = [&](std::uintptr_t address) {
        return address - reinterpret_cast<std::uintptr_t>(interrupted.uc_stack.ss_sp) <
               interrupted.uc_stack.ss_size;
    };
    constexpr std::uintptr_t red_zone = 128;
    const auto storing_frame = static_cast<std::uintptr_t>(interrupted.uc_mcontext.gregs[REG_RSP]);
    if (is_alternate(reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0))) &&
        !is_alternate(storing_frame)) {
        call_on_stack(&pending, pending_ring::run,
                      (storing_frame - red_zone) & ~std::uintptr_t{15});
    } else {
        pending_ring::run(&pending);
    }
}

// False if the fault was no doorbell.
bool ring_and_skip(std::uintptr_t address, ucontext_t& interrupted) {
    const trapped_page* page = pages.load();
    while (page != nullptr && page->address.load() != (address & ~(page_bytes - 1))) {
        page = page->next;
    }
    if (page == nullptr || address < page_bytes) {
        return false;
    }
    const std::optional<trapped_store> store = decode_store(interrupted.uc_mcontext);
    if (!store) {
        constexpr std::string_view complaint =
            "uhca: the doorbell page was accessed with something other than a 64-bit store\n";
        syscall(SYS_write, STDERR_FILENO, complaint.data(), complaint.size());
        return false;
    }
    interrupted.uc_mcontext.gregs[REG_RIP] += store->instruction_bytes;

    // Like a card, ignore stores to where there is no register.
    const auto target = static_cast<hw::uar_register>(address % page_bytes);
    hw::model_context* const context = page->context.load();
    if (context != nullptr &&
        (target == hw::uar_register::send || target == hw::uar_register::receive ||
         target == hw::uar_register::cq)) {
        const std::uint64_t words = hw::be64::from_stored(store->value).value();
        run_on_ordinary_stack(
            {page->ring,
             context,
             target,
             {static_cast<std::uint32_t>(words >> 32), static_cast<std::uint32_t>(words)}},
            interrupted);
    }
    return true;
}

void handle_fault(int /*signal*/, siginfo_t* fault, void* context) {
    auto* const interrupted = static_cast<ucontext_t*>(context);
    const int saved_errno = errno;
    const bool rung = fault->si_code == SEGV_ACCERR &&
                      ring_and_skip(reinterpret_cast<std::uintptr_t>(fault->si_addr), *interrupted);
    errno = saved_errno;
    if (!rung) {
        pass_on(fault, interrupted);
    }
}

void install_handler() {
    static std::once_flag once;
    std::call_once(once, [] {
        struct sigaction ours{};
        ours.sa_sigaction = handle_fault;
        ours.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART;
        // sigfillset would leave out libc's own signals, whose frames could overwrite ours.
        std::memset(&ours.sa_mask, 0xff, sizeof ours.sa_mask);

        const signal_bits mask = change_mask(SIG_SETMASK, ~signal_bits{0});
        on_other_faults.update([&](struct sigaction& kept) { sigaction(SIGSEGV, &ours, &kept); });
        installed = true;
        change_mask(SIG_SETMASK, mask);
    });
    // A fault in a thread that blocks SIGSEGV ends the process.
    change_mask(SIG_UNBLOCK, segv_bit);
}

#else

void install_handler() {
    throw std::system_error(ENOTSUP, std::generic_category(), "trapping doorbells needs x86-64");
}

#endif

trapped_page& claim_entry() {
    for (trapped_page* page = pages.load(); page != nullptr; page = page->next) {
        std::uintptr_t expected = trapped_page::unused;
        if (page->address.compare_exchange_strong(expected, trapped_page::claimed)) {
            return *page;
        }
    }
    auto* const page = new trapped_page{trapped_page::claimed, nullptr, nullptr, pages.load()};
    while (!pages.compare_exchange_weak(page->next, page)) {
    }
    return *page;
}

} // namespace

void* map_trapped_uar(hw::model_context* context, ring_function ring) {
    install_handler();
    trapped_page& page = claim_entry();
    const long address =
        syscall(SYS_mmap, nullptr, page_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (address == -1) {
        page.address = trapped_page::unused;
        throw std::system_error(errno, std::generic_category(), "mapping a doorbell page");
    }
    page.ring = ring;
    page.context = context;
    page.address = static_cast<std::uintptr_t>(address);
    return reinterpret_cast<void*>(address);
}

void forget_trapped_uars(hw::model_context* context) noexcept {
    for (trapped_page* page = pages.load(); page != nullptr; page = page->next) {
        hw::model_context* expected = context;
        page->context.compare_exchange_strong(expected, nullptr);
    }
}

void forget_trapped_uar(const void* address, std::size_t length) noexcept {
    for (trapped_page* page = pages.load(); page != nullptr; page = page->next) {
        std::uintptr_t mapped = page->address.load();
        if (mapped >= page_bytes && mapped - reinterpret_cast<std::uintptr_t>(address) < length) {
            page->address.compare_exchange_strong(mapped, trapped_page::unused);
        }
    }
}

bool traps_doorbells() noexcept {
    return installed;
}

void exchange_fault_action(const struct sigaction* wanted, struct sigaction* previous) noexcept {
    // The program's structures are touched only while a fault in them could still be handled.
    const std::optional<struct sigaction> replacement =
        wanted != nullptr ? std::optional{*wanted} : std::nullopt;
    const signal_bits mask = change_mask(SIG_SETMASK, ~signal_bits{0});
    const struct sigaction replaced =
        on_other_faults.update([&](struct sigaction& kept) { kept = replacement.value_or(kept); });
    change_mask(SIG_SETMASK, mask);
    if (previous != nullptr) {
        *previous = replaced;
    }
}

} // namespace uhca::driver
