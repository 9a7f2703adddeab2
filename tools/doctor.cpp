// uhca doctor: tries each thing that uhca relies on.

#include "environment.h"
#include "fabric/folder_life.h"
#include "memory/reach.h"
#include "memory/unmap_watch.h"
#include "os/names.h"
#include "subcommand.h"
#include "text.h"

#include <csignal>
#include <fmt/core.h>
#include <linux/membarrier.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/wait.h>

namespace uhca::tool {
namespace {

namespace fs = std::filesystem;

enum class grade : std::uint8_t { ok, slow, limited, broken };

struct finding {
    grade mark;
    std::string text;
};

finding either(bool works, std::string good, grade otherwise, std::string bad) {
    return works ? finding{grade::ok, std::move(good)} : finding{otherwise, std::move(bad)};
}

// In a child, since a trial may change its process for good, or get it killed by a seccomp filter.
bool succeeds_apart(const std::function<bool()>& trial) {
    std::signal(SIGCHLD, SIG_DFL);
    const pid_t child = os::checked(fork(), "fork");
    if (child == 0) {
        _exit(trial() ? 0 : 1);
    }
    int status = 0;
    return waitpid(child, &status, 0) == child && status == 0;
}

finding installation() {
    static_cast<void>(loader_variables(provider::uhca));
    return {grade::ok, fmt::format("the libraries are in {}", installed_libraries().string())};
}

finding fabric_folder() {
    fabric::start_and_ask(inherited_folder(), [](const fs::path&, fabric::control_connection&) {});
    return {grade::ok, fmt::format("a fabric can run in {}", inherited_folder().string())};
}

finding traffic() {
    const std::string self = fs::read_symlink("/proc/self/exe");
    const bool works = succeeds_apart([&] {
        dup2(os::open_file("/dev/null", O_WRONLY).get(), STDOUT_FILENO);
        return execl(self.c_str(), "uhca", "run", "--private", "--", self.c_str(), "bench",
                     "send_bw", "--local", "--verify", "-n", "100", nullptr) == 0;
    });
    return either(works, "two processes exchange checked messages through libibverbs",
                  grade::broken,
                  "two processes cannot exchange messages; see the message above, and check that "
                  "libibverbs1 is installed");
}

finding cores() {
    cpu_set_t allowed;
    os::checked(sched_getaffinity(0, sizeof(allowed), &allowed), "sched_getaffinity");
    const int count = CPU_COUNT(&allowed);
    return either(count > 1,
                  fmt::format("{} CPUs are available; each polling process wants one", count),
                  grade::slow,
                  "with one CPU, two polling processes take turns by the millisecond; allow a "
                  "second CPU, or let the programs wait for events");
}

finding copies_by_pid() {
    static std::uint64_t canary = 0;
    const pid_t parent = getpid();
    return either(
        succeeds_apart([&] { return memory::answers_by_pid(parent, os::address_of(&canary)); }),
        "process_vm_writev reaches other processes", grade::slow,
        "process_vm_writev is refused, so large messages into memory that cannot be "
        "shared go at half speed; set kernel.yama.ptrace_scope=0, or allow the call in "
        "the seccomp profile");
}

finding copies_by_file() {
    static const char kept = 0;
    const os::unique_fd file = os::open_file("/proc/self/mem", O_RDWR);
    char copy = 0;
    return either(pread(file.get(), &copy, 1, static_cast<off_t>(os::address_of(&kept))) == 1,
                  "/proc/self/mem can be passed on, which reaches across PID namespaces",
                  grade::limited,
                  "/proc/self/mem cannot be used, so only process_vm_writev reaches memory that "
                  "cannot be shared; mount /proc writable");
}

finding fences() {
    return either(succeeds_apart([] {
                      return syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED, 0,
                                     0) == 0;
                  }),
                  "membarrier spares each message its locked instructions", grade::slow,
                  "membarrier is refused, so each message takes locks; allow the call in the "
                  "seccomp profile");
}

finding unmap_events() {
    return either(succeeds_apart([] { return static_cast<bool>(memory::unmap_watch::open_own()); }),
                  "userfaultfd reports registered memory that is unmapped", grade::limited,
                  "userfaultfd is refused, so a key outlives memory that free() or a raw system "
                  "call unmaps; allow the call in the seccomp profile");
}

finding settings() {
    for (const char* name :
         {names::ways_variable, names::doorbell_variable, names::provider_variable}) {
        if (const char* value = std::getenv(name); value != nullptr && *value != '\0') {
            return {grade::slow,
                    fmt::format("{} is '{}'; unset it for the fastest path", name, value)};
        }
    }
    return {grade::ok, "no variable turns a fast path off"};
}

finding limits() {
    for (const auto& [resource, flag] : {std::pair{RLIMIT_AS, 'v'}, std::pair{RLIMIT_FSIZE, 'f'}}) {
        if (rlimit limit{}; getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
            return {grade::limited,
                    fmt::format("ulimit -{0} is set, and counts the fabric's sparse "
                                "tables in full; run 'ulimit -{0} unlimited'",
                                flag)};
        }
    }
    return {grade::ok, "address space and file size are unlimited; ulimit -l does not matter"};
}

finding interfaces() {
    return either(succeeds_apart([] {
                      return unshare(CLONE_NEWUSER | CLONE_NEWNET) == 0 &&
                             os::open_file("/dev/net/tun", O_RDWR);
                  }),
                  "'uhca ipoib' can make an interface in a user namespace", grade::limited,
                  "'uhca ipoib' needs root here; allow unprivileged user namespaces, and make "
                  "/dev/net/tun accessible");
}

finding kernel_devices() {
    // Through /sys/./, which the preload of an enclosing 'uhca run' leaves alone.
    std::string found;
    std::error_code absent;
    for (const fs::directory_entry& each :
         fs::directory_iterator{"/sys/./class/infiniband", absent}) {
        found += " " + each.path().filename().string();
    }
    return {grade::ok, found.empty()
                           ? "the kernel has no RDMA device"
                           : "inside 'uhca run', the kernel's devices are hidden:" + found};
}

struct no_options {};

void examine(const no_options& /*chosen*/) {
    constexpr std::array labels{"ok", "slow", "limited", "BROKEN"};
    bool is_broken = false;
    for (const auto check :
         {installation, fabric_folder, traffic, cores, copies_by_pid, copies_by_file, fences,
          unmap_events, settings, limits, interfaces, kernel_devices}) {
        finding found{grade::broken, {}};
        try {
            found = check();
        } catch (const std::exception& error) {
            found.text = error.what();
        }
        is_broken |= found.mark == grade::broken;
        print(fmt::format("{:<8} {}\n", labels.at(static_cast<std::size_t>(found.mark)),
                          printable(found.text)));
    }
    if (is_broken) {
        throw std::runtime_error("programs cannot run on uhca here until what is broken is mended");
    }
}

} // namespace

void add_doctor(const subcommand& uhca) {
    static_cast<void>(
        uhca.add("doctor", "Say what works on this machine, what is slow, and how to mend it")
            .runs(examine));
}

} // namespace uhca::tool
