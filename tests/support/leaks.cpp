#include "support/leaks.h"

#include "support/peer.h"
#include "support/status.h"
#include "support/verbs.h"

#include <filesystem>
#include <fstream>
#include <gtest/gtest.h>
#include <sys/stat.h>

namespace uhca::test {
namespace {

namespace fs = std::filesystem;

fs::path folder_of_daemon(const fabric_status& fabric) {
    return "/proc/" + std::to_string(fabric.daemon_pid);
}

// All that the daemon could leak on behalf of a process.
std::string daemon_holdings() {
    const fabric_status fabric = status();
    const fs::path process = folder_of_daemon(fabric);
    std::size_t shared_mappings = 0;
    std::ifstream maps{process / "maps"};
    for (std::string line; std::getline(maps, line);) {
        shared_mappings += line.at(line.find(' ') + 4) == 's' ? 1 : 0;
    }
    return std::to_string(fabric.processes.size()) + " processes, " +
           std::to_string(std::distance(fs::directory_iterator{process / "fd"}, {})) +
           " descriptors, " + std::to_string(shared_mappings) + " shared mappings";
}

} // namespace

std::size_t daemon_kibibytes() {
    const fs::path process = folder_of_daemon(status());
    std::size_t total = 0;
    std::ifstream fields{process / "status"};
    for (std::string word; fields >> word && word != "RssAnon:";) {
    }
    fields >> total;
    for (const fs::directory_entry& file : fs::directory_iterator{process / "fd"}) {
        std::error_code closed;
        struct stat facts{};
        if (fs::read_symlink(file, closed).native().starts_with("/memfd:uhca-") &&
            stat(file.path().c_str(), &facts) == 0) {
            total += facts.st_blocks / 2;
        }
    }
    return total;
}

leak_check::leak_check() {
    // The daemon sets some things up for its first member, and keeps them.
    peer{[](const channel&) {
        const device hca;
        EXPECT_TRUE(endpoint{hca}.qp.get());
    }}.join();
    EXPECT_TRUE(wait_until([] { return status().processes.empty(); }));
    // Until the connection of `uhca status` itself has been closed.
    EXPECT_TRUE(
        wait_until([&] { return std::exchange(_at_first, daemon_holdings()) == _at_first; }));
}

void leak_check::around(const std::function<void()>& body) const {
    peer{[&](const channel&) { body(); }}.join(std::chrono::hours{1});
    std::string now;
    std::ignore = wait_until([&] { return (now = daemon_holdings()) == _at_first; });
    EXPECT_EQ(now, _at_first);
}

} // namespace uhca::test
