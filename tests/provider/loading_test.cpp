// Which provider gets the device, and how its doorbells get along with a program's threads and
// signals. These run with our provider, with ours on the trapped page, and with libmthca.
#include "support/command.h"
#include "support/expect.h"
#include "support/peer.h"
#include "support/settings.h"
#include "support/status.h"

#include <csetjmp>
#include <csignal>
#include <dlfcn.h>
#include <filesystem>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <uhca/uhcadv.h>

namespace uhca::test {
namespace {

namespace fs = std::filesystem;

bool wants_stock() {
    const char* const wanted = std::getenv("UHCA_TEST_PROVIDER");
    return wanted != nullptr && std::string_view{wanted} == "stock";
}

bool is_trapped() {
    return wants_stock() || doorbells_trapped();
}

fs::path library_of(const void* function) {
    Dl_info library{};
    must(dladdr(function, &library) == 0 ? ENOENT : 0, "dladdr");
    return fs::canonical(library.dli_fname);
}

TEST(Loading, TheChosenProviderTakesTheDevice) {
    const device hca;
    EXPECT_EQ(library_of(reinterpret_cast<void*>(hca.context()->ops.post_send)).filename(),
              wants_stock() ? "libmthca-rdmav34.so" : "libuhca-rdmav34.so");
    EXPECT_EQ(uhcadv_is_supported(hca.context()->device), !wants_stock());

    const fabric_status fabric = status();
    ASSERT_NE(fabric.process(getpid()), nullptr);
    EXPECT_EQ(fabric.process(getpid())->contexts.at(0).provider, wants_stock() ? "other" : "uhca");

    const endpoint one{hca};
    uhcadv_qp queues{};
    uhcadv_wc completion{};
    EXPECT_EQ(uhcadv_query_qp(one.qp.get(), &queues), wants_stock() ? EOPNOTSUPP : 0);
    EXPECT_EQ(uhcadv_poll_cq(one.cq.get(), 1, &completion), wants_stock() ? -EOPNOTSUPP : 0);
}

TEST(Loading, TheExampleReportsBothPorts) {
    const outcome result = run({EXAMPLE_PROGRAM});
    if (wants_stock()) {
        EXPECT_EQ(result.status, 1) << result;
        EXPECT_NE(result.err.find("a device that the uhca provider drives"), std::string::npos);
        return;
    }
    EXPECT_EQ(result.status, 0) << result;
    for (const char* const expected :
         {"send: success on QP", ", port 1\n", "receive: success on QP", ", port 2\n",
          "received \"across the switch\"\n"}) {
        EXPECT_NE(result.out.find(expected), std::string::npos) << expected << result;
    }
}

// Runs the example with a copy of libibverbs whose file has this name.
outcome with_library_named(const std::string& name) {
    std::string folder = fs::temp_directory_path() / "uhca-libibverbs-XXXXXX";
    must(mkdtemp(folder.data()) == nullptr ? -1 : 0, "mkdtemp");
    fs::copy_file(library_of(dlsym(RTLD_DEFAULT, "ibv_fork_init")), folder + "/" + name);
    fs::create_symlink(name, folder + "/libibverbs.so.1");
    const char* const search_path = std::getenv("LD_LIBRARY_PATH");
    outcome result = run({"env",
                          "LD_LIBRARY_PATH=" + folder +
                              (search_path != nullptr ? std::string{":"} + search_path : ""),
                          EXAMPLE_PROGRAM});
    fs::remove_all(folder);
    return result;
}

TEST(Loading, AnUnknownLibibverbsIsRefusedInOneLine) {
    for (const auto& [name, cause] :
         {std::pair{"libibverbs.so.1.14.35.0", "private ABI of libibverbs 35;"},
          std::pair{"libibverbs.so.1.18.66.0", "private ABI of libibverbs 66;"},
          std::pair{"libibverbs-bundled.so", "cannot tell libibverbs' release"}}) {
        const outcome result = with_library_named(name);
        EXPECT_EQ(result.status, 1) << result;
        EXPECT_TRUE(result.err.starts_with("uhca: ")) << result;
        EXPECT_LT(result.err.find(cause), result.err.find('\n')) << result;
    }
}

TEST(Loading, TheProviderExportsOnlyDirectVerbs) {
    const outcome symbols = run({"nm", "--dynamic", "--defined-only", "--format=just-symbols",
                                 library_of(dlsym(RTLD_DEFAULT, "uhcadv_poll_cq"))});
    ASSERT_NE(symbols.out.find("uhcadv_poll_cq"), std::string::npos) << symbols;
    std::istringstream lines{symbols.out};
    for (std::string name; std::getline(lines, name);) {
        EXPECT_TRUE(name.starts_with("uhcadv_") || name == "UHCA_1.0") << name;
    }
}

// Two QPs that exchange numbered messages.
class conversation {
public:
    explicit conversation(const device& hca) : _sender(hca), _receiver(hca) {
        connect(_sender.qp, _receiver.qp);
    }

    void exchange(std::uint64_t messages = 1) const {
        for (std::uint64_t number = 0; number < messages; ++number) {
            fill(_sender.memory.bytes(0, 32), number);
            _receiver.qp.receive({_receiver.memory.piece(0, 32)}, number);
            _sender.qp.post({.pieces = {_sender.memory.piece(0, 32)}, .id = number});
            ASSERT_TRUE(completes(_sender.cq, IBV_WC_SUCCESS, number));
            ASSERT_TRUE(completes(_receiver.cq, IBV_WC_SUCCESS, number));
            ASSERT_TRUE(holds_pattern(_receiver.memory.bytes(0, 32), number));
        }
    }

private:
    endpoint _sender;
    endpoint _receiver;
};

TEST(Doorbells, ThreadsThatShareAPageLoseNone) {
    const device hca;
    std::vector<std::jthread> threads;
    while (threads.size() < 4) {
        threads.emplace_back([&] { conversation{hca}.exchange(500); });
    }
}

// Each of these changes the whole process, so it runs in one of its own.
void in_child(void (*body)()) {
    peer{[=](const channel&) { body(); }}.join();
}

TEST(Signals, ThreadsMayBlockThemAll) {
    in_child([] {
        sigset_t all;
        sigfillset(&all);
        must(sigprocmask(SIG_BLOCK, &all, nullptr), "sigprocmask");
        std::optional<device> hca;
        const auto [early, main] = channel_pair();
        const std::jthread started_before_opening{[&, &gate = early] {
            gate.await();
            conversation{*hca}.exchange();
        }};
        hca.emplace();
        main.notify();
        std::jthread{[&] {
            must(pthread_sigmask(SIG_SETMASK, &all, nullptr), "pthread_sigmask");
            conversation{*hca}.exchange();
        }}.join();
    });
}

sigjmp_buf recovery;
std::atomic<void*> fault_address;

void recover(int /*signal*/) {
    siglongjmp(recovery, 1); // NOLINT(cert-err52-cpp): the only way out of a fault
}

void note_and_recover(int signal, siginfo_t* fault, void* /*context*/) {
    fault_address = fault->si_addr;
    recover(signal);
}

// Doorbells must pass the program's handler by, and a real fault must reach it.
void ring_then_fault(const device& hca, std::byte* forbidden) {
    const conversation pair{hca};
    std::atomic<bool> rung = false;
    if (sigsetjmp(recovery, 1) == 0) { // NOLINT(cert-err52-cpp)
        pair.exchange();
        rung = true;
        std::atomic_ref{*forbidden}.store(std::byte{1});
        ADD_FAILURE() << "the store did not fault";
    }
    EXPECT_TRUE(rung);
    pair.exchange();
}

TEST(Signals, TheProgramsFaultHandlerWorksWheneverItIsInstalled) {
    in_child([] {
        const pages memory{page_bytes};
        std::byte* const forbidden = memory.span().data();
        must(mprotect(forbidden, page_bytes, PROT_NONE), "mprotect");
        struct sigaction detailed{};
        detailed.sa_sigaction = note_and_recover;
        detailed.sa_flags = SA_SIGINFO;
        must(sigaction(SIGSEGV, &detailed, nullptr), "sigaction");

        const device hca;
        ring_then_fault(hca, forbidden);
        EXPECT_EQ(fault_address, forbidden);

        EXPECT_EQ(signal(SIGSEGV, recover), detailed.sa_handler);
        ring_then_fault(hca, forbidden + 1);
        EXPECT_EQ(fault_address, forbidden);

        struct sigaction previous{};
        must(sigaction(SIGSEGV, &detailed, &previous), "sigaction");
        EXPECT_EQ(previous.sa_handler, recover);
        ring_then_fault(hca, forbidden + 2);
        EXPECT_EQ(fault_address, forbidden + 2);
    });
}

TEST(Signals, AreLeftAloneUnlessDoorbellsAreTrapped) {
    in_child([] {
        const device hca;
        struct sigaction ignore{};
        ignore.sa_handler = SIG_IGN;
        must(sigaction(SIGSEGV, &ignore, nullptr), "sigaction");
        std::array<sighandler_t, 4> in_kernel{};
        syscall(SYS_rt_sigaction, SIGSEGV, nullptr, &in_kernel, sizeof(std::uint64_t));
        EXPECT_EQ(in_kernel[0] != SIG_IGN, is_trapped());

        sigset_t signals;
        sigfillset(&signals);
        must(pthread_sigmask(SIG_BLOCK, &signals, nullptr), "pthread_sigmask");
        must(pthread_sigmask(SIG_BLOCK, nullptr, &signals), "pthread_sigmask");
        EXPECT_EQ(sigismember(&signals, SIGSEGV) == 0, is_trapped());
        EXPECT_EQ(sigismember(&signals, SIGUSR1), 1);
    });
}

} // namespace
} // namespace uhca::test
