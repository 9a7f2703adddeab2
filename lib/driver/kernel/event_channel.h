#pragma once

#include "os/event_loop.h"
#include "os/file.h"

#include <array>
#include <deque>

namespace uhca::driver {

// A completion channel, or a context's asynchronous events. It is a pipe, so that the program's
// read, poll, O_NONBLOCK and signals need no help.
class event_channel {
public:
    // A completion event is only the handle; an asynchronous one adds its type.
    enum class format : std::uint8_t { completion = 8, asynchronous = 16 };

    event_channel(os::event_loop& loop, format kind, os::unique_fd write_end);

    [[nodiscard]] int file() const { return _pipe.get(); }

    void post(std::uint64_t user_handle, std::uint32_t type = 0);

    // Takes back an object's unread events, and returns how many there were.
    [[nodiscard]] std::uint32_t withdraw(std::uint64_t user_handle);

private:
    using record = std::array<std::uint64_t, 2>;

    void flush();

    os::event_loop& _loop;
    std::size_t _record_bytes;
    os::unique_fd _pipe;
    std::deque<record> _backlog; // what the pipe has no room for
    os::event_loop::wait _retry;
};

} // namespace uhca::driver
