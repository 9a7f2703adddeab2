#include "rdma_channel.h"

#include "endpoint.h"
#include "switchboard.h"

#include <deque>
#include <poll.h>

namespace uhca::bench {
namespace {

using namespace std::chrono_literals;

class rdma_carrier final : public carrier {
public:
    explicit rdma_carrier(const settings& chosen) : _chosen(chosen), _board(chosen) {}

    void dial(const std::string& host) {
        _id = _board
                  .dial(RDMA_PS_TCP, host, _chosen.tcp_port,
                        [this](rdma_cm_id* id) { return rdma_conn_param{.qp_num = qp_on(id)}; })
                  .first;
        bring_up();
        must(rdma_establish(_id.get()), "cannot connect to the server");
    }

    void answer(const std::function<void()>& on_listening) {
        const cm_id listener = _board.listen(RDMA_PS_TCP, _chosen.tcp_port);
        on_listening();
        _id.reset(_board.await_request(false).id);
        rdma_conn_param offer{.rnr_retry_count = endless_retries, .qp_num = qp_on(_id.get())};
        bring_up();
        must(rdma_accept(_id.get(), &offer), "cannot accept a client");
        _board.await_established();
    }

    // It waits for the acknowledgement, as this may be the last thing that the process does.
    void send(std::string_view message) override {
        slot& outgoing = _slots.back();
        ibv_sge piece = piece_of(outgoing, message.copy(outgoing.data(), outgoing.size()));
        ibv_send_wr request{.wr_id = receives,
                            .sg_list = &piece,
                            .num_sge = 1,
                            .opcode = IBV_WR_SEND,
                            .send_flags = IBV_SEND_SIGNALED};
        ibv_send_wr* refused = nullptr;
        must(ibv_post_send(_qp.get(), &request, &refused), "cannot send to the peer");
        for (_is_sending = true; _is_sending; look(100ms)) {
            if (_is_closed) {
                throw peer_error(peer_vanished);
            }
        }
    }

    std::string receive(std::size_t most) override {
        if (_arrived.empty()) {
            throw peer_error(peer_vanished);
        }
        std::string message = std::move(_arrived.front());
        _arrived.pop_front();
        message.resize(most);
        return message;
    }

    bool is_closed() override {
        look(0ms);
        return _is_closed;
    }

    bool await_news(std::chrono::milliseconds time) override {
        look(_arrived.empty() ? time : 0ms);
        return !_arrived.empty() || _is_closed;
    }

    [[nodiscard]] bool is_rdma() const override { return true; }

private:
    // A peer is never more than two messages ahead.
    static constexpr std::uint32_t receives = 2;
    using slot = std::array<char, 512>;

    std::uint32_t qp_on(rdma_cm_id* id) {
        const char* failure = "cannot create the queues on which the ends talk";
        if (!_qp) {
            _domain.reset(made(ibv_alloc_pd(id->verbs), failure));
            _region.reset(made(
                ibv_reg_mr(_domain.get(), _slots.data(), sizeof(_slots), IBV_ACCESS_LOCAL_WRITE),
                failure));
            _wake_ups.reset(made(ibv_create_comp_channel(id->verbs), failure));
            _completions.reset(
                made(ibv_create_cq(id->verbs, receives + 1, nullptr, _wake_ups.get(), 0), failure));
            must(ibv_req_notify_cq(_completions.get(), 0), failure);
            ibv_qp_init_attr wanted{.send_cq = _completions.get(),
                                    .recv_cq = _completions.get(),
                                    .cap{.max_send_wr = 1,
                                         .max_recv_wr = receives,
                                         .max_send_sge = 1,
                                         .max_recv_sge = 1},
                                    .qp_type = IBV_QPT_RC};
            _qp.reset(made(ibv_create_qp(_domain.get(), &wanted), failure));
        }
        return _qp->qp_num;
    }

    void bring_up() {
        move_qp(_id.get(), _qp.get(), IBV_QPS_INIT, _chosen);
        for (std::uint32_t index = 0; index < receives; ++index) {
            post_receive(index);
        }
        move_qp(_id.get(), _qp.get(), IBV_QPS_RTR, _chosen);
        move_qp(_id.get(), _qp.get(), IBV_QPS_RTS, _chosen);
    }

    ibv_sge piece_of(slot& buffer, std::size_t bytes) const {
        return {reinterpret_cast<std::uintptr_t>(buffer.data()), static_cast<std::uint32_t>(bytes),
                _region->lkey};
    }

    void post_receive(std::uint64_t index) {
        ibv_sge piece = piece_of(_slots.at(index), sizeof(slot));
        ibv_recv_wr request{.wr_id = index, .sg_list = &piece, .num_sge = 1};
        ibv_recv_wr* refused = nullptr;
        must(ibv_post_recv(_qp.get(), &request, &refused), "cannot receive from the peer");
    }

    // Takes note of what has happened, or happens within the time.
    void look(std::chrono::milliseconds time) {
        std::array watched{pollfd{.fd = _wake_ups->fd, .events = POLLIN},
                           pollfd{.fd = _board.file(), .events = POLLIN}};
        if (poll(watched.data(), watched.size(), _is_closed ? 0 : static_cast<int>(time.count())) <=
            0) {
            return;
        }
        if (watched[0].revents != 0) {
            ibv_cq* fired = nullptr;
            void* unused = nullptr;
            must(ibv_get_cq_event(_wake_ups.get(), &fired, &unused), "cannot hear the peer");
            ibv_ack_cq_events(fired, 1);
            take_completions();
            must(ibv_req_notify_cq(fired, 0), "cannot hear the peer");
        }
        if (const std::optional<cm_event> event = _board.next(0ms)) {
            _is_closed |= event->event == RDMA_CM_EVENT_DISCONNECTED;
        }
        take_completions();
    }

    void take_completions() {
        for (ibv_wc done{}; ibv_poll_cq(_completions.get(), 1, &done) == 1;) {
            if (done.status != IBV_WC_SUCCESS) {
                _is_closed = true;
            } else if (done.wr_id == receives) {
                _is_sending = false;
            } else {
                _arrived.emplace_back(_slots.at(done.wr_id).data(), done.byte_len);
                post_receive(done.wr_id);
            }
        }
    }

    const settings& _chosen;
    switchboard _board;
    cm_id _id;
    std::array<slot, receives + 1> _slots{}; // the last is for sending
    owner<ibv_pd, ibv_dealloc_pd> _domain;
    owner<ibv_mr, ibv_dereg_mr> _region;
    owner<ibv_comp_channel, ibv_destroy_comp_channel> _wake_ups;
    owner<ibv_cq, ibv_destroy_cq> _completions;
    owner<ibv_qp, ibv_destroy_qp> _qp;
    std::deque<std::string> _arrived;
    bool _is_sending = false;
    bool _is_closed = false;
};

} // namespace

channel meet_by_rdma(const settings& chosen, const std::function<void()>& on_listening) {
    auto way = std::make_unique<rdma_carrier>(chosen);
    if (chosen.server) {
        way->dial(*chosen.server);
    } else {
        way->answer(on_listening);
    }
    // perftest has one buffer for both directions, so its client must not be spoken to first.
    return channel{std::move(way), !chosen.server};
}

} // namespace uhca::bench
