// A cable's end in a switch port. The link is up while a session runs and the ports at both ends
// are willing.
#pragma once

#include "fabric/cable/address_exchange.h"
#include "subnet/listeners.h"

namespace uhca::subnet {
class event_log;
class network;
class wire;
struct port;
} // namespace uhca::subnet

namespace uhca::fabric::cable {

// What all of a fabric's cables share.
struct surroundings {
    os::event_loop& loop;
    subnet::event_log& log;
    subnet::network& network;
    subnet::wire& wire;
    address_exchange& addresses;
    hw::be64 fabric;
};

class plug {
public:
    // Takes a spare switch port. `on_loss` is called whenever a session has ended.
    plug(surroundings& around, std::function<void()> on_loss);
    plug(const plug&) = delete;
    plug& operator=(const plug&) = delete;
    ~plug();

    // Takes over a session whose peer has just greeted, in place of any other.
    void use(std::unique_ptr<session> line, const hello& peer);

    [[nodiscard]] bool is_connected() const { return _line != nullptr; }
    [[nodiscard]] bool is_active() const;
    // Fills in all but the name.
    [[nodiscard]] cable_status status() const;

private:
    void take(frame arrived);
    void tell_readiness(bool is_ready);
    void disconnect(const std::string& cause);
    void report(const std::string& sentence) const;

    surroundings& _around;
    subnet::port& _port;
    std::function<void()> _on_loss;
    std::string _peer;
    std::string _trouble;
    std::optional<bool> _told_ready;
    std::unique_ptr<session> _line;
    std::shared_ptr<address_exchange::neighbour> _neighbour;
    subnet::subscription _attachment;
    subnet::subscription _port_changes;
};

} // namespace uhca::fabric::cable
