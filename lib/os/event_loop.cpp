#include "os/event_loop.h"

#include <asio/io_context.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <asio/post.hpp>
#include <asio/signal_set.hpp>
#include <asio/steady_timer.hpp>

namespace uhca::os {
namespace {

struct watched_file {
    watched_file(asio::io_context& io, int fd, event_loop::action action)
        : file(io, fd), act(std::move(action)) {}
    watched_file(const watched_file&) = delete;
    watched_file& operator=(const watched_file&) = delete;
    ~watched_file() { file.release(); }

    asio::posix::stream_descriptor file;
    event_loop::action act;
};

void wait_on(const std::weak_ptr<watched_file>& weak) {
    if (const auto watched = weak.lock()) {
        watched->file.async_wait(
            asio::posix::stream_descriptor::wait_read, [weak](std::error_code error) {
                if (!error && !weak.expired()) {
                    const event_loop::action act = weak.lock()->act; // it may drop its own wait
                    act();
                    wait_on(weak);
                }
            });
    }
}

} // namespace

struct event_loop::context {
    asio::io_context io{1};
    asio::signal_set signals{io, SIGTERM, SIGINT, SIGHUP};
};

event_loop::event_loop() : _context(std::make_unique<context>()) {}
event_loop::~event_loop() = default;

event_loop::wait event_loop::watch(int fd, action act) {
    auto watched = std::make_shared<watched_file>(_context->io, fd, std::move(act));
    wait_on(watched);
    return watched;
}

event_loop::wait event_loop::after(std::chrono::nanoseconds delay, action act) {
    if (delay.count() <= 0) { // a timer would cost two system calls and an interrupt
        auto posted = std::make_shared<action>(std::move(act));
        asio::post(_context->io, [weak = std::weak_ptr{posted}] {
            if (const auto wanted = weak.lock()) {
                std::exchange(*wanted, {})();
            }
        });
        return posted;
    }
    auto timer = std::make_shared<asio::steady_timer>(_context->io, delay);
    timer->async_wait([weak = std::weak_ptr{timer}, act = std::move(act)](std::error_code error) {
        if (!error && !weak.expired()) {
            act();
        }
    });
    return timer;
}

asio::io_context& event_loop::io() {
    return _context->io;
}

void event_loop::run() {
    _context->signals.async_wait([this](std::error_code, int) { stop(); });
    _context->io.run();
}

void event_loop::stop() {
    _context->io.stop();
}

} // namespace uhca::os
