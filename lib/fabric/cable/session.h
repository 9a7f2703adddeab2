// One TCP connection of a cable: the TLS handshake, the greetings, and then frames, for as long as
// the peer keeps to the protocol and shows signs of life. Its buffers are bounded.
#pragma once

#include "fabric/cable/frames.h"
#include "fabric/cable/tcp.h"
#include "fabric/cable/tls.h"

namespace uhca::fabric::cable {

struct session_end {
    std::string cause;     // a clause
    bool is_final = false; // no further attempt will do better: the key or the protocol differs
};

class session {
public:
    // Only `on_end` may destroy the session, and no call here runs a handler other than `on_room`.
    struct handlers {
        std::function<void(const hello& peer)> on_greeting;
        std::function<void(const session_end& why)> on_end;
        // These are needed once the peer has greeted. `on_frame` may throw malformed_frame.
        std::function<void(frame arrived)> on_frame{};
        std::function<void()> on_end_of_batch{};
        std::function<void()> on_room{}; // after has_room() has said no
    };

    // Throws tls_failure.
    session(os::event_loop& loop, tcp_stream socket, const tls_context& tls, const hello& own);

    handlers tell;

    [[nodiscard]] const std::string& peer() const { return _socket.peer(); }

    [[nodiscard]] bool has_room();
    // Gathers frames until the event loop's next turn. Packets are discarded once far too many
    // wait.
    void send(frame leaving);
    void end(session_end why);

private:
    template <typename Work>
    void attempt(Work work);
    void wait_for(tls_stream::need what, void (session::*resume)());
    void shake_hands();
    void receive();
    void take(frame arrived);
    void flush();
    void transmit();
    void tick();
    [[nodiscard]] std::size_t backlog() const { return _output.size() - _sent; }

    os::event_loop& _loop;
    tcp_stream _socket;
    tls_stream _tls;
    hello _own;
    bool _is_greeted = false;

    std::vector<std::byte> _input;
    std::size_t _received = 0;
    std::vector<std::byte> _output;
    std::size_t _sent = 0;
    bool _is_blocked = false; // the socket takes no more for now
    bool _owes_room = false;

    // Counted in ticks rather than timed, so that a pause of this daemon is not blamed on the peer.
    unsigned _silent_ticks = 0;
    unsigned _blocked_ticks = 0;

    os::event_loop::wait _next_tick;
    os::event_loop::wait _next_receive;
    os::event_loop::wait _next_transmit;
    os::event_loop::wait _ending;
};

} // namespace uhca::fabric::cable
