// uhca packets

#include "fabric/words.h"
#include "subcommand.h"
#include "text.h"

namespace uhca::tool {
namespace {

struct packets_options {
    std::optional<std::string> setting;
};

void set_or_show(const packets_options& chosen) {
    const std::string answer = ask_service(
        "packets", chosen.setting ? fabric::words_of(chosen.setting == "on") : std::string{});
    if (!chosen.setting) {
        print(fabric::word_reader{answer}.value<bool>() ? "on\n" : "off\n");
    }
}

} // namespace

void add_packets(const subcommand& uhca) {
    const subcommand command =
        uhca.add("packets", "Carry all traffic as packets, or only what needs to be");
    auto& chosen = command.runs(set_or_show);
    command.choice("SETTING", {"on", "off"}, chosen.setting, "Without it, prints the setting");
}

} // namespace uhca::tool
