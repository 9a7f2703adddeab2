#include "support/network.h"

#include "support/text.h"

namespace uhca::test {
namespace {

// An ordinary user's PATH has no sbin.
constexpr const char* ip_program = "/bin/ip";

} // namespace

network_namespace::network_namespace()
    : network_namespace({"unshare", "--user", "--map-root-user", "--net"}) {}

network_namespace::network_namespace(const arguments& unshare)
    : _keeper(
          std::make_unique<command>(unshare + arguments{"setpriv", "--pdeathsig=KILL", "sh", "-c",
                                                        "echo in; exec sleep infinity"})) {
    if (!wait_until([&] { return !_keeper->out().empty() || !_keeper->process().running(); }) ||
        _keeper->out().empty()) {
        throw std::runtime_error("cannot make a network namespace: " + _keeper->err());
    }
    ip({"link", "set", "lo", "up"});
}

network_namespace network_namespace::sibling() const {
    return network_namespace{inside({"unshare", "--net"})};
}

std::string network_namespace::keeper_pid() const {
    return std::to_string(_keeper->process().pid());
}

arguments network_namespace::inside(const arguments& words) const {
    return arguments{"nsenter", "--target", keeper_pid(),
                     "--user",  "--net",    "--preserve-credentials"} +
           words;
}

void network_namespace::ip(const arguments& words) const {
    const outcome result = run(inside(arguments{ip_program} + words));
    if (result.status != 0) {
        throw std::runtime_error("ip " + words.front() + " failed: " + result.err);
    }
}

void network_namespace::bring_up(const std::string& name, const std::string& address) const {
    const arguments at_once = contains(address, ":") ? arguments{"nodad"} : arguments{};
    ip(arguments{"address", "add", address, "dev", name} + at_once);
    ip({"link", "set", name, "up"});
}

// Not every kernel has the dummy driver.
void network_namespace::add_interface(const std::string& name, const std::string& address) const {
    ip({"link", "add", name, "type", "veth", "peer", "name", name + "-end"});
    ip({"link", "set", name + "-end", "addrgenmode", "none", "up"});
    bring_up(name, address);
}

void network_namespace::connect(const std::string& name, const std::string& address,
                                const network_namespace& other,
                                const std::string& other_address) const {
    ip({"link", "add", name, "type", "veth", "peer", "name", name, "netns", other.keeper_pid()});
    bring_up(name, address);
    other.bring_up(name, other_address);
}

} // namespace uhca::test
