// What a communication manager needs of its HCA: the ports, their QP1, and time.
#pragma once

#include "cm/messages.h"
#include "os/event_loop.h"
#include "subnet/mad_layer.h"

namespace uhca::cm {

inline constexpr std::uint16_t full_membership = 0x8000; // in a P_Key

// The other end of a MAD, and the port by which it is reached.
struct hop {
    std::uint8_t port = 0;
    subnet::mad_address peer;
};

struct port_facts {
    bool is_active = false;
    ib::lid base_lid{};
    std::uint8_t lmc = 0;
    std::uint8_t largest_mtu = 0;
    std::vector<ib::gid> gids; // never empty
    std::vector<std::uint16_t> pkeys;

    // Prefers full membership of the partition.
    [[nodiscard]] std::optional<std::uint16_t> index_of(std::uint16_t pkey) const;
};

// A path whose local end has been found on one of the adapter's ports.
struct leg {
    path way;
    std::uint8_t port = 0;
    std::uint8_t gid_index = 0;
    std::uint8_t path_bits = 0;
    std::uint16_t pkey_index = 0;

    [[nodiscard]] hop to_peer() const;
};

class adapter {
public:
    struct gid_place {
        std::uint8_t port;
        std::uint8_t index;
    };

    adapter() = default;
    adapter(const adapter&) = delete;
    adapter& operator=(const adapter&) = delete;
    virtual ~adapter() = default;

    [[nodiscard]] virtual std::uint64_t guid() const = 0;
    [[nodiscard]] virtual std::uint8_t port_count() const = 0;
    [[nodiscard]] virtual port_facts port(std::uint8_t number) const = 0;
    // Delivers nothing before it returns.
    virtual void send(const hop& to, const ib::mad& packet) = 0;
    [[nodiscard]] virtual os::event_loop::wait after(std::chrono::nanoseconds delay,
                                                     os::event_loop::action act) = 0;

    [[nodiscard]] std::optional<gid_place> find(const ib::gid& gid) const;
    // Empty unless one port has the path's local GID and LID, and the partition.
    [[nodiscard]] std::optional<leg> attach(const path& way, std::uint16_t pkey) const;
};

} // namespace uhca::cm
