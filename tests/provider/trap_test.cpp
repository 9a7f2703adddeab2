// The trapped UAR page by itself.
#include "driver/trapped_uar.h"
#include "support/verbs.h"

#include <gtest/gtest.h>
#include <sys/mman.h>

namespace uhca::test {
namespace {

// Stored little-endian, this is the doorbell {0x11223344, 0x55667788}.
constexpr std::uint64_t sample = 0x8877665544332211;

// A trapped page that counts its doorbells, and keeps the last.
class counting_page {
public:
    counting_page() : _page(static_cast<std::byte*>(driver::map_trapped_uar(context(), ring))) {}
    ~counting_page() { munmap(_page, page_bytes); }
    counting_page(const counting_page&) = delete;
    counting_page& operator=(const counting_page&) = delete;

    [[nodiscard]] hw::model_context* context() {
        return reinterpret_cast<hw::model_context*>(this);
    }
    [[nodiscard]] std::byte* at(std::size_t offset) const { return _page + offset; }
    void store(std::size_t offset, std::uint64_t value = sample) const {
        asm volatile("mov %1, (%0)" : : "r"(at(offset)), "r"(value) : "memory");
    }

    std::atomic<std::uint64_t> count = 0;
    std::atomic<std::uint64_t> sum = 0; // of word1
    std::atomic<std::uint64_t> last = 0;
    std::atomic<hw::uar_register> last_target{};
    std::atomic<const void*> last_frame = nullptr;

private:
    static void ring(hw::model_context* context, hw::uar_register target,
                     hw::doorbell words) noexcept {
        auto& self = *reinterpret_cast<counting_page*>(context);
        ++self.count;
        self.sum += words.word1;
        self.last = std::uint64_t{words.word0} << 32 | words.word1;
        self.last_target = target;
        self.last_frame = __builtin_frame_address(0);
        errno = EDOM;
    }

    std::byte* _page;
};

// Runs one store of `sample` to offset 0x10. The instruction after it must run too, from its start.
#define EXPECT_RINGS(instructions)                                                                 \
    {                                                                                              \
        page.last = 0;                                                                             \
        int after = 0;                                                                             \
        asm volatile("mov %%rdi, %%r12; mov %%rdi, %%r13; mov %%rsi, %%r9; xor %%ecx, %%ecx;"      \
                     "movq %%rsi, %%xmm1; movq %%rsi, %%xmm9;" instructions "; mov $77, %0"        \
                     : "=a"(after)                                                                 \
                     : "D"(page.at(0x10)), "S"(sample)                                             \
                     : "rcx", "r9", "r12", "r13", "xmm1", "xmm9", "memory", "cc");                 \
        EXPECT_EQ(page.last, 0x1122334455667788) << (instructions);                                \
        EXPECT_EQ(after, 77) << (instructions);                                                    \
    }

TEST(Trap, DecodesEveryWayOfAddressing) {
    counting_page page;
    EXPECT_RINGS("mov %%rsi, (%%rdi)");
    EXPECT_RINGS("mov %%r9, (%%r12)");
    EXPECT_RINGS("mov %%r9, (%%r13)");
    EXPECT_RINGS("sub $0x10, %%r13; mov %%rsi, 0x10(%%r13)");
    EXPECT_RINGS("sub $0x1000, %%r12; mov %%rsi, 0x1000(%%r12)");
    EXPECT_RINGS("mov %%rsi, (%%rdi, %%rcx, 8)");
    EXPECT_RINGS("mov %%rsi, 0(, %%rdi, 1)");
    EXPECT_RINGS(".byte 0x2e, 0x2e; mov %%rsi, (%%rdi)");
    EXPECT_EQ(page.count, 8);
}

TEST(Trap, DecodesEveryKindOfStore) {
    counting_page page;
    EXPECT_RINGS("movnti %%rsi, (%%rdi)");
    EXPECT_RINGS("movq %%xmm1, (%%rdi)");
    EXPECT_RINGS("movq %%xmm9, (%%r13)");
    EXPECT_RINGS(".byte 0x66, 0x48, 0x0f, 0x7e, 0x0f"); // the other movq %xmm1, (%rdi)
    EXPECT_RINGS("movsd %%xmm9, (%%rdi)");
    EXPECT_RINGS("movlps %%xmm1, (%%rdi)");
    EXPECT_RINGS("movlpd %%xmm1, (%%rdi)");
    EXPECT_RINGS("pslldq $8, %%xmm1; movhps %%xmm1, (%%rdi)");
    EXPECT_RINGS("pslldq $8, %%xmm9; movhpd %%xmm9, (%%rdi)");
    if (__builtin_cpu_supports("avx2")) { // and so movbe
        EXPECT_RINGS("vmovq %%xmm9, (%%rdi)");
        EXPECT_RINGS("vmovsd %%xmm1, (%%r12)");
        EXPECT_RINGS("bswap %%r9; movbe %%r9, (%%rdi)");
    }
    asm volatile("movq $-2, (%0)" : : "r"(page.at(0x20)) : "memory");
    EXPECT_EQ(page.last, 0xfeffffffffffffff);
    EXPECT_EQ(page.last_target, hw::uar_register::cq);
}

TEST(Trap, PreservesErrno) {
    const counting_page page;
    errno = EXDEV;
    page.store(0x18);
    EXPECT_EQ(errno, EXDEV);
    EXPECT_EQ(page.last_target, hw::uar_register::receive);
}

TEST(Trap, IgnoresStoresBesideTheRegistersAndAfterTheContextIsGone) {
    counting_page page;
    const counting_page other;
    page.store(0x28);
    driver::forget_trapped_uars(page.context());
    page.store(0x10);
    other.store(0x10);
    EXPECT_EQ(page.count, 0);
    EXPECT_EQ(other.count, 1);
}

TEST(Trap, LosesNoDoorbellAmongThreads) {
    constexpr std::uint64_t threads = 4;
    constexpr std::uint64_t each = 2000;
    const counting_page page;
    {
        std::vector<std::jthread> ringers;
        while (ringers.size() < threads) {
            ringers.emplace_back([&] {
                for (std::uint64_t number = 1; number <= each; ++number) {
                    page.store(0x10, hw::be64{number}.stored());
                }
            });
        }
    }
    EXPECT_EQ(page.count, threads * each);
    EXPECT_EQ(page.sum, threads * each * (each + 1) / 2);
}

TEST(Trap, RingsOnTheOrdinaryStackOfAThreadWithAnAlternateOne) {
    const counting_page page;
    const pages memory{16 * page_bytes};
    const stack_t alternate{.ss_sp = memory.span().data(), .ss_size = memory.span().size()};
    stack_t previous{};
    ASSERT_EQ(sigaltstack(&alternate, &previous), 0);
    page.store(0x10);
    ASSERT_EQ(sigaltstack(&previous, nullptr), 0);

    const std::ptrdiff_t depth = static_cast<const std::byte*>(__builtin_frame_address(0)) -
                                 static_cast<const std::byte*>(page.last_frame.load());
    EXPECT_GT(depth, 0);
    EXPECT_LT(depth, page_bytes);
}

void set_fault_handler(void (*handler)(int), int flags = 0) {
    struct sigaction action{};
    action.sa_handler = handler;
    action.sa_flags = flags;
    driver::exchange_fault_action(&action, nullptr);
}

void complain(int /*signal*/) {
    std::fputs("handled\n", stderr);
}

// Each statement runs in a child, which has a trapped page and no handler of the program's.
#define EXPECT_DIES_OF_SIGSEGV(statement, output)                                                  \
    EXPECT_EXIT(                                                                                   \
        {                                                                                          \
            counting_page page;                                                                    \
            set_fault_handler(SIG_DFL);                                                            \
            statement;                                                                             \
        },                                                                                         \
        testing::KilledBySignal(SIGSEGV), output)

TEST(TrapDeathTest, OtherFaultsTakeTheirDefaultCourse) {
    EXPECT_DIES_OF_SIGSEGV(raise(SIGSEGV), "^$");
    EXPECT_DIES_OF_SIGSEGV(driver::forget_trapped_uar(page.at(0), 1); page.store(0x10), "^$");
    EXPECT_DIES_OF_SIGSEGV(asm volatile("movl $1, (%0)" : : "r"(page.at(0x10))),
                           "^uhca: .* other than a 64-bit store\n$");
}

TEST(TrapDeathTest, OneShotHandlerRunsOnce) {
    EXPECT_DIES_OF_SIGSEGV(set_fault_handler(complain, static_cast<int>(SA_RESETHAND));
                           driver::forget_trapped_uar(page.at(0), 1);
                           page.store(0x10), "^handled\n$");
}

TEST(TrapDeathTest, IgnoringTheSignalDoesNotHideAFault) {
    EXPECT_DIES_OF_SIGSEGV(set_fault_handler(SIG_IGN); raise(SIGSEGV); complain(0);
                           driver::forget_trapped_uar(page.at(0), 1);
                           page.store(0x10), "^handled\n$");
}

} // namespace
} // namespace uhca::test
