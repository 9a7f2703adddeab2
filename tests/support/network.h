// Network namespaces that an ordinary user makes for one test. They reach nothing outside.
#pragma once

#include "support/command.h"

#include <memory>

namespace uhca::test {

// Its loopback is up. It lasts as long as this object, or any process in it.
class network_namespace {
public:
    // In a new user namespace, in which the user is root.
    network_namespace();

    // Another in the same user namespace, which connect() needs.
    [[nodiscard]] network_namespace sibling() const;

    // The words that run a command in it, with CAP_NET_ADMIN.
    [[nodiscard]] arguments inside(const arguments& words) const;
    // Runs `ip` in it. Throws unless that succeeds.
    void ip(const arguments& words) const;

    // An interface that leads nowhere. Addresses are written as "10.1.0.1/24" or "fd00::1/64".
    void add_interface(const std::string& name, const std::string& address) const;
    // A veth pair, called `name` at both ends.
    void connect(const std::string& name, const std::string& address,
                 const network_namespace& other, const std::string& other_address) const;

private:
    explicit network_namespace(const arguments& unshare);
    void bring_up(const std::string& name, const std::string& address) const;
    [[nodiscard]] std::string keeper_pid() const;

    std::unique_ptr<command> _keeper;
};

} // namespace uhca::test
