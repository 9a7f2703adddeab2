// uhca events

#include "environment.h"
#include "fabric/bell.h"
#include "fabric/folder_life.h"
#include "fabric/words.h"
#include "subcommand.h"
#include "subnet/event_log.h"
#include "text.h"

#include <fmt/chrono.h>
#include <nlohmann/json.hpp>
#include <thread>

namespace uhca::tool {
namespace {

using json = nlohmann::ordered_json;
using namespace std::chrono_literals;
using subnet::event;

struct events_options {
    bool follows = false;
    bool as_json = false;
};

event next_event(fabric::word_reader& words) {
    return {words.value<std::uint64_t>(),
            words.value<std::chrono::system_clock::time_point>(),
            words.text(),
            words.text(),
            words.text(),
            words.value<std::uint64_t>()};
}

std::string readable_line(const event& each) {
    return fmt::format("{:%T}.{:03} {:<9} {}{}{}\n",
                       fmt::localtime(std::chrono::system_clock::to_time_t(each.time)),
                       (each.time.time_since_epoch() % 1s) / 1ms, each.kind,
                       each.node.empty() ? "" : printable(each.node) + ": ",
                       printable(each.sentence),
                       each.count == 1 ? "" : fmt::format(" ({} times)", each.count));
}

std::string json_line(const event& each) {
    const json object{{"time", std::chrono::duration<double>{each.time.time_since_epoch()}.count()},
                      {"kind", each.kind},
                      {"node", each.node},
                      {"text", each.sentence},
                      {"count", each.count}};
    return object.dump(-1, ' ', false, json::error_handler_t::replace) + "\n";
}

void print_events(const events_options& chosen) {
    std::uint64_t seen = 0;
    const auto print_news = [&](fabric::control_connection& daemon, bool wants_bell) {
        auto [text, bell] = daemon.ask("events", fabric::words_of(seen, wants_bell));
        std::string lines;
        for (fabric::word_reader words{text}; !words.at_end();) {
            const event each = next_event(words);
            lines += chosen.as_json ? json_line(each) : readable_line(each);
            seen = each.serial;
        }
        print(lines);
        return std::move(bell);
    };
    fabric::ask(inherited_folder(),
                [&](const std::filesystem::path&, fabric::control_connection& daemon) {
                    const os::unique_fd bell = print_news(daemon, chosen.follows);
                    try {
                        while (bell && fabric::hear(bell)) {
                            print_news(daemon, false);
                            std::this_thread::sleep_for(50ms); // lets a storm fold
                        }
                    } catch (const std::system_error&) {
                        if (!os::is_ready(daemon.socket(), 0)) {
                            throw;
                        }
                    }
                });
}

} // namespace

void add_events(const subcommand& uhca) {
    const subcommand command = uhca.add("events", "Show what has happened on the fabric, and why");
    auto& chosen = command.runs(print_events);
    command.flag("-f,--follow", chosen.follows, "Go on until the fabric ends");
    command.flag("--json", chosen.as_json, "Print one JSON object on each line");
}

} // namespace uhca::tool
