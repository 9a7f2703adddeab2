// The I/O controllers that have been declared on a host, and the agent that describes them.
#pragma once

#include "subnet/mad_layer.h"

#include <map>
#include <string>

namespace uhca::subnet {

struct node;

struct io_service {
    std::string name;
    std::uint64_t id;
};

// The defaults are those of an SRP target.
struct io_profile {
    std::uint64_t guid = 0;
    std::uint16_t io_class = 0x0100;
    std::uint16_t io_subclass = 0x609e;
    std::uint16_t protocol = 0x0108;
};

struct io_controller {
    io_profile profile;
    std::string description;
    std::vector<io_service> services;
};

// While it has a controller, the host's ports answer for device management, and say so.
class io_unit {
public:
    static constexpr unsigned slot_count = 16;

    io_unit(network& subnet, mad_layer& mads, node& host)
        : _network(subnet), _mads(mads), _host(host) {}
    io_unit(const io_unit&) = delete;
    io_unit& operator=(const io_unit&) = delete;
    ~io_unit() = default;

    // Fills in the GUID, the description and an SRP service, where they are left out. Returns the
    // slot. These two throw std::system_error with a sentence for the user.
    unsigned add(io_controller controller);
    void remove(std::uint64_t slot);

    [[nodiscard]] const std::map<std::uint64_t, io_controller>& controllers() const {
        return _controllers;
    }

private:
    void start_agents();
    void advertise(bool has_agents);
    [[nodiscard]] ib::mad_status describe(const ib::mad& request, ib::mad_bytes out) const;
    void describe_unit(ib::mad_bytes out) const;
    void describe_controller(const io_controller& controller, ib::mad_bytes out) const;

    network& _network;
    mad_layer& _mads;
    node& _host;
    std::map<const port*, mad_agent> _agents;
    std::map<std::uint64_t, io_controller> _controllers; // by slot
    std::uint16_t _changes = 0;
};

} // namespace uhca::subnet
