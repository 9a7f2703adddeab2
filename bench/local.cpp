#include "local.h"

#include "installation.h"
#include "os/names.h"
#include "run.h"

#include <algorithm>
#include <csignal>
#include <cstring>
#include <fmt/core.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

namespace uhca::bench {
namespace {

// The server's status when it blames the client.
constexpr int abandoned_status = 3;

bool is_on_fabric() {
    const char* preloaded = std::getenv("LD_PRELOAD");
    return preloaded != nullptr && std::strstr(preloaded, names::preload_library) != nullptr &&
           std::getenv(names::fabric_variable) != nullptr;
}

void run_pinned(const settings& chosen, bool is_client, os::unique_fd socket, report& output) {
    if (!chosen.cpus.empty()) {
        const unsigned cpu = chosen.cpus.at(is_client ? 0 : 1);
        cpu_set_t only;
        CPU_ZERO(&only);
        CPU_SET(cpu, &only);
        const std::string failure = fmt::format("cannot run on CPU {} (--cpus)", cpu);
        os::checked(sched_setaffinity(0, sizeof(only), &only), failure.c_str());
    }
    run_end(chosen, is_client, [&] { return channel{std::move(socket)}; }, output);
}

[[noreturn]] void serve(settings chosen, os::unique_fd socket, const os::unique_fd& complaints) {
    chosen.progress_seconds = 0;
    try {
        report silence;
        run_pinned(chosen, false, std::move(socket), silence);
    } catch (const std::exception& error) {
        std::ignore = write(complaints.get(), error.what(), std::strlen(error.what()));
        const bool abandoned = dynamic_cast<const peer_error*>(&error) != nullptr;
        std::_Exit(abandoned ? abandoned_status : EXIT_FAILURE);
    }
    std::exit(EXIT_SUCCESS);
}

class server_process {
public:
    server_process(pid_t pid, os::unique_fd complaints)
        : _pid(pid), _complaints(std::move(complaints)) {}
    server_process(const server_process&) = delete;
    server_process& operator=(const server_process&) = delete;
    ~server_process() {
        if (_pid != 0) {
            kill(_pid, SIGKILL);
            waitpid(_pid, nullptr, 0);
        }
    }

    // Waits for its end, and throws if it failed, unless it blames a client that is `to_blame`.
    void finish(std::chrono::milliseconds limit, bool to_blame) {
        pollfd hang_up{.fd = _complaints.get(), .events = 0};
        if (poll(&hang_up, 1, static_cast<int>(limit.count())) != 1) {
            return;
        }
        std::string complaint(PIPE_BUF, '\0');
        complaint.resize(std::max(read(_complaints.get(), complaint.data(), PIPE_BUF), ssize_t{0}));
        int status = 0;
        waitpid(std::exchange(_pid, 0), &status, 0);
        if (WIFSIGNALED(status)) {
            throw std::runtime_error(
                fmt::format("the server was ended by a signal: {}", strsignal(WTERMSIG(status))));
        }
        if (status != 0 && (!to_blame || WEXITSTATUS(status) != abandoned_status)) {
            throw std::runtime_error("the server failed: " + complaint);
        }
    }

private:
    pid_t _pid;
    os::unique_fd _complaints;
};

} // namespace

void ensure_fabric(const settings& chosen, const std::vector<std::string>& words) {
    if (is_on_fabric() || (chosen.device && machine_has_device(*chosen.device))) {
        return;
    }
    std::vector<std::string> command{uhca_command(), "run", "--private", "--", own_program()};
    if (std::filesystem::path{words.front()}.filename().native().starts_with("ib_")) {
        command.push_back(chosen.tool);
    }
    command.insert(command.end(), words.begin() + 1, words.end());
    std::vector<char*> pointers(command.size() + 1);
    std::ranges::transform(command, pointers.begin(),
                           [](std::string& word) { return word.data(); });
    execv(pointers.front(), pointers.data());
    const int error = errno;
    os::fail(error, fmt::format("cannot start a fabric with '{}'", command.front()));
}

void run_both_ends(const settings& chosen, report& output) {
    std::array<int, 2> pair{};
    os::checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair.data()), "socketpair");
    os::unique_fd clients{pair[0]};
    os::unique_fd servers{pair[1]};
    os::pipe_ends complaints = os::make_pipe();

    std::signal(SIGCHLD, SIG_DFL); // while it is ignored, the kernel discards a child's status
    const pid_t child = os::checked(fork(), "cannot start the server");
    if (child == 0) {
        // Should the client be dead already, the server finds its socket closed.
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        clients.reset();
        serve(chosen, std::move(servers), complaints.write);
    }
    servers.reset();
    complaints.write.reset();

    server_process server{child, std::move(complaints.read)};
    try {
        run_pinned(chosen, true, std::move(clients), output);
    } catch (const peer_error& error) {
        server.finish(std::chrono::seconds{2}, std::strcmp(error.what(), peer_vanished) != 0);
        throw;
    }
    server.finish(chosen.patience(), false);
}

} // namespace uhca::bench
