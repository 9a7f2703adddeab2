// What the two halves of a QP share on the packet path: letting packets in, and sending them.
#pragma once

#include "hca/packets/carrier.h"
#include "hca/request.h"
#include "ib/packet.h"

#include <memory>
#include <optional>

namespace uhca::hca {

// When a half of a QP wants its next turn, unless a packet or a doorbell gives it one sooner.
struct next_turn {
    bool at_once = false;
    bool with_room = false;
    std::optional<clock::time_point> at;

    void no_later_than(clock::time_point time) { at = std::min(at.value_or(time), time); }
};

// The growing waits between looks at something that is in other hands.
class patience {
public:
    [[nodiscard]] clock::time_point next_look();
    void reset() { _last = {}; }

private:
    std::chrono::microseconds _last{};
};

// Lasts while packets of a sender in this fabric wait at their responder.
using queue_ticket = std::shared_ptr<void>;

// So that one QP's turn keeps nobody waiting for long.
inline constexpr std::uint32_t packets_per_turn = 64;

// A packet in the making. Its payload is copied straight into it.
class outgoing_packet {
public:
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): the encoder writes what is used
    outgoing_packet(const ib::packet_headers& headers, std::uint32_t payload_bytes)
        : _whole(std::span{_bytes}.first(ib::encoded_bytes(headers, payload_bytes))),
          _payload(ib::encode_headers(headers, payload_bytes, _whole)) {}
    outgoing_packet(const outgoing_packet&) = delete;
    outgoing_packet& operator=(const outgoing_packet&) = delete;
    ~outgoing_packet() = default;

    [[nodiscard]] std::span<std::byte> payload() const { return _payload; }
    [[nodiscard]] std::span<const std::byte> sealed() const {
        ib::seal(_whole);
        return _whole;
    }

private:
    alignas(64) std::array<std::byte, ib::longest_packet> _bytes;
    std::span<std::byte> _whole;
    std::span<std::byte> _payload;
};

// Bytes of a packet, where the direct path has the requester's spans.
class packet_spans {
public:
    static constexpr bool is_single = false;

    explicit packet_spans(std::span<const std::byte> first,
                          std::span<const std::byte> second = {}) {
        for (const std::span part : {first, second}) {
            if (!part.empty()) {
                _spans.at(_count++) =
                    memory::span::of(part.data(), static_cast<std::uint32_t>(part.size()));
            }
        }
    }
    [[nodiscard]] std::span<const memory::span> all() const { return {_spans.data(), _count}; }

private:
    std::array<memory::span, 2> _spans{};
    std::size_t _count = 0;
};

class station {
public:
    station(device& engine, host& hardware, qp& entry, packet_carrier& carrier)
        : dev(engine), on(hardware), pair(entry), number(entry.number.get()), _carrier(carrier) {}

    // Whether the QP takes a packet that has come in by this port. If so, `inbound` describes it.
    [[nodiscard]] outcome admit(std::uint8_t port, const ib::packet_headers& headers);

    // With all that the route says about them.
    [[nodiscard]] ib::packet_headers headers_along(const envelope& way) const;
    // For a connected QP's answers.
    [[nodiscard]] const ib::packet_headers& headers_to_peer();

    // False if the sender should pause.
    bool send(const outgoing_packet& packet);
    [[nodiscard]] bool has_room(const ib::packet_headers& headers);

    [[nodiscard]] std::uint32_t mtu_code() const {
        return hw::qp_context::mtu.of(pair.context.sizes.load());
    }
    [[nodiscard]] std::uint32_t mtu() const { return ib::mtu_bytes(mtu_code()); }
    [[nodiscard]] bool is_reliable() const { return pair.service() == hw::transport::rc; }

    device& dev;
    host& on;
    qp& pair;
    std::uint32_t number; // the QP's, even after its process has died
    route inbound{};
    std::uint64_t bytes_sent = 0;

private:
    packet_carrier& _carrier;
    std::uint64_t _peer_generation = 0;
    ib::packet_headers _to_peer{};
};

} // namespace uhca::hca
