// Other people's text, written so that it stays text.
#pragma once

#include <string>
#include <string_view>

namespace uhca::tool {

// For a terminal: control characters and broken UTF-8 become escapes.
[[nodiscard]] std::string printable(std::string_view text);

// For a POSIX shell: one word, in which nothing is expanded.
[[nodiscard]] std::string shell_quoted(std::string_view text);

// On standard output, at once. Throws if that fails.
void print(const std::string& text);

// One line on standard error.
void complain(std::string_view text);

} // namespace uhca::tool
