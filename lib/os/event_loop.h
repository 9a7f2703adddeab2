// The daemon's single thread of control, on Asio.
#pragma once

#include <chrono>
#include <functional>
#include <memory>

namespace asio {
class io_context;
}

namespace uhca::os {

class event_loop {
public:
    using action = std::function<void()>;
    // Dropping it ends the wait at once, also from inside its own action.
    using wait = std::shared_ptr<void>;

    event_loop();
    event_loop(const event_loop&) = delete;
    event_loop& operator=(const event_loop&) = delete;
    ~event_loop();

    // Acts whenever `fd` is readable or broken; for a pipe's write end, once its readers are gone.
    // Makes `fd` non-blocking. Drop the wait before closing it.
    [[nodiscard]] wait watch(int fd, action act);
    [[nodiscard]] wait after(std::chrono::nanoseconds delay, action act);

    // For sockets that Asio itself handles.
    [[nodiscard]] asio::io_context& io();

    // Until stop(), SIGTERM, SIGINT or SIGHUP.
    void run();
    void stop();

private:
    struct context;
    std::unique_ptr<context> _context;
};

} // namespace uhca::os
