// uhca ipoib

#include "cm/ip_address.h"
#include "commands.h"
#include "subcommand.h"

#include <algorithm>
#include <charconv>
#include <fmt/core.h>
#include <net/if.h>

namespace uhca::tool {
namespace {

struct ipoib_options {
    std::optional<std::string> node;
    std::optional<std::string> name;
    std::optional<std::uint64_t> port;
    std::optional<std::uint64_t> pkey;
    std::vector<std::string> addresses;
};

void check_address(const std::string& text) {
    const std::size_t slash = std::min(text.find('/'), text.size());
    const std::string_view digits = std::string_view{text}.substr(std::min(slash + 1, text.size()));
    const char* const end = std::to_address(digits.end());
    unsigned prefix = 0;
    const auto [stop, error] = std::from_chars(std::to_address(digits.begin()), end, prefix);
    if (!cm::ip_address::parse(text.substr(0, slash)) || error != std::errc{} || stop != end ||
        prefix > (text.find(':') == std::string::npos ? 32 : 128)) {
        throw usage_error{fmt::format(
            "'{}' is not an address with its prefix length, such as 10.0.0.1/24 or fd00::1/64",
            text)};
    }
}

void run_ipoib(const ipoib_options& chosen) {
    constexpr std::uint64_t full_member = 0x8000;
    const std::string name = chosen.name.value_or("ib0");
    const std::uint64_t port = chosen.port.value_or(1);
    const std::uint64_t pkey = chosen.pkey.value_or(UINT16_MAX) | full_member;
    const auto is_fit = [](char c) { return c > ' ' && c <= '~' && c != '/' && c != ':'; };
    if (name.empty() || name.size() >= IFNAMSIZ || !std::ranges::all_of(name, is_fit)) {
        throw usage_error{fmt::format(
            "an interface's name has 1 to {} ASCII characters, and no space, '/' or ':'",
            IFNAMSIZ - 1)};
    }
    if (port == 0 || port > hw::port_count) {
        throw usage_error{"the port is 1 or 2"};
    }
    if (pkey == full_member || pkey > UINT16_MAX) {
        throw usage_error{"a P_Key is 0x0001 to 0x7fff, or 0x8001 to 0xffff"};
    }
    std::ranges::for_each(chosen.addresses, check_address);

    std::vector<std::string> words{installed_libraries() / "uhca-ipoib", name, std::to_string(port),
                                   std::to_string(pkey)};
    words.insert(words.end(), chosen.addresses.begin(), chosen.addresses.end());
    std::vector<char*> command(words.size() + 1);
    std::ranges::transform(words, command.begin(), [](std::string& word) { return word.data(); });
    run({named_host(chosen.node), inherited_provider()}, {command.data(), words.size()});
}

} // namespace

void add_ipoib(const subcommand& uhca) {
    const subcommand command =
        uhca.add("ipoib", "Make an IP interface on a port, until interrupted");
    auto& chosen = command.runs(run_ipoib);
    command.option("ADDRESS", "", chosen.addresses, "With its prefix length, as in 10.0.0.1/24");
    command.option("--node", "NAME", chosen.node, "The host (default: $UHCA_NODE, or the first)");
    command.option("--port", "1|2", chosen.port, "Its port (default: 1)");
    command.option("--pkey", "KEY", chosen.pkey, "The partition (default: 0xffff)");
    command.option("--name", "NAME", chosen.name, "The interface (default: ib0)");
    command.footer("This needs CAP_NET_ADMIN, which 'unshare --user --map-root-user --net' gives.");
}

} // namespace uhca::tool
