#include "fabric/folder_life.h"

#include "fabric/daemon.h"
#include "fabric/folder.h"
#include "os/message_socket.h"
#include "os/names.h"

#include <array>
#include <chrono>
#include <csignal>
#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

namespace uhca::fabric {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

// All that a daemon inherits.
constexpr int locked_folder_fd = 3;
constexpr int listener_fd = 4;
constexpr int first_free_fd = 5;

// A daemon ends under its own starter only if it crashes or meets `uhca down`.
constexpr int max_starts = 3;

// The lock is held without anyone answering only while a daemon starts or ends.
void repeat_until_done(const fs::path& path, const std::function<bool()>& attempt) {
    const auto deadline = std::chrono::steady_clock::now() + 30s;
    while (!attempt()) {
        if (std::chrono::steady_clock::now() > deadline) {
            throw std::runtime_error(
                fmt::format("the fabric folder '{}' is locked, but no daemon answers; end the "
                            "process that holds it, or set {} to another folder",
                            path.string(), names::fabric_variable));
        }
        std::this_thread::sleep_for(1ms);
    }
}

std::optional<control_connection> connect_to(const folder& home) {
    try {
        return control_connection{home.fd()};
    } catch (const std::system_error& error) {
        const int code = error.code().value();
        if (code == ENOENT || code == ECONNREFUSED || code == EPIPE) {
            return std::nullopt;
        }
        throw;
    }
}

// False if the daemon ended meanwhile.
bool answered(const std::function<void()>& talk) {
    try {
        talk();
        return true;
    } catch (const std::system_error& error) {
        if (error.code() != std::errc::broken_pipe) {
            throw;
        }
        return false;
    }
}

// A preload, ours or another, would stand between the daemon and the real files.
std::vector<char*> environment_without_preloads() {
    std::vector<char*> kept;
    for (char** entry = environ; *entry != nullptr; ++entry) {
        if (!std::string_view{*entry}.starts_with("LD_PRELOAD=")) {
            kept.push_back(*entry);
        }
    }
    kept.push_back(nullptr);
    return kept;
}

// The daemon outlives its starter, so it shares nothing with it: a pipe that it kept open would
// hang the starter's reader, and the terminal's signals would end everyone's fabric.
void spawn_daemon(const folder& home, const os::unique_fd& listener) {
    const auto out_of_the_way = [](int fd) {
        return os::unique_fd{os::checked(fcntl(fd, F_DUPFD_CLOEXEC, first_free_fd), "dup")};
    };
    const os::unique_fd lock_copy = out_of_the_way(home.fd());
    const os::unique_fd listener_copy = out_of_the_way(listener.get());
    std::string program = fs::read_symlink("/proc/self/exe");
    std::string command = daemon_command;
    std::string path = home.path();
    const std::array<char*, 4> arguments{program.data(), command.data(), path.data(), nullptr};
    const std::vector<char*> environment = environment_without_preloads();

    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
        posix_spawn_file_actions_addopen(&files, fd, "/dev/null", O_RDWR, 0);
    }
    posix_spawn_file_actions_adddup2(&files, lock_copy.get(), locked_folder_fd);
    posix_spawn_file_actions_adddup2(&files, listener_copy.get(), listener_fd);
    posix_spawn_file_actions_addclosefrom_np(&files, first_free_fd);
    posix_spawn_file_actions_addchdir_np(&files, "/");

    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    sigset_t signals;
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

    pid_t child = 0;
    const int error = posix_spawn(&child, program.c_str(), &files, &attributes, arguments.data(),
                                  environment.data());
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    if (error != 0) {
        os::fail(error, "cannot start the fabric's daemon");
    }
    TEMP_FAILURE_RETRY(waitpid(child, nullptr, 0)); // it forks and exits
}

// Under the lock. Returns a connection that says nothing, but keeps the daemon from ending when a
// quicker rival has come and gone. Empty if the folder has been removed meanwhile.
os::unique_fd start(const folder& home) {
    const os::unique_fd listener = home.prepare();
    if (!listener) {
        return {};
    }
    try {
        os::unique_fd first = os::connect_in(home.fd(), names::socket);
        spawn_daemon(home, listener);
        return first;
    } catch (...) {
        home.clean();
        throw;
    }
}

} // namespace

void ask(const fs::path& path, const requests& make) {
    repeat_until_done(path, [&] {
        const auto home = folder::open(path);
        if (auto daemon = home ? connect_to(*home) : std::nullopt; home && daemon) {
            return answered([&] { make(home->path(), *daemon); });
        }
        if (home && !home->try_lock()) {
            return false;
        }
        throw std::runtime_error(
            fmt::format("no fabric is running in '{}'; start one with 'uhca up'", path.string()));
    });
}

void start_and_ask(const fs::path& path, const requests& make) {
    int starts = 0;
    repeat_until_done(path, [&] {
        folder::make(path);
        const auto home = folder::open(path);
        if (!home) {
            return false;
        }
        auto daemon = connect_to(*home);
        if (!daemon && home->try_lock()) {
            if (starts == max_starts) {
                home->clean();
                throw std::runtime_error(fmt::format(
                    "the fabric's daemon ends as soon as it starts; check the space in '{}' and "
                    "the limits that 'ulimit -a' shows",
                    home->path().parent_path().string()));
            }
            if (const os::unique_fd first = start(*home)) {
                ++starts;
                daemon = connect_to(*home);
            }
        }
        return daemon && answered([&] { make(home->path(), *daemon); });
    });
}

found stop(const fs::path& path) {
    const auto home = folder::open(path);
    found state = found::nothing;
    repeat_until_done(path, [&] {
        if (!home) {
            return true;
        }
        if (home->try_lock()) {
            if (faccessat(home->fd(), names::socket, F_OK, 0) == 0) {
                state = found::crashed;
            }
            home->clean();
            return true;
        }
        auto daemon = connect_to(*home);
        if (daemon && state == found::running) {
            return true; // someone has started a successor already
        }
        if (daemon && answered([&] { daemon->shut_down(); })) {
            state = found::running;
        }
        return false;
    });
    return state;
}

void become_daemon(const fs::path& path) {
    int listening = 0;
    socklen_t size = sizeof(listening);
    if (getsockopt(listener_fd, SOL_SOCKET, SO_ACCEPTCONN, &listening, &size) != 0 ||
        listening == 0) {
        throw std::runtime_error("uhca starts its daemon itself; use 'uhca up'");
    }
    // The starter becomes the user's command, which expects no child that it did not make.
    if (os::checked(fork(), "fork") != 0) {
        _exit(EXIT_SUCCESS);
    }
    umask(S_IRWXG | S_IRWXO);
    const folder home{os::unique_fd{locked_folder_fd}, path};
    serve(path, os::unique_fd{listener_fd}, [&] { home.clean(); });
    // Not a return: stop() takes the release of the lock for the end of the process.
    std::exit(EXIT_SUCCESS);
}

} // namespace uhca::fabric
