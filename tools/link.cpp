// uhca link

#include "fabric/words.h"
#include "subcommand.h"

namespace uhca::tool {
namespace {

struct link_options {
    std::string port;
};

template <bool IsPlugged>
void set_plugged(const link_options& chosen) {
    static_cast<void>(ask_service("link", fabric::words_of(chosen.port, IsPlugged)));
}

void add_port(const subcommand& command, link_options& chosen) {
    command.option("PORT", "NODE:PORT", chosen.port,
                   "Either end of the cable. NODE is a host's or switch's name, or its GUID");
}

} // namespace

void add_link(const subcommand& uhca) {
    const subcommand link = uhca.add("link", "Pull a cable out, or plug it in again");
    const subcommand down = link.add("down", "Pull the cable out");
    add_port(down, down.runs(set_plugged<false>));
    const subcommand up = link.add("up", "Plug it in again");
    add_port(up, up.runs(set_plugged<true>));
}

} // namespace uhca::tool
