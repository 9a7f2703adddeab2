#include "pool/eal.h"

#include "os/file.h"

#include <csignal>
#include <filesystem>
#include <fmt/format.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_lcore.h>
#include <sched.h>
#include <unistd.h>
#include <vector>

namespace uhca::pool {
namespace {

// The EAL pins the thread that starts it, and creates a thread that must get none of the
// program's signals.
class borrowed_thread {
public:
    borrowed_thread() {
        os::checked(sched_getaffinity(0, sizeof _cpus, &_cpus), "cannot read the CPU affinity");
        sigset_t all;
        sigfillset(&all);
        pthread_sigmask(SIG_BLOCK, &all, &_blocked);
    }
    borrowed_thread(const borrowed_thread&) = delete;
    borrowed_thread& operator=(const borrowed_thread&) = delete;
    ~borrowed_thread() {
        sched_setaffinity(0, sizeof _cpus, &_cpus);
        pthread_sigmask(SIG_SETMASK, &_blocked, nullptr);
    }

private:
    cpu_set_t _cpus{};
    sigset_t _blocked{};
};

// The EAL makes dpdk/PREFIX even when it has nothing to put there. Only empty folders go.
void remove_runtime_folders() {
    const std::filesystem::path folder = rte_eal_get_runtime_dir();
    rmdir(folder.c_str());
    rmdir(folder.parent_path().c_str());
}

// Returns 0 or an errno value.
int start_eal() {
    // Static, because the EAL keeps pointers into its arguments.
    static std::vector<std::string> words{
        "uhca-pool",
        "--no-huge",
        "-m256", // untouched until used; a ring takes 8 to 16 bytes for each buffer
        "--no-shconf",
        "--no-pci",
        "--no-telemetry",
        "--iova-mode=va",
        "--log-level=critical",
        fmt::format("--lcores=0@{}", sched_getcpu()),
        fmt::format("--file-prefix=uhca-{}", getpid()),
    };
    std::vector<char*> argv;
    argv.reserve(words.size() + 1);
    for (std::string& word : words) {
        argv.push_back(word.data());
    }
    argv.push_back(nullptr);

    const borrowed_thread caller;
    const bool started = rte_eal_init(static_cast<int>(words.size()), argv.data()) >= 0;
    const int error = rte_errno != 0 ? rte_errno : EIO;
    remove_runtime_folders();
    return started ? 0 : error;
}

} // namespace

void require_eal() {
    // The EAL cannot be started twice, so the first outcome stands.
    static const pid_t owner = getpid();
    if (getpid() != owner) {
        os::fail(EPERM, "a forked child shares its parent's DPDK heap, so it cannot have pools");
    }
    static const int error = rte_lcore_count() != 0 ? 0 : start_eal();
    if (error != 0) {
        os::fail(error, "DPDK's EAL did not start");
    }
}

} // namespace uhca::pool
