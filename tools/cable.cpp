// uhca cable

#include "fabric/cable/key_file.h"
#include "fabric/words.h"
#include "subcommand.h"
#include "text.h"

#include <charconv>
#include <fmt/core.h>
#include <netdb.h>

namespace uhca::tool {
namespace {

namespace cable = fabric::cable;
using fabric::words_of;

struct cable_options {
    std::string address;
    std::string key_file;
};

// Names are looked up here, since the daemon must not wait.
std::string socket_addresses(const std::string& address, bool allows_port_0) {
    const std::size_t colon = address.rfind(':');
    std::string host = address.substr(0, colon);
    const std::string port = colon != std::string::npos ? address.substr(colon + 1) : "";
    const bool is_bracketed = host.starts_with('[') && host.ends_with(']');
    if (is_bracketed) {
        host = host.substr(1, host.size() - 2);
    }
    std::uint16_t number = 0;
    const auto [end, error] = std::from_chars(port.data(), port.data() + port.size(), number);
    if (host.empty() || (!is_bracketed && host.find(':') != std::string::npos) ||
        error != std::errc{} || end != port.data() + port.size() ||
        (number == 0 && !allows_port_0)) {
        throw usage_error(fmt::format(
            "'{}' is not an address such as 192.0.2.1:7471 or [2001:db8::1]:7471", address));
    }

    const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    addrinfo* first = nullptr;
    if (const int failure = getaddrinfo(host.c_str(), port.c_str(), &hints, &first); failure != 0) {
        throw std::runtime_error(
            fmt::format("cannot look up '{}': {}", host, gai_strerror(failure)));
    }
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner{first, freeaddrinfo};
    std::string words;
    for (const addrinfo* each = first; each != nullptr; each = each->ai_next) {
        sockaddr_storage found{};
        std::memcpy(&found, each->ai_addr, each->ai_addrlen);
        fabric::append_word(words, found);
    }
    return words;
}

std::string lay(cable::verb verb, const cable_options& chosen) {
    const std::string addresses = socket_addresses(chosen.address, verb == cable::verb::listen);
    return ask_service("cables", words_of(verb, chosen.address, cable::read_key(chosen.key_file)) +
                                     addresses);
}

void make_key(const cable_options& chosen) {
    cable::write_new_key(chosen.key_file);
}

void listen(const cable_options& chosen) {
    print(printable(lay(cable::verb::listen, chosen)) + "\n");
}

void connect(const cable_options& chosen) {
    lay(cable::verb::connect, chosen);
    if (const std::string trouble =
            ask_service("cables", words_of(cable::verb::await, chosen.address));
        !trouble.empty()) {
        complain(fmt::format("the cable to {} is down for now, and will come up by itself: {}",
                             chosen.address, trouble));
    }
}

void remove_cable(const cable_options& chosen) {
    static_cast<void>(ask_service("cables", words_of(cable::verb::remove, chosen.address)));
}

void add_end(const subcommand& command, void (*action)(const cable_options&),
             const char* address_help) {
    auto& chosen = command.runs(action);
    command.option("ADDRESS", "HOST:PORT", chosen.address, address_help);
    command.option("--key", "FILE", chosen.key_file, "The key, which both ends must have");
}

} // namespace

void add_cable(const subcommand& uhca) {
    const subcommand command = uhca.add("cable", "Join this fabric to one on another machine");
    command.runs([] { throw usage_error("name a command: key, listen, connect or remove"); });

    const subcommand key = command.add("key", "Make a new key");
    key.option("FILE", "", key.runs(make_key).key_file, "Where to write it; it must not exist");
    add_end(command.add("listen", "Accept cables from fabrics that have the key"), listen,
            "Where to listen; 0.0.0.0 or [::] is everywhere, and port 0 is any");
    add_end(command.add("connect", "Lay a cable to a fabric that listens"), connect,
            "Where it listens");
    const subcommand removal =
        command.add("remove", "Remove a cable, or a listener with its cables");
    removal.option("ADDRESS", "HOST:PORT", removal.runs(remove_cable).address,
                   "As 'uhca status' shows it");
}

} // namespace uhca::tool
