#include "commands.h"

#include "fabric/folder.h"
#include "fabric/folder_life.h"
#include "fabric/words.h"
#include "os/names.h"
#include "status.h"
#include "text.h"

#include <algorithm>
#include <cstdlib>
#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

namespace uhca::tool {
namespace {

namespace fs = std::filesystem;
using fabric::control_connection;

// Returns the host's name from now on.
std::string settle(control_connection& daemon, fabric::host_request host) {
    host.name = fabric::identify(daemon, host);
    daemon.ensure_host(host);
    return host.name;
}

variables member_variables(const fs::path& folder, const std::string& host, variables loader) {
    loader.insert(loader.begin(), {{names::fabric_variable, folder}, {names::host_variable, host}});
    return loader;
}

bool wants_packets() {
    const char* given = std::getenv("UHCA_PACKETS");
    const std::string value = given != nullptr ? given : "";
    if (!value.empty() && value != "0" && value != "1") {
        os::fail(EINVAL, fmt::format("UHCA_PACKETS must be 0 or 1, not '{}'", printable(value)));
    }
    return value == "1";
}

// Starts the fabric if need be and makes our environment that of a member. Returns the lease.
os::unique_fd join(const fs::path& path, const placement& place) {
    const variables loader = loader_variables(place.driver);
    const bool forces_packets = wants_packets();
    os::unique_fd lease;
    variables all;
    fabric::start_and_ask(path, [&](const fs::path& folder, control_connection& daemon) {
        fabric::arrange(daemon, place.layout);
        all = member_variables(folder, settle(daemon, place.host), loader);
        lease = daemon.lease();
        if (forces_packets) {
            daemon.ask("packets", fabric::words_of(true));
        }
    });
    for (const auto& [name, value] : all) {
        os::checked(value.empty() ? unsetenv(name) : setenv(name, value.c_str(), 1), "setenv");
    }
    return lease;
}

// Scripts redirect the descriptors up to 9 at will, and programs expect the lowest to be free.
void bequeath(const os::unique_fd& lease) {
    const long lowest = std::clamp(sysconf(_SC_OPEN_MAX) / 2, 10L, 100L);
    os::checked(fcntl(lease.get(), F_DUPFD, lowest), "cannot keep the fabric's descriptor open");
}

} // namespace

fabric::host_request named_host(const std::optional<std::string>& name) {
    // A command that runs on another fabric's default host has not chosen that name either.
    return {.name = name.value_or(inherited_host()),
            .is_default = !name && inherited_host() == default_host};
}

void run(const placement& place, command_line command) {
    bequeath(join(inherited_folder(), place));
    execute(command);
}

void run_private(const placement& place, command_line command) {
    const fs::path folder = fs::absolute(fabric::folder::make_temporary());
    os::unique_fd lease;
    int status = 0;
    try {
        lease = join(folder, place);
        status = supervise(command);
    } catch (...) {
        fabric::stop(folder);
        throw;
    }
    if (fabric::stop(folder) == fabric::found::crashed) {
        complain("the fabric's daemon died while the command ran");
    }
    end_like(status);
}

void bench(command_line words) {
    std::string program = installed_libraries() / names::bench_program;
    std::vector<char*> command{words.begin(), words.end()};
    command.front() = program.data();
    command.push_back(nullptr);
    execute({command.data(), words.size()});
}

void up(const fabric::layout& layout, const std::optional<fabric::host_request>& host) {
    fabric::start_and_ask(inherited_folder(), [&](const fs::path&, control_connection& daemon) {
        fabric::arrange(daemon, layout);
        if (host) {
            settle(daemon, *host);
        }
        daemon.persist();
    });
}

void down() {
    fabric::stop(inherited_folder());
}

void print_status(bool as_json) {
    std::string json;
    fabric::ask(inherited_folder(),
                [&](const fs::path&, control_connection& daemon) { json = daemon.status(); });
    print(as_json ? json + "\n" : describe_status(json));
}

void print_environment(const placement& place) {
    const variables loader = loader_variables(place.driver);
    variables all;
    fabric::ask(inherited_folder(), [&](const fs::path& folder, control_connection& daemon) {
        all = member_variables(folder, settle(daemon, place.host), loader);
    });
    for (const auto& [name, value] : all) {
        print(value.empty() ? fmt::format("unset {}\n", name)
                            : fmt::format("export {}={}\n", name, shell_quoted(value)));
    }
}

} // namespace uhca::tool
