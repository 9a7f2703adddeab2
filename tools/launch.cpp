#include "launch.h"

#include "os/file.h"
#include "reachability.h"
#include "text.h"

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fmt/core.h>
#include <sstream>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

namespace uhca::tool {
namespace {

constexpr int cannot_run_status = 126;
constexpr int not_found_status = 127;

// All but those of job control, which must stop us along with the command.
sigset_t relayed_signals() {
    sigset_t signals;
    sigfillset(&signals);
    for (const int stopping : {SIGTSTP, SIGTTIN, SIGTTOU}) {
        sigdelset(&signals, stopping);
    }
    return signals;
}

// A terminal signals the whole process group, but its hang-up goes to the session's leader alone.
bool reached_command_too(const siginfo_t& signal) {
    if (signal.si_code != SI_KERNEL) {
        return false;
    }
    if (signal.si_signo == SIGHUP || signal.si_signo == SIGCONT) {
        return getsid(0) != getpid();
    }
    return signal.si_signo == SIGINT || signal.si_signo == SIGQUIT || signal.si_signo == SIGWINCH;
}

// execvp also reports EACCES for a missing program if some folder of PATH is closed to the user.
bool is_missing(const std::string& program, int error) {
    const char* path = std::getenv("PATH");
    if (error != EACCES || path == nullptr || program.find('/') != std::string::npos) {
        return error == ENOENT;
    }
    std::istringstream folders{path};
    for (std::string folder; std::getline(folders, folder, ':');) {
        if (access((std::filesystem::path{folder} / program).c_str(), F_OK) == 0) {
            return false;
        }
    }
    return true;
}

} // namespace

void execute(command_line command) {
    if (const std::optional<std::string> why = why_unreachable(command.front())) {
        complain(*why);
    }
    execvp(command.front(), command.data());
    const int error = errno;
    if (is_missing(command.front(), error)) {
        complain(fmt::format("the command '{}' was not found; check its name and PATH",
                             command.front()));
        _exit(not_found_status);
    }
    complain(fmt::format("the command '{}' cannot run ({}); name an executable file",
                         command.front(), std::strerror(error)));
    _exit(cannot_run_status);
}

int supervise(command_line command) {
    const sigset_t relayed = relayed_signals();
    sigset_t callers_mask;
    sigprocmask(SIG_BLOCK, &relayed, &callers_mask);
    // While SIGCHLD is ignored, the kernel discards a child's status.
    const auto callers_handler = std::signal(SIGCHLD, SIG_DFL);

    const pid_t parent = getpid();
    const pid_t child = os::checked(fork(), "cannot start the command");
    if (child == 0) {
        // SIGKILL is the one fatal signal that we cannot relay.
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() != parent) {
            raise(SIGKILL);
        }
        std::signal(SIGCHLD, callers_handler);
        sigprocmask(SIG_SETMASK, &callers_mask, nullptr);
        execute(command);
    }

    int status = 0;
    while (waitpid(child, &status, WNOHANG) == 0) {
        siginfo_t signal{};
        if (sigwaitinfo(&relayed, &signal) > 0 && signal.si_signo != SIGCHLD &&
            !reached_command_too(signal)) {
            kill(child, signal.si_signo);
        }
    }
    return status;
}

void end_like(int status) {
    if (WIFEXITED(status)) {
        std::exit(WEXITSTATUS(status));
    }
    const int fatal = WTERMSIG(status);
    prctl(PR_SET_DUMPABLE, 0); // our core file would overwrite the command's
    std::signal(fatal, SIG_DFL);
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, fatal);
    sigprocmask(SIG_UNBLOCK, &only, nullptr);
    raise(fatal);
    std::exit(128 + fatal); // the first process of a PID namespace survives its own signals
}

} // namespace uhca::tool
