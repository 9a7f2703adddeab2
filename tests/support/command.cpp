#include "support/command.h"

#include "support/settings.h"

#include <fcntl.h>
#include <fstream>
#include <spawn.h>
#include <sstream>
#include <sys/mman.h>
#include <unistd.h>

namespace uhca::test {
namespace {

// A file rather than a pipe, so that a talkative program never blocks.
os::unique_fd make_capture() {
    os::unique_fd file{os::checked(memfd_create("output", MFD_CLOEXEC), "memfd_create")};
    os::checked(fcntl(file.get(), F_SETFL, O_APPEND), "fcntl");
    return file;
}

std::string contents_of(const os::unique_fd& capture) {
    std::ostringstream text;
    text << std::ifstream{os::path_of(capture.get())}.rdbuf();
    return text.str();
}

pid_t spawn(arguments words, int out, int err) {
    std::vector<char*> pointers;
    for (std::string& word : words) {
        pointers.push_back(word.data());
    }
    pointers.push_back(nullptr);

    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&files, out, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&files, err, STDERR_FILENO);
    pid_t pid = 0;
    const int error =
        posix_spawnp(&pid, words.at(0).c_str(), &files, nullptr, pointers.data(), environ);
    posix_spawn_file_actions_destroy(&files);
    if (error != 0) {
        os::fail(error, "cannot run " + words[0]);
    }
    return pid;
}

} // namespace

std::ostream& operator<<(std::ostream& stream, const outcome& result) {
    return stream << "status " << result.status << "\nstdout:\n"
                  << result.out << "\nstderr:\n"
                  << result.err;
}

command::command(const arguments& words)
    : _out(make_capture()), _err(make_capture()), _process(spawn(words, _out.get(), _err.get())) {}

std::string command::out() const {
    return contents_of(_out);
}

std::string command::err() const {
    return contents_of(_err);
}

outcome command::finish(clock::duration limit) {
    try {
        const int status = _process.wait(limit);
        return {status, out(), err()};
    } catch (const std::runtime_error& late) {
        throw std::runtime_error(late.what() + ("; it wrote:\n" + out() + err()));
    }
}

outcome run(const arguments& words, clock::duration limit) {
    return command{words}.finish(limit);
}

std::string run_uhca(arguments words) {
    words.insert(words.begin(), uhca_binary());
    const outcome result = run(words);
    if (result.status != 0) {
        throw std::runtime_error("uhca ended with status " + std::to_string(result.status) + ": " +
                                 result.err);
    }
    return result.out;
}

std::string add_host(const std::string& name, const arguments& options) {
    arguments words{"run", "--node", name};
    words.insert(words.end(), options.begin(), options.end());
    words.insert(words.end(), {"--", "true"});
    run_uhca(words);
    return name;
}

} // namespace uhca::test
