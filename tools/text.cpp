#include "text.h"

#include "os/file.h"

#include <cstdio>
#include <fmt/format.h>

namespace uhca::tool {

std::string printable(std::string_view text) {
    const std::string quoted = fmt::format("{:?}", text);
    return quoted.substr(1, quoted.size() - 2);
}

std::string shell_quoted(std::string_view text) {
    std::string word = "'";
    for (const char character : text) {
        if (character == '\'') {
            word += R"('\'')";
        } else {
            word += character;
        }
    }
    return word + "'";
}

void print(const std::string& text) {
    if (std::fputs(text.c_str(), stdout) == EOF || std::fflush(stdout) == EOF) {
        os::fail(errno, "cannot write to standard output");
    }
}

void complain(std::string_view text) {
    // fmt::print would throw if standard error is closed.
    std::fprintf(stderr, "uhca: %s\n", printable(text).c_str());
}

} // namespace uhca::tool
