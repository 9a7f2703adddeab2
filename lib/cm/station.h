// One host's part in connection management: a communication manager on each port's QP1, its port
// spaces, and its ways to the SA and to the table of addresses.
#pragma once

#include "cm/port_table.h"

#include <list>

struct ib_uverbs_qp_attr;

namespace uhca::hca {
enum class host_id : std::uint16_t;
}

namespace uhca::subnet {
struct node;
class sa_client;
} // namespace uhca::subnet

namespace uhca::cm {

class address_table;
class identifier;
struct resolved_route;
class station;

// What all of a fabric's stations share.
struct surroundings {
    os::event_loop& loop;
    subnet::mad_layer& mads;
    subnet::sa_client& sa;
    address_table& addresses;
    std::vector<const station*> stations{};
};

class station : public adapter {
public:
    using ticket = std::shared_ptr<void>;

    station(surroundings& shared, subnet::node& hca_node, hca::host_id host);
    station(const station&) = delete;
    station& operator=(const station&) = delete;
    ~station() override;

    surroundings& fabric;
    communication_manager manager;
    port_table ports;
    std::list<const identifier*> identifiers; // oldest first

    [[nodiscard]] std::uint64_t guid() const override;
    [[nodiscard]] std::uint8_t port_count() const override;
    [[nodiscard]] port_facts port(std::uint8_t number) const override;
    void send(const hop& to, const ib::mad& packet) override;
    [[nodiscard]] os::event_loop::wait after(std::chrono::nanoseconds delay,
                                             os::event_loop::action act) override;

    // Gives a QP its alternate path, and arms it. `done` comes later, unless the ticket is dropped,
    // with false if that is not a QP in RTS that is connected to `remote_qpn`.
    [[nodiscard]] virtual ticket load_alternate(std::uint32_t qpn, std::uint32_t remote_qpn,
                                                const ib_uverbs_qp_attr& values,
                                                std::function<void(bool)> done) = 0;

    [[nodiscard]] subnet::port& end_port(std::uint8_t number) const;
    // The first that is active, or else the first.
    [[nodiscard]] std::uint8_t usual_port() const;

    [[nodiscard]] std::optional<std::uint8_t> port_of(const ip_address& local) const;
    [[nodiscard]] std::optional<ib::gid> gid_of(const ip_address& address) const;
    // One of the host's own addresses, of the same version if it has one.
    [[nodiscard]] std::optional<ip_address> address_like(const ip_address& other) const;
    [[nodiscard]] std::optional<resolved_route> resolve(const binding& from,
                                                        const socket_address& to) const;

private:
    [[nodiscard]] bool stands_in(port_space space, const socket_address& to,
                                 const ib::gid& owner) const;

    subnet::node& _node;
    hca::host_id _host;
    std::vector<std::unique_ptr<subnet::mad_agent>> _agents; // of port 1 on
};

} // namespace uhca::cm
