// Running other programs. Arguments pass through no shell; to set variables, begin with "env".
#pragma once

#include "support/process.h"

#include <iosfwd>
#include <string>
#include <vector>

namespace uhca::test {

using arguments = std::vector<std::string>;

struct outcome {
    int status; // as a shell gives it
    std::string out;
    std::string err;
};

std::ostream& operator<<(std::ostream& stream, const outcome& result);

// A program in the background, with no input and with its output captured.
class command {
public:
    // Throws if the program cannot be started.
    explicit command(const arguments& words);

    [[nodiscard]] child_process& process() { return _process; }
    // What it has written so far.
    [[nodiscard]] std::string out() const;
    [[nodiscard]] std::string err() const;

    // Throws if it still runs after the limit.
    outcome finish(clock::duration limit = patience);

private:
    os::unique_fd _out;
    os::unique_fd _err;
    child_process _process;
};

outcome run(const arguments& words, clock::duration limit = patience);

// Runs uhca with these arguments and returns its output. Throws unless it succeeds.
std::string run_uhca(arguments words);

// Adds a host to this test's fabric unless it exists, and returns its name.
// `options` are those of `uhca run`, such as {"--model", "tavor"}.
std::string add_host(const std::string& name, const arguments& options = {});

} // namespace uhca::test
