#include "channel.h"

#include "settings.h"

#include <fmt/core.h>
#include <memory>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <thread>

namespace uhca::bench {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

// A script may start both ends at once.
constexpr auto server_start_allowance = 2s;

template <typename Value>
void set_option(const os::unique_fd& socket, int level, int name, Value value) {
    os::checked(setsockopt(socket.get(), level, name, &value, sizeof(value)), "setsockopt");
}

os::unique_fd tcp_socket() {
    return os::unique_fd{os::checked(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket")};
}

// Keep-alives end even an unlimited wait within half a minute of the peer's host vanishing.
channel over_tcp(os::unique_fd socket) {
    set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, 10);
    set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 5);
    set_option(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, 30'000);
    return channel{std::move(socket)};
}

} // namespace

std::string channel::exchange(std::string_view ours, limit patience) {
    // Every message is far smaller than the socket's buffer, and the last one has been answered.
    if (send(_socket.get(), ours.data(), ours.size(), MSG_NOSIGNAL) != std::ssize(ours)) {
        throw peer_error(peer_vanished);
    }
    std::string theirs(ours.size(), '\0');
    for (std::size_t have = 0; have < theirs.size();) {
        if (!await_news(patience)) {
            throw peer_error(fmt::format("the peer has not answered for {} s; do both ends run "
                                         "the same tool with the same options?",
                                         patience.value_or(0s).count()));
        }
        const ssize_t got = recv(_socket.get(), &theirs[have], theirs.size() - have, 0);
        if (got <= 0) {
            throw peer_error(peer_vanished);
        }
        have += got;
    }
    return theirs;
}

bool channel::has_news() const {
    return os::is_ready(_socket.get(), POLLIN);
}

bool channel::is_closed() const {
    return os::is_ready(_socket.get(), POLLRDHUP);
}

bool channel::await_news(limit patience) const {
    const auto start = steady_clock::now();
    pollfd watched{.fd = _socket.get(), .events = POLLIN};
    while (poll(&watched, 1, patience ? 100 : -1) <= 0) {
        if (patience && steady_clock::now() - start >= *patience) {
            return false;
        }
    }
    return true;
}

os::unique_fd listen_on(std::uint16_t port) {
    os::unique_fd listener = tcp_socket();
    set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);
    const sockaddr_in any{.sin_family = AF_INET, .sin_port = htons(port)};
    if (bind(listener.get(), reinterpret_cast<const sockaddr*>(&any), sizeof(any)) != 0 ||
        listen(listener.get(), 1) != 0) {
        const int error = errno;
        os::fail(error, fmt::format("cannot listen on TCP port {} (-p chooses another)", port));
    }
    return listener;
}

channel accept_client(os::unique_fd listener) {
    const int accepted = accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC);
    os::unique_fd socket{os::checked(accepted, "cannot accept a client")};
    listener.reset();
    return over_tcp(std::move(socket));
}

channel connect_to(const std::string& host, std::uint16_t port, std::chrono::seconds patience) {
    const addrinfo wanted{.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    if (const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &wanted, &found);
        error != 0) {
        throw std::runtime_error(
            fmt::format("cannot find the host '{}': {}", host, gai_strerror(error)));
    }
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> address{found, freeaddrinfo};

    const auto start = steady_clock::now();
    while (true) {
        os::unique_fd socket = tcp_socket();
        set_option(socket, SOL_SOCKET, SO_SNDTIMEO, timeval{.tv_sec = patience.count()});
        if (connect(socket.get(), address->ai_addr, address->ai_addrlen) == 0) {
            return over_tcp(std::move(socket));
        }
        const int error = errno == EINPROGRESS ? ETIMEDOUT : errno;
        if (error != ECONNREFUSED || steady_clock::now() - start > server_start_allowance) {
            os::fail(error, fmt::format("cannot reach a server at {} port {}", host, port));
        }
        std::this_thread::sleep_for(20ms);
    }
}

} // namespace uhca::bench
