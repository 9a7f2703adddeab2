// The command line of uhca. See docs/commands.md.

#include "commands.h"
#include "fabric/folder_life.h"
#include "subcommand.h"
#include "subnet/topology_file.h"
#include "text.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <fmt/core.h>

namespace uhca::tool {
namespace {

constexpr int failure_status = 1;
constexpr int usage_status = 2;

// The options' words as given. Those that were not given are absent.
struct options {
    std::optional<std::string> node;
    std::optional<std::string> model;
    std::optional<std::string> mtu;
    std::optional<std::string> driver;
    std::optional<std::string> topology;
    std::optional<std::string> manager;
    bool is_private = false;
    bool as_json = false;
    std::string daemon_folder;

    [[nodiscard]] fabric::host_request host() const {
        fabric::host_request request = named_host(node);
        if (model) {
            request.model = *model == "tavor" ? hw::chip::tavor : hw::chip::arbel;
        }
        if (mtu) {
            request.mtu = std::stoul(*mtu);
        }
        return request;
    }

    [[nodiscard]] fabric::layout layout() const {
        fabric::layout wanted;
        if (topology) {
            wanted.topology = subnet::format_topology(subnet::read_topology(*topology));
        }
        if (manager) {
            wanted.has_manager = *manager == "builtin";
        }
        return wanted;
    }

    [[nodiscard]] placement place() const {
        if (!driver) {
            return {host(), inherited_provider(), layout()};
        }
        return {host(), *driver == "stock" ? provider::stock : provider::uhca, layout()};
    }
};

void add_choice(CLI::App& command, const char* name, std::optional<std::string>& word,
                const std::string& usual, const std::string& other, const char* help) {
    command.add_option(name, word, help)
        ->check(CLI::IsMember({usual, other}).description(""))
        ->type_name(usual + "|" + other);
}

void add_host_options(CLI::App& command, options& chosen) {
    command
        .add_option_function<std::string>(
            "--node", [&](const std::string& name) { chosen.node = name; },
            "The host to be; without a topology, a new name adds one (default: $UHCA_NODE, or else "
            "node0 or the topology's first host)")
        ->type_name("NAME");
    add_choice(command, "--model", chosen.model, "arbel", "tavor", "The chip of a new host");
    add_choice(command, "--mtu", chosen.mtu, "2048", "4096",
               "The largest MTU of a new host; real cards stop at 2048");
}

void add_layout_options(CLI::App& command, options& chosen) {
    command
        .add_option_function<std::string>(
            "--topology", [&](const std::string& file) { chosen.topology = file; },
            "The nodes and cables of a new fabric, as ibnetdiscover prints them")
        ->type_name("FILE");
    add_choice(command, "--sm", chosen.manager, "builtin", "none",
               "With none, the ports of a new fabric wait for OpenSM");
}

void add_placement_options(CLI::App& command, options& chosen) {
    add_host_options(command, chosen);
    add_choice(command, "--provider", chosen.driver, "uhca", "stock",
               "stock is the distribution's libmthca, on trapped doorbells");
}

// The command is the last `unparsed` words before `dashes` and all from there on, or else what
// follows `dashes`. It comes straight from argv, as the parser gives "[a,b]" and "++" a meaning.
command_line command_in(command_line words, command_line::iterator dashes,
                        const std::vector<std::string>& unparsed) {
    if (!unparsed.empty()) {
        if (unparsed.front().starts_with('-')) {
            throw CLI::ValidationError(fmt::format("unknown option '{}'", unparsed.front()));
        }
        return {dashes - std::ssize(unparsed), words.end()};
    }
    if (words.end() - dashes < 2) {
        throw CLI::ValidationError("no command to run: write 'uhca run [OPTIONS] -- COMMAND'");
    }
    return {dashes + 1, words.end()};
}

class parser {
public:
    parser() {
        _app.set_version_flag("--version", "uhca " UHCA_VERSION);
        _app.require_subcommand(0, 1);
        _app.footer("UHCA_FABRIC names the fabric's folder; the default is /tmp/uhca-UID.");
        _app.get_formatter()->column_width(26);

        _run->prefix_command();
        _run->footer("Write the command after the options: uhca run [OPTIONS] -- COMMAND...");
        _run->add_flag("--private", _chosen.is_private,
                       "Use a fabric of its own, which ends with the command");
        add_placement_options(*_run, _chosen);
        add_layout_options(*_run, _chosen);
        add_host_options(*_up, _chosen);
        add_layout_options(*_up, _chosen);
        _status->add_flag("--json", _chosen.as_json, "Print JSON");
        add_placement_options(*_env, _chosen);
        add_subcommands(subcommand{_app});
        _daemon->group("")->add_option("folder", _chosen.daemon_folder)->required();
    }

    int obey(command_line words) {
        // The benchmarks are a program of their own, so that this one needs no libibverbs.
        if (words.size() > 1 && words[1] == _bench->get_name()) {
            bench(words.subspan(1));
        }
        try {
            const auto dashes = std::ranges::find(words, std::string_view{"--"});
            if (dashes != words.end() && words[1] != _run->get_name()) {
                throw CLI::ValidationError("only 'uhca run' takes a command after --");
            }
            _app.parse(static_cast<int>(dashes - words.begin()), words.data());
            if (_run->parsed()) {
                const command_line command = command_in(words, dashes, _run->remaining());
                (_chosen.is_private ? run_private : run)(_chosen.place(), command);
            }
            dispatch();
            return EXIT_SUCCESS;
        } catch (const CLI::Success& help_or_version) {
            return _app.exit(help_or_version);
        } catch (const CLI::ParseError& error) {
            return refuse(error.what());
        } catch (const usage_error& error) {
            return refuse(error.what());
        }
    }

private:
    int refuse(const char* cause) const {
        std::string entered;
        for (const CLI::App* at = &_app; !at->get_subcommands().empty();) {
            at = at->get_subcommands().front();
            entered += at->get_name() + " ";
        }
        complain(fmt::format("{}; see 'uhca {}--help'", cause, entered));
        return usage_status;
    }

    void dispatch() const {
        if (_up->parsed()) {
            const bool wants_host = _chosen.node || _chosen.model || _chosen.mtu;
            up(_chosen.layout(), wants_host ? std::optional{_chosen.host()} : std::nullopt);
        } else if (_down->parsed()) {
            down();
        } else if (_status->parsed()) {
            print_status(_chosen.as_json);
        } else if (_env->parsed()) {
            print_environment(_chosen.place());
        } else if (_daemon->parsed()) {
            fabric::become_daemon(_chosen.daemon_folder);
        } else if (_app.get_subcommands().empty()) { // the others have run already
            throw CLI::ValidationError("name a command, such as run, up, down or status");
        }
    }

    options _chosen;
    CLI::App _app{"Runs RDMA programs on a software InfiniBand fabric, with no card and no root.",
                  "uhca"};
    CLI::App* _run =
        _app.add_subcommand("run", "Run a command on the fabric, starting one if needed");
    CLI::App* _up = _app.add_subcommand("up", "Start a fabric that stays until 'uhca down'");
    CLI::App* _down = _app.add_subcommand("down", "End the fabric");
    CLI::App* _status = _app.add_subcommand("status", "Show hosts, processes and their memory");
    CLI::App* _env = _app.add_subcommand("env", "Print the variables that join the running fabric");
    CLI::App* _bench =
        _app.add_subcommand("bench", "Measure bandwidth or latency, as perftest does");
    CLI::App* _daemon = _app.add_subcommand(fabric::daemon_command);
};

} // namespace
} // namespace uhca::tool

int main(int argc, char** argv) {
    try {
        return uhca::tool::parser{}.obey({argv, argv + argc});
    } catch (const std::system_error& error) {
        // The daemon's refusals end in "; remedy", to which the name of an errno adds nothing.
        const std::string cause = uhca::os::cause_of(error);
        uhca::tool::complain(cause.find("; ") != std::string::npos ? cause : error.what());
    } catch (const std::exception& error) {
        uhca::tool::complain(error.what());
    }
    return uhca::tool::failure_status;
}
