// A packet engine of the test's own, which serves this process's QPs. The test is the rest of the
// subnet: it sees each packet that they send, and hands them whichever it likes.
#pragma once

#include "hca/packets/engine.h"
#include "ib/packet.h"
#include "support/verbs.h"

namespace uhca::test {

struct sent_packet {
    ib::packet_headers headers;
    std::vector<std::byte> payload;
};

class test_bench final : private hca::packet_carrier {
public:
    static constexpr qp_address peer{.lid = 0x77, .qpn = 0x1234, .psn = 0xfffffe};

    explicit test_bench(const device& hca);
    ~test_bench() override;

    // Connects the QP to `peer`. The bench forgets what it knew of an earlier QP in its place.
    void connect(const queue_pair& qp, const link_options& link = {});

    // Of a packet from `peer`, so many after its first.
    [[nodiscard]] ib::packet_headers to(const queue_pair& qp, ib::operation kind,
                                        std::uint32_t packet) const;
    // Through the encoder and the decoder. It is answered at the next take().
    void give(const ib::packet_headers& headers, std::span<const std::byte> payload = {});
    // Lets the engine work, and returns all that it has sent since the last call.
    [[nodiscard]] std::vector<sent_packet> take();

    // Has this engine, rather than the daemon's, carry the requests.
    void post(const queue_pair& qp, const std::vector<request>& list);

private:
    struct engine_room;

    bool send(hca::port_id from, std::span<const std::byte> packet) override;
    bool has_room(hca::port_id /*from*/, ib::lid /*dlid*/, std::uint16_t /*pkey*/) override {
        return true;
    }

    ib::lid _lid;
    std::vector<sent_packet> _sent;
    std::unique_ptr<engine_room> _room;
};

} // namespace uhca::test
