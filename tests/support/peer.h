// The other end of a test, in a process of its own.
#pragma once

#include "support/process.h"

#include <array>
#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <tuple>
#include <type_traits>

namespace uhca::test {

template <typename T>
concept plain_data = std::is_trivially_copyable_v<T>;

// Receiving throws if the other side has gone, or sends nothing in time.
class channel {
public:
    explicit channel(os::unique_fd socket) : _socket(std::move(socket)) {}

    template <plain_data T>
    void send(const T& value) const {
        send_bytes(std::as_bytes(std::span{&value, 1}));
    }

    template <plain_data T>
    [[nodiscard]] T receive(clock::duration limit = patience) const {
        T value{};
        receive_bytes(std::as_writable_bytes(std::span{&value, 1}), limit);
        return value;
    }

    // Both sides call it, and each gets the other's value.
    template <plain_data T>
    [[nodiscard]] T exchange(const T& mine) const {
        send(mine);
        return receive<T>();
    }

    void notify() const { send(true); }
    void await(clock::duration limit = patience) const { std::ignore = receive<bool>(limit); }
    // Returns when both sides have called it.
    void meet() const { std::ignore = exchange(true); }

    void send_bytes(std::span<const std::byte> bytes) const;
    void receive_bytes(std::span<std::byte> bytes, clock::duration limit = patience) const;

private:
    os::unique_fd _socket;
};

// Both ends of a new channel, for two threads or for processes yet to be forked.
[[nodiscard]] std::array<channel, 2> channel_pair();

// Runs `body` in a forked child, which is killed when the peer is destroyed. A failed assertion or
// an exception there fails the test, also if the child is killed afterwards. The child ends without
// destroying what it inherited, and opens a device of its own if it needs one.
class peer : public channel, public child_process {
public:
    using body = std::function<void(const channel& parent)>;

    // `host` names a host that exists (see add_host). Empty means the caller's.
    explicit peer(const body& run, const std::string& host = {});
    peer(const peer&) = delete;
    peer& operator=(const peer&) = delete;
    peer(peer&&) = delete;
    peer& operator=(peer&&) = delete;
    ~peer();

    // Waits for the body to return, and fails the test if the child ended in any other way.
    void join(clock::duration limit = patience);

private:
    struct forked;
    explicit peer(forked child);
    static forked start(const body& run, const std::string& host);

    os::unique_fd _failures;
};

} // namespace uhca::test
