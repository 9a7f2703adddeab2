// Running the user's command, so that it looks to its caller as if we were not there.
#pragma once

#include <span>

namespace uhca::tool {

// A program and its arguments, followed in memory by a null pointer, as the tail of argv is.
using command_line = std::span<char* const>;

// Becomes the command, or exits as a shell would: 127 if it is missing, 126 if it cannot run.
[[noreturn]] void execute(command_line command);

// Runs the command as a child that gets our signals, and returns its wait status. Signals are
// still blocked then, so that none can cut the clean-up short.
[[nodiscard]] int supervise(command_line command);

// Ends this process in the way that the wait status describes.
[[noreturn]] void end_like(int status);

} // namespace uhca::tool
