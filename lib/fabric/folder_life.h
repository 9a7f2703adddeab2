// Reaching, starting and ending the fabric of a folder. Any number of processes may do any of
// these at once. Errors are std::runtime_error, with a text that is fit to show.
#pragma once

#include "fabric/control.h"

#include <filesystem>
#include <functional>

namespace uhca::fabric {

// The daemon is the running program itself, with this argument and then the folder.
inline constexpr const char* daemon_command = "daemon";

// Gets the folder's absolute path. It is called anew whenever the daemon ends under it.
using requests = std::function<void(const std::filesystem::path&, control_connection&)>;

// Makes requests of the running fabric, and fails if there is none.
void ask(const std::filesystem::path& path, const requests& make);

// Starts the fabric first if it is not running. That one stays only for a lease or persist().
void start_and_ask(const std::filesystem::path& path, const requests& make);

enum class found { nothing, running, crashed };

// Ends the fabric, or removes what a crash left of it, and returns when all is gone.
found stop(const std::filesystem::path& path);

// What the program does for daemon_command.
[[noreturn]] void become_daemon(const std::filesystem::path& path);

} // namespace uhca::fabric
