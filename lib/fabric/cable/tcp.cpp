#include "fabric/cable/tcp.h"

#include <asio/io_context.hpp>
#include <asio/ip/tcp.hpp>
#include <cstring>

namespace uhca::fabric::cable {

using asio::ip::tcp;

struct tcp_stream::state {
    state(tcp::socket opened, const tcp::endpoint& far)
        : socket(std::move(opened)), peer(far.address().to_string()) {
        socket.non_blocking(true);
        socket.set_option(tcp::no_delay{true});
    }

    tcp::socket socket;
    std::string peer;
    bool awaits_input = false;
    bool awaits_room = false;
};

struct tcp_listener::state {
    os::event_loop& loop;
    tcp::acceptor acceptor;
    std::function<void(tcp_stream)> on_connection;
    os::event_loop::wait pause{};
};

namespace {

tcp::endpoint endpoint_of(const sockaddr_storage& address) {
    tcp::endpoint made;
    std::memcpy(made.data(), &address, made.capacity());
    return made;
}

void wait_for(const std::shared_ptr<tcp_stream::state>& stream, tcp::socket::wait_type event,
              bool tcp_stream::state::* is_waiting, os::event_loop::action act) {
    if (std::exchange((*stream).*is_waiting, true)) {
        return;
    }
    stream->socket.async_wait(event, [weak = std::weak_ptr{stream}, is_waiting,
                                      act = std::move(act)](std::error_code /*error*/) {
        if (const auto alive = weak.lock()) {
            (*alive).*is_waiting = false;
            act();
        }
    });
}

void accept_next(const std::weak_ptr<tcp_listener::state>& weak) {
    weak.lock()->acceptor.async_accept([weak](std::error_code error, tcp::socket socket) {
        const auto listener = weak.lock();
        if (!listener) {
            return;
        }
        if (error) {
            // Most likely there is no descriptor left, and trying again at once would spin.
            listener->pause =
                listener->loop.after(std::chrono::milliseconds{100}, [weak] { accept_next(weak); });
            return;
        }
        if (const tcp::endpoint peer = socket.remote_endpoint(error); !error) {
            listener->on_connection(
                tcp_stream{std::make_shared<tcp_stream::state>(std::move(socket), peer)});
        }
        accept_next(weak);
    });
}

} // namespace

tcp_stream::tcp_stream(os::event_loop& loop, const sockaddr_storage& peer) {
    const tcp::endpoint far = endpoint_of(peer);
    _state = std::make_shared<state>(tcp::socket{loop.io(), far.protocol()}, far);
    // Asio's own connect() would block, and async_connect() would keep the error to itself.
    if (::connect(descriptor(), far.data(), static_cast<socklen_t>(far.size())) != 0 &&
        errno != EINPROGRESS) {
        throw std::system_error(errno, std::generic_category());
    }
}

int tcp_stream::descriptor() const {
    return _state->socket.native_handle();
}

const std::string& tcp_stream::peer() const {
    return _state->peer;
}

void tcp_stream::when_readable(os::event_loop::action act) {
    wait_for(_state, tcp::socket::wait_read, &state::awaits_input, std::move(act));
}

void tcp_stream::when_writable(os::event_loop::action act) {
    wait_for(_state, tcp::socket::wait_write, &state::awaits_room, std::move(act));
}

tcp_listener::tcp_listener(os::event_loop& loop, const sockaddr_storage& address,
                           std::function<void(tcp_stream)> on_connection)
    : _state(std::make_shared<state>(
          state{loop, tcp::acceptor{loop.io(), endpoint_of(address)}, std::move(on_connection)})) {
    accept_next(_state);
}

std::uint16_t tcp_listener::port() const {
    return _state->acceptor.local_endpoint().port();
}

} // namespace uhca::fabric::cable
