// The packet path: the same transport as the direct path's, carried as InfiniBand packets. It runs
// in the daemon, which gives each QP that has something to do a short turn at a time.
#pragma once

#include "hca/packets/carrier.h"
#include "os/event_loop.h"

#include <unordered_map>
#include <vector>

namespace uhca::ib {
struct packet;
}

namespace uhca::hca {

struct device;
struct host;
struct qp;
struct next_turn;
class yield_requests;

class packet_engine {
public:
    packet_engine(device& dev, os::event_loop& loop, packet_carrier& carrier);
    packet_engine(const packet_engine&) = delete;
    packet_engine& operator=(const packet_engine&) = delete;
    ~packet_engine();

    // Goes on with a QP's sends. False if they are not, or no longer, on this path.
    bool resume_sends(host& on, qp& pair);

    // Takes any well-formed packet, from anyone. Answers are sent by answer().
    void receive(const wired_port& at, const ib::packet& packet);
    void answer();
    void room_again();
    // Whether all is done that needs no further packet, post or time.
    [[nodiscard]] bool is_idle() const { return _ready[0].empty() && _ready[1].empty(); }

    // For a QP in the error state, and before one is reset or destroyed. False if that has to be
    // tried again.
    [[nodiscard]] bool flush(qp& pair);
    [[nodiscard]] bool forget(qp& pair);

private:
    struct active_qp;
    enum class half : std::uint8_t { requester, responder };

    [[nodiscard]] active_qp& activate(host& on, qp& pair);
    [[nodiscard]] active_qp* find(const qp* pair);
    void deliver_to_group(host& on, std::uint8_t port, const ib::packet& packet);
    void deliver(host& on, qp& pair, std::uint8_t port, const ib::packet& packet);
    [[nodiscard]] std::shared_ptr<void> senders_ticket();

    void make_ready(active_qp& active, half which);
    void wake(const qp* pair, half which);
    void plan(active_qp& active, half which, const next_turn& next);
    void give_turns(half which);
    void run();
    void run_soon();

    device& _dev;
    os::event_loop& _loop;
    packet_carrier& _carrier;
    std::unique_ptr<yield_requests> _yields;
    // These come before _active, whose tickets wake their senders as they are dropped.
    std::array<std::vector<const qp*>, 2> _ready;
    std::vector<std::pair<const qp*, half>> _waiting_for_room;
    os::event_loop::wait _next_run;
    bool _is_running = false;
    std::size_t _queued_bytes = 0;
    active_qp* _sender = nullptr; // whose requests are being sent just now
    std::unordered_map<const qp*, std::unique_ptr<active_qp>> _active;
};

} // namespace uhca::hca
