// How the preload knows a completion channel or an asynchronous event file once the daemon, which
// held its other end, has gone: by these bits of the pipe's mode, which no ordinary pipe has.
#pragma once

#include <sys/stat.h>

namespace uhca::names {

inline constexpr mode_t event_pipe = S_IRUSR | S_IWUSR | S_ISVTX;
// Cleared by the reader that takes the IBV_EVENT_DEVICE_FATAL.
inline constexpr mode_t owes_fatal_event = S_IXUSR;

} // namespace uhca::names
