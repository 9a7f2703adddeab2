#include "channel.h"

#include "settings.h"

#include <fmt/core.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <thread>

namespace uhca::bench {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

class stream final : public carrier {
public:
    explicit stream(os::unique_fd socket) : _socket(std::move(socket)) {}

    // Every message is far smaller than the socket's buffer, and the last one has been answered.
    void send(std::string_view message) override {
        if (::send(_socket.get(), message.data(), message.size(), MSG_NOSIGNAL) !=
            std::ssize(message)) {
            throw peer_error(peer_vanished);
        }
    }

    std::string receive(std::size_t most) override {
        std::string part(most, '\0');
        const ssize_t got = recv(_socket.get(), part.data(), most, 0);
        if (got <= 0) {
            throw peer_error(peer_vanished);
        }
        part.resize(got);
        return part;
    }

    bool is_closed() override { return os::is_ready(_socket.get(), POLLRDHUP); }

    bool await_news(std::chrono::milliseconds time) override {
        pollfd watched{.fd = _socket.get(), .events = POLLIN};
        return poll(&watched, 1, static_cast<int>(time.count())) > 0;
    }

    [[nodiscard]] bool is_rdma() const override { return false; }

private:
    os::unique_fd _socket;
};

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

channel::channel(os::unique_fd socket) : _way(std::make_unique<stream>(std::move(socket))) {}

std::string channel::exchange(std::string_view ours, limit patience) {
    if (!_speaks_second) {
        _way->send(ours);
    }
    std::string theirs;
    while (theirs.size() < ours.size()) {
        if (!await_news(patience)) {
            throw peer_error(fmt::format("the peer has not answered for {} s; do both ends run "
                                         "the same tool with the same options?",
                                         patience.value_or(0s).count()));
        }
        theirs += _way->receive(ours.size() - theirs.size());
    }
    if (_speaks_second) {
        _way->send(ours);
    }
    return theirs;
}

bool channel::await_news(limit patience) const {
    const auto start = steady_clock::now();
    while (!_way->await_news(patience ? 100ms : 1h)) {
        if (patience && steady_clock::now() - start >= *patience) {
            return false;
        }
    }
    return true;
}

sockaddr_in address_of(const std::string& host, std::uint16_t port) {
    const addrinfo wanted{.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    if (const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &wanted, &found);
        error != 0) {
        throw std::runtime_error(
            fmt::format("cannot find the host '{}': {}", host, gai_strerror(error)));
    }
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> list{found, freeaddrinfo};
    return *reinterpret_cast<const sockaddr_in*>(list->ai_addr);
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
    const sockaddr_in address = address_of(host, port);
    const auto start = steady_clock::now();
    while (true) {
        os::unique_fd socket = tcp_socket();
        set_option(socket, SOL_SOCKET, SO_SNDTIMEO, timeval{.tv_sec = patience.count()});
        if (connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) ==
            0) {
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
