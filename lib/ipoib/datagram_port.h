// The card's side of the link: one UD QP, through libibverbs.
#pragma once

#include "ib/sa.h"
#include "ipoib/discovery.h"
#include "os/owner.h"

#include <infiniband/verbs.h>

namespace uhca::ipoib {

using address_handle = std::shared_ptr<ibv_ah>;

struct port_state {
    bool is_active = false;
    ib::lid lid{};
    ib::gid gid{};
    std::uint8_t mtu = 0;
    std::optional<std::uint16_t> pkey_index;

    bool operator==(const port_state&) const = default;
};

struct arrival {
    frame_type type;
    bytes packet;
    ib::lid source;
};

// Failures are exceptions with a text for the user. Address handles must go before it does.
class datagram_port {
public:
    // On the host's one card.
    explicit datagram_port(std::uint8_t number);

    [[nodiscard]] port_state query(std::uint16_t pkey) const;
    [[nodiscard]] int event_fd() const { return _context->async_fd; }
    void take_events();

    // Nothing is sent or received before this. The QP keeps its number.
    void start(const port_state& port, std::uint32_t qkey, std::uint32_t mtu_bytes);
    [[nodiscard]] hardware_address address() const;

    [[nodiscard]] address_handle way_to(const ib::sa::path_record& path);
    [[nodiscard]] address_handle way_to(const ib::sa::member_record& group);
    // The QP gets the group's datagrams until the result is dropped.
    [[nodiscard]] std::shared_ptr<void> attach(const ib::sa::member_record& group);

    // Drops what is too long, or finds the queue full.
    void send(const address_handle& way, std::uint32_t qpn, const frame& outgoing);
    // If there is not, completion_fd() becomes readable when there may be.
    [[nodiscard]] bool has_room();

    // Empty if nothing has come; then completion_fd() becomes readable when something does. Valid
    // until the next call.
    [[nodiscard]] std::span<const arrival> receive();
    [[nodiscard]] int completion_fd() const { return _channel->fd; }
    void take_completion_events();

private:
    using completion_queue = os::owner<ibv_cq, ibv_destroy_cq>;
    struct unmapper {
        void operator()(std::uint8_t* memory) const;
    };

    [[nodiscard]] address_handle make_handle(ibv_ah_attr route);
    [[nodiscard]] bytes receive_buffer(std::size_t slot) const;
    [[nodiscard]] bytes send_buffer(std::size_t slot) const;
    void post_receives();
    void reap_sends();
    [[nodiscard]] bool poll_receives();

    std::uint8_t _number;
    std::unique_ptr<std::uint8_t, unmapper> _memory;
    os::owner<ibv_context, ibv_close_device> _context;
    os::owner<ibv_pd, ibv_dealloc_pd> _domain;
    os::owner<ibv_mr, ibv_dereg_mr> _region;
    os::owner<ibv_comp_channel, ibv_destroy_comp_channel> _channel;
    completion_queue _sent;
    completion_queue _received;
    std::vector<address_handle> _ways_in_use; // by send slot
    os::owner<ibv_qp, ibv_destroy_qp> _qp;

    port_state _port;
    std::uint32_t _qkey = 0;
    std::uint32_t _mtu = 0;
    // Slots are used in turn, so those from `_oldest_send` on are busy.
    std::size_t _oldest_send = 0;
    std::size_t _sends = 0;
    std::vector<std::uint64_t> _idle_receives;
    std::vector<arrival> _arrivals;
    std::vector<ibv_sge> _pieces;
    std::vector<ibv_send_wr> _send_requests;
    std::vector<ibv_recv_wr> _receive_requests;
};

} // namespace uhca::ipoib
