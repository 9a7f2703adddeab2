// Putting command lines together, and reading what programs and the kernel wrote.
#pragma once

#include "support/command.h"
#include "support/expect.h"

#include <fstream>
#include <sstream>

namespace uhca::test {

[[nodiscard]] inline arguments operator+(arguments front, const arguments& back) {
    front.insert(front.end(), back.begin(), back.end());
    return front;
}

[[nodiscard]] inline verdict succeeded(const outcome& result) {
    return verdict{result.status == 0} << result;
}

[[nodiscard]] inline bool contains(const std::string& text, const std::string& part) {
    return text.find(part) != std::string::npos;
}

// Empty if there is no such file.
[[nodiscard]] inline std::string file_text(const std::string& path) {
    std::ostringstream text;
    text << std::ifstream{path}.rdbuf();
    return text.str();
}

// The value of a "Name:\tvalue" line, other than the first, in a file such as /proc/self/status.
[[nodiscard]] inline std::string field_of(const std::string& path, const std::string& name) {
    const std::string text = file_text(path);
    const std::string label = "\n" + name + ":\t";
    const std::string rest = text.substr(text.find(label)).substr(label.size());
    return rest.substr(0, rest.find('\n'));
}

} // namespace uhca::test
