#pragma once

#include "driver/umad_protocol.h"
#include "os/event_loop.h"

#include <deque>

namespace uhca::driver {

// What waits for a umad file's reader, who may be slow or stopped.
class umad_outbox {
public:
    umad_outbox(os::event_loop& loop, int channel, int pipe)
        : _loop(loop), _channel(channel), _pipe(pipe) {}

    // Drops the message if too much is waiting. What the reader asked for has the higher limit.
    void add(const ib_user_mad_hdr& header, ib::const_mad_bytes message, bool was_asked_for);

    // What is added between these two wakes the reader once.
    void hold() { _is_held = true; }
    void release();

private:
    struct letter {
        ib_user_mad_hdr header;
        std::vector<std::uint8_t> message;
    };

    [[nodiscard]] int send(const ib_user_mad_hdr& header, ib::const_mad_bytes message);
    [[nodiscard]] bool has_room_for_sheet();
    void send_backlog(std::chrono::microseconds patience);
    void announce();

    os::event_loop& _loop;
    int _channel;
    int _pipe;
    bool _is_held = false;
    std::vector<unsigned char> _tokens; // for what is on the channel unannounced
    std::size_t _sheet_bytes = 0;       // put on the channel since it was last seen empty
    std::deque<letter> _backlog;        // what the channel has no room for
    std::size_t _backlog_bytes = 0;
    os::event_loop::wait _retry;
};

} // namespace uhca::driver
