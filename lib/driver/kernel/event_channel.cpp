#include "driver/kernel/event_channel.h"

#include "os/event_pipes.h"

#include <bit>
#include <fcntl.h>
#include <rdma/ib_user_verbs.h>
#include <unistd.h>

namespace uhca::driver {

event_channel::event_channel(os::event_loop& loop, format kind, os::unique_fd write_end)
    : _loop(loop), _record_bytes(static_cast<std::size_t>(kind)), _pipe(std::move(write_end)) {
    os::checked(fcntl(file(), F_SETFL, O_NONBLOCK), "fcntl");
    os::checked(fchmod(file(), names::event_pipe |
                                   (kind == format::asynchronous ? names::owes_fatal_event : 0)),
                "fchmod");
}

void event_channel::post(std::uint64_t user_handle, std::uint32_t type) {
    const ib_uverbs_async_event_desc event{.element = user_handle, .event_type = type};
    _backlog.push_back(std::bit_cast<record>(event));
    flush();
}

std::uint32_t event_channel::withdraw(std::uint64_t user_handle) {
    // A read end of our own, held only briefly: the pipe must break when the program closes its.
    const os::unique_fd read_end = os::open_file(os::path_of(file()), O_RDONLY | O_NONBLOCK);
    if (!read_end) {
        os::fail(errno);
    }
    std::deque<record> unread;
    for (record next{}; read(read_end.get(), next.data(), _record_bytes) > 0;) {
        unread.push_back(next);
    }
    _backlog.insert(_backlog.begin(), unread.begin(), unread.end());
    const std::size_t withdrawn = std::erase_if(
        _backlog, [user_handle](const record& event) { return event[0] == user_handle; });
    flush();
    return static_cast<std::uint32_t>(withdrawn);
}

void event_channel::flush() {
    while (!_backlog.empty()) {
        if (write(file(), _backlog.front().data(), _record_bytes) < 0 && errno == EAGAIN) {
            _retry = _loop.after(std::chrono::milliseconds{5}, [this] { flush(); });
            return;
        }
        _backlog.pop_front();
    }
}

} // namespace uhca::driver
