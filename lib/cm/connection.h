// One end of a connection: the state machine of IBA volume 1, 12.9. It only negotiates; the QP is
// its user's to move.
#pragma once

#include "cm/repeater.h"

namespace uhca::cm {

class communication_manager;

// A message's origin, which is where its answer goes.
struct envelope {
    hop from;
    std::uint64_t transaction = 0;
};

struct route {
    leg primary;
    std::optional<leg> alternate;
    std::uint16_t pkey = 0;
    std::uint8_t mtu = 0;
};

// What has been agreed so far, as this end's QP needs it.
struct terms {
    route paths;
    transport_type transport{};
    std::uint32_t local_qpn = 0;
    std::uint32_t remote_qpn = 0;
    std::uint32_t send_psn = 0;
    std::uint32_t receive_psn = 0;
    std::uint8_t responder_resources = 0;
    std::uint8_t initiator_depth = 0;
    std::uint8_t retry_count = 0;
    std::uint8_t rnr_retry_count = 0;
    bool alternate_came_late = false; // by LAP
};

// An observer may make any call on the connection, and may drop it.
class connection_observer {
public:
    virtual ~connection_observer() = default;

    virtual void replied(const reply& answer) = 0; // wants confirm() or reject()
    virtual void established() = 0;                // the passive end only
    virtual void rejected(const rejection& refusal) = 0;
    virtual void went_unanswered() = 0;
    virtual void disconnected(bool timed_out) = 0; // if the peer began, wants disconnect()
    virtual void left_time_wait() = 0;
    virtual void path_proposed(const leg& alternate) = 0;              // wants answer_path()
    virtual void path_answered(std::optional<path_status> status) = 0; // empty: no answer came
};

// Dropping one of these ends its object as the protocol demands. That can take a while, during
// which the manager keeps it.
struct releaser {
    void operator()(auto* object) const { object->release(); }
};
template <typename Object>
using held = std::unique_ptr<Object, releaser>;

// A call that does not fit the state fails with EINVAL, and so does too much private data.
class connection : public std::enable_shared_from_this<connection> {
public:
    enum class state : std::uint8_t {
        request_sent,
        request_received,
        reply_sent,
        reply_received,
        established,
        disconnect_sent,
        disconnect_received,
        time_wait,
        closed,
    };

    connection(communication_manager& manager, comm_id id, const route& paths);

    [[nodiscard]] state now() const { return _state; }
    [[nodiscard]] const terms& agreed() const { return _terms; }
    // Whether the peer's QP is known, and the connection has not begun to end.
    [[nodiscard]] bool is_usable() const {
        return _state > state::request_sent && _state <= state::established;
    }

    void observe(connection_observer& observer) { _observer = &observer; }

    void accept(const offer& qp, ib::const_mad_bytes private_data);
    void confirm();
    void reject(reject_reason reason, ib::const_mad_bytes private_data = {});
    // Forgets a request without a word, so that the peer will repeat it.
    void ignore();
    // Data has overtaken the RTU. EISCONN if that has come meanwhile.
    void assume_established();
    // Begins a disconnection, or answers the peer's. Otherwise does nothing.
    void disconnect();

    // EBUSY while another path is being negotiated.
    void propose_path(const leg& alternate);
    void answer_path(path_status status);
    // The QP has moved to its alternate path.
    void migrate();

private:
    friend communication_manager;
    friend releaser;

    void open(request wanted);
    void take(const request& asked, const envelope& origin);
    void release();

    // False if the message is not from this connection's peer.
    [[nodiscard]] bool is_with(comm_id sender) const;
    void receive(const request& repeated, const envelope& origin);
    void receive(const receipt& notice, const envelope& origin);
    void receive(const rejection& refusal, const envelope& origin);
    void receive(const reply& answer, const envelope& origin);
    void receive(const ready_to_use& ready, const envelope& origin);
    void receive(const disconnect_request& asked, const envelope& origin);
    void receive(const disconnect_reply& answer, const envelope& origin);
    void receive(const path_request& asked, const envelope& origin);
    void receive(const path_reply& answer, const envelope& origin);

    void expect(state wanted) const;
    void adopt(const offer& peers, std::uint32_t starting_psn);
    void respond(const envelope& origin, const message& content);
    void ask_for_time(const envelope& origin, subject about);
    void repeat_rejection(const envelope& origin, subject about);
    void insist(const message& content, std::uint64_t transaction);
    void settle_path(path_status status, const hop& proven);
    void give_up();
    void enter_time_wait();
    void close();

    template <typename... Parameters>
    void tell(void (connection_observer::*what)(Parameters...),
              std::type_identity_t<Parameters>... details) {
        if (_observer != nullptr) {
            (_observer->*what)(details...);
        }
    }

    enum class negotiation : std::uint8_t { none, ours, theirs };

    communication_manager& _manager;
    connection_observer* _observer = nullptr;
    bool _is_held = true;
    state _state = state::closed;
    comm_id _local_id;
    comm_id _remote_id = comm_id::unknown;
    std::uint64_t _remote_guid = 0;
    terms _terms;

    envelope _exchange; // of the set-up, and then of the peer's DREQ
    schedule _times{};
    repeater _repeater;
    std::optional<rejection> _rejection; // ours
    os::event_loop::wait _time_wait;

    negotiation _negotiating = negotiation::none;
    leg _proposed;
    envelope _path_exchange;
    std::optional<path_status> _path_verdict; // ours, on the LAP of _path_exchange
};

} // namespace uhca::cm
