#include "fabric/cable/session.h"

#include <cstring>
#include <fmt/core.h>
#include <utility>

namespace uhca::fabric::cable {
namespace {

using need = tls_stream::need;

constexpr std::chrono::milliseconds tick_interval{500};
constexpr unsigned ticks_per_second = 2;
constexpr unsigned silence_seconds = 3;
constexpr unsigned blockage_seconds = 10;

constexpr std::size_t batch_bytes = 256 * 1024;
constexpr std::size_t roomy_bytes = 512 * 1024;
// Management datagrams and responses are sent without asking for room.
constexpr std::size_t discarding_bytes = 8U << 20;

} // namespace

session::session(os::event_loop& loop, tcp_stream socket, const tls_context& tls, const hello& own)
    : _loop(loop), _socket(std::move(socket)), _tls(tls, _socket.descriptor()), _own(own),
      _next_tick(loop.after(tick_interval, [this] { tick(); })),
      _next_receive(loop.after({}, [this] { shake_hands(); })) {}

template <typename Work>
void session::attempt(Work work) {
    if (_ending) {
        return;
    }
    try {
        work();
    } catch (const tls_failure& failure) {
        end({failure.what(), failure.is_about_key});
    } catch (const malformed_frame& frame) {
        end({std::string{"the peer sent "} + frame.what(), !_is_greeted});
    }
}

void session::end(session_end why) {
    if (!_ending) {
        _ending =
            _loop.after({}, [this, why = std::move(why)] { std::exchange(tell.on_end, {})(why); });
    }
}

void session::wait_for(need what, void (session::*resume)()) {
    (_socket.*(what == need::input ? &tcp_stream::when_readable : &tcp_stream::when_writable))(
        [this, resume] { (this->*resume)(); });
}

void session::shake_hands() {
    attempt([this] {
        if (const need next = _tls.shake_hands(); next != need::nothing) {
            wait_for(next, &session::shake_hands);
            return;
        }
        _input.resize(batch_bytes);
        send({frame_kind::hello, bytes_of(_own)});
        flush();
        receive();
    });
}

void session::receive() {
    attempt([this] {
        if (_received == _input.size()) {
            _input.resize(frame_header_bytes + longest_frame_body);
        }
        const auto [count, next] = _tls.read(
            std::span{_input}.subspan(_received, std::min(batch_bytes, _input.size() - _received)));
        bytes rest = std::span{_input}.first(_received + count);
        for (std::optional<frame> arrived; !_ending && (arrived = take_frame(rest));) {
            take(*arrived);
        }
        std::memmove(_input.data(), rest.data(), rest.size());
        _received = rest.size();
        if (_is_greeted) {
            tell.on_end_of_batch();
            transmit();
        }
        if (next == need::input) {
            wait_for(next, &session::receive);
        } else {
            // Others get a turn first. A read that needs room, for a key update, is rare enough to
            // poll.
            _next_receive = _loop.after(std::chrono::milliseconds{next == need::room ? 1 : 0},
                                        [this] { receive(); });
        }
    });
}

void session::take(frame arrived) {
    _silent_ticks = 0;
    if (_is_greeted == (arrived.kind == frame_kind::hello)) {
        throw malformed_frame(_is_greeted ? "a second greeting" : "no greeting");
    }
    if (arrived.kind == frame_kind::hello) {
        hello peer;
        std::memcpy(static_cast<void*>(&peer), arrived.body.data(), sizeof(peer));
        if (peer.protocol != _own.protocol) {
            throw malformed_frame("the greeting of another version of uhca");
        }
        if (peer.fabric == _own.fabric) {
            end({"both ends are on the same fabric", true});
            return;
        }
        tell.on_greeting(peer);
        _is_greeted = !_ending;
    } else {
        tell.on_frame(arrived);
    }
}

bool session::has_room() {
    const bool is_roomy = backlog() < roomy_bytes;
    _owes_room = _owes_room || !is_roomy;
    return is_roomy;
}

void session::send(frame leaving) {
    if (_ending || (leaving.kind == frame_kind::packet && backlog() > discarding_bytes)) {
        return;
    }
    append_frame(_output, leaving);
    if (backlog() >= batch_bytes) {
        flush();
    }
    if (!_is_blocked && !_next_transmit) {
        _next_transmit = _loop.after({}, [this] { transmit(); });
    }
}

void session::flush() {
    if (_is_blocked) {
        return;
    }
    attempt([this] {
        const auto [count, next] = _tls.write(std::span{_output}.subspan(_sent));
        _sent += count;
        if (count != 0) {
            _blocked_ticks = 0;
        }
        if (_sent >= backlog()) {
            _output.erase(_output.begin(),
                          _output.begin() + static_cast<std::ptrdiff_t>(std::exchange(_sent, 0)));
        }
        if (next != need::nothing) {
            _is_blocked = true;
            _socket.when_writable([this] {
                _is_blocked = false;
                transmit();
            });
        }
    });
}

void session::transmit() {
    _next_transmit.reset();
    flush();
    if (!_ending && backlog() < roomy_bytes && std::exchange(_owes_room, false)) {
        tell.on_room();
    }
}

void session::tick() {
    _next_tick = _loop.after(tick_interval, [this] { tick(); });
    if (++_silent_ticks > silence_seconds * ticks_per_second) {
        end({fmt::format(fmt::runtime(_is_greeted ? "the peer has been silent for {} seconds"
                                                  : "no greeting came within {} seconds"),
                         silence_seconds)});
    } else if (_is_blocked && ++_blocked_ticks > blockage_seconds * ticks_per_second) {
        end({fmt::format("the peer has taken nothing for {} seconds", blockage_seconds)});
    } else if (_is_greeted && backlog() == 0) {
        send({frame_kind::pulse, {}});
    }
}

} // namespace uhca::fabric::cable
