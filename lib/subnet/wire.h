// Carries packets through the subnet, link by link, in the daemon. Here they can be watched and
// harmed, and here they leave for other fabrics and come in from them. Management datagrams travel
// by the network's own queue, but pass the same taps, filters and cables.
#pragma once

#include "hca/packets/engine.h"
#include "ib/packet.h"
#include "subnet/filtered_link.h"
#include "subnet/network.h"

#include <map>

namespace uhca::hca {
struct device;
struct route_end;
enum class route_start : std::uint8_t;
} // namespace uhca::hca

namespace uhca::subnet {

// One end of a cable to another fabric. It carries packets in order.
struct cable_end {
    // Takes a copy even when it is full; it may discard what is far beyond that.
    std::function<void(std::span<const std::byte>)> carry;
    // After this has said no, the cable calls wire::room_again() once it would say yes.
    std::function<bool()> has_room;
};

// Whatever returns a subscription holds until that is dropped, which must happen before the wire
// ends.
class wire final : public hca::packet_carrier {
public:
    wire(network& subnet, hca::device& engine);

    // Each sends all traffic from or to something down the packet path.
    [[nodiscard]] subscription force_fabric();
    [[nodiscard]] subscription force(node& adapter);
    [[nodiscard]] subscription force(hca::host_id host, std::uint32_t qpn);

    // Sees each packet once, before any filter, as it is sent or comes off a cable; a management
    // datagram when its journey ends. `to` is null for a multicast and for what cannot arrive.
    // Either port may be a cable's. A tap forces nothing.
    using tap = std::function<void(port& from, port* to, std::span<const std::byte> packet)>;
    [[nodiscard]] subscription add_tap(tap sees);

    // Judges each packet that crosses the link at `end`, in either direction, and each that `end`
    // sends to itself. A filter forces the link's traffic onto the packet path.
    using filter = std::function<void(bool leaves_by_end, std::span<const std::byte> packet,
                                      link_verdict& verdict)>;
    [[nodiscard]] subscription add_filter(port& end, filter judges);

    // Cables. Attaching includes network::attach_remote().

    [[nodiscard]] subscription attach_cable(port& end, cable_end cable, ib::link_rate rate = {});
    // Takes any bytes. A malformed packet is counted and discarded.
    [[nodiscard]] ib::packet_fault arrive(port& entry, std::span<const std::byte> packet);
    // After a run of arrive(), and before returning to the event loop: sends what they call for.
    void end_of_batch() { packets.answer(); }
    void room_again() { packets.room_again(); }

    // What sends and receives at every host.

    hca::packet_engine packets;
    bool send(hca::port_id from, std::span<const std::byte> packet) override;
    [[nodiscard]] bool has_room(hca::port_id from, ib::lid dlid, std::uint16_t pkey) override;

private:
    struct watched_link {
        filtered_link link;
        port& end;
        unsigned filters = 0;
    };
    struct crossing {
        filtered_link* link; // null if it has no filter
        unsigned direction;
    };
    struct traveller {
        std::span<const std::byte> bytes;
        ib::packet content;
    };

    [[nodiscard]] subscription demand_packets(os::cell<std::uint16_t>& demands);
    void mark_link(port& end, bool is_marked);
    [[nodiscard]] crossing crossing_at(const hca::wired_port& end, bool leaves);
    [[nodiscard]] bool passes(hca::wired_port& end, bool leaves, std::span<const std::byte> packet,
                              const filtered_link::continuation& resume);
    [[nodiscard]] bool passes(port& out, const management_datagram& datagram);
    [[nodiscard]] bool is_roomy(const hca::wired_port& out);
    void forget_unused_links();

    void show(hca::port_id from, hca::route_start start, const traveller& packet);
    void enter(port& entry, const traveller& packet);
    bool travel(hca::port_id from, hca::route_start start, const traveller& packet);
    void end_journey(const hca::route_end& end, const traveller& packet);
    template <typename Action>
    [[nodiscard]] static filtered_link::continuation later(Action action);

    network& _network;
    hca::device& _engine;
    listeners<port&, port*, std::span<const std::byte>> _taps;
    unsigned _tap_count = 0;
    subscription _datagram_tap;
    std::map<hca::port_id, watched_link> _links; // by the lower of their ports
    os::event_loop::wait _tidying;
    std::map<hca::port_id, cable_end> _cables;
};

} // namespace uhca::subnet
