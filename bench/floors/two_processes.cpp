#include "two_processes.h"

#include "os/file.h"
#include "os/pages.h"

#include <csignal>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>

namespace uhca::floors {

void pin_to(unsigned cpu) {
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(cpu, &only);
    if (sched_setaffinity(0, sizeof only, &only) != 0) {
        os::fail(EINVAL, "cannot run on CPU " + std::to_string(cpu));
    }
}

std::byte* shared_pages(std::size_t bytes) {
    std::byte* pages = os::map_pages(0, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS);
    if (pages == nullptr) {
        os::fail(errno, "cannot map a buffer");
    }
    return pages;
}

double run_both(const settings& given, const std::function<double(int side)>& body) {
    struct sigaction on_child_exit{};
    on_child_exit.sa_flags = SA_SIGINFO | SA_NOCLDSTOP | SA_RESTART;
    on_child_exit.sa_sigaction = [](int, siginfo_t* child, void*) {
        if (child->si_status != 0) {
            _exit(EXIT_FAILURE);
        }
    };
    sigaction(SIGCHLD, &on_child_exit, nullptr);

    const pid_t parent = getpid();
    const pid_t child = os::checked(fork(), "fork");
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() == parent) {
            pin_to(given.cpus[1]);
            body(1);
        }
        _exit(EXIT_SUCCESS);
    }
    pin_to(given.cpus[0]);
    const double result = body(0);
    waitpid(child, nullptr, 0);
    return result;
}

} // namespace uhca::floors
