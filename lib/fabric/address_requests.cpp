#include "fabric/address_requests.h"

#include "cm/network_sockets.h"
#include "fabric/words.h"

namespace uhca::fabric {
namespace {

constexpr const char* service_name = "addresses";

} // namespace

void reside(control_connection& daemon, const std::string& host) {
    // Where netlink is refused the host has no addresses, and all but rdma_cm still works.
    if (const auto sockets = cm::network_sockets::here()) {
        const os::unique_fd self = os::own_pidfd();
        daemon.ask(service_name, words_of(address_request::reside, host),
                   {sockets.for_queries.get(), sockets.for_changes.get(), self.get()});
    }
}

std::vector<listed_port> list_ports(control_connection& daemon,
                                    const std::optional<std::string>& host) {
    const std::string answer =
        daemon.ask(service_name, words_of(address_request::list, host.value_or(""), !host)).text;
    std::vector<listed_port> ports;
    for (word_reader words{answer}; !words.at_end();) {
        listed_port port{words.text(), words.value<port_identity>()};
        for (auto left = words.value<std::size_t>(); left > 0; --left) {
            port.addresses.push_back({words.value<cm::ip_address>(), words.text()});
        }
        ports.push_back(std::move(port));
    }
    return ports;
}

std::optional<ib::gid> resolve(control_connection& daemon, const std::string& host,
                               const cm::ip_address& address) {
    const std::string answer =
        daemon.ask(service_name, words_of(address_request::resolve, host, address)).text;
    return answer.empty() ? std::nullopt : std::optional{word_reader{answer}.value<ib::gid>()};
}

} // namespace uhca::fabric
