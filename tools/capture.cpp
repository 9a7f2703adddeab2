// uhca capture

#include "capture_file.h"
#include "environment.h"
#include "fabric/folder_life.h"
#include "fabric/words.h"
#include "subcommand.h"
#include "text.h"

#include <csignal>
#include <dlfcn.h>
#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>

namespace uhca::tool {
namespace {

constexpr std::uint64_t usual_buffer_mib = 64;
constexpr std::uint64_t largest_buffer_mib = 4096;
constexpr int look_period_ms = 10;
// How long a reader may stall, once the capture has been told to end.
constexpr unsigned patience_seconds = 3;

struct capture_options {
    std::string path;
    std::optional<std::string> node;
    std::optional<std::uint64_t> qpn;
    std::optional<std::uint64_t> count;
    std::optional<std::uint64_t> buffer_mib;
};

std::atomic<bool> is_told_to_end; // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

// The alarm breaks a write that is stuck; the other signals leave it alone.
void catch_signals() {
    struct sigaction action{};
    action.sa_handler = [](int) {
        is_told_to_end = true;
        alarm(patience_seconds);
    };
    sigaction(SIGALRM, &action, nullptr);
    action.sa_flags = SA_RESTART;
    for (const int ending : {SIGINT, SIGTERM, SIGHUP}) {
        sigaction(ending, &action, nullptr);
    }
}

std::unique_ptr<capture_file> open_file(const std::string& path) {
    void* module = dlopen((installed_libraries() / pcap_module).c_str(), RTLD_NOW);
    const void* opener = module != nullptr ? dlsym(module, pcap_module_symbol) : nullptr;
    if (opener == nullptr) {
        throw std::runtime_error{dlerror()}; // NOLINT(concurrency-mt-unsafe)
    }
    return (*static_cast<const capture_file_opener*>(opener))(path);
}

struct tally {
    std::uint64_t written = 0;
    std::uint64_t lost = 0;
};

// Until a signal, the count, or the end of the fabric. All that came before is written.
tally copy_packets(fabric::capture_ring& ring, capture_file& file, int daemon,
                   std::uint64_t count) {
    tally total;
    fabric::captured_packet packet;
    for (bool is_last_round = false; !is_last_round;) {
        is_last_round = is_told_to_end || os::is_ready(daemon, 0);
        total.lost = ring.lost();
        const std::uint64_t end = ring.end();
        const std::uint64_t before = total.written;
        while (ring.take(end, packet)) {
            file.write(packet);
            if (++total.written == count) {
                file.flush();
                return {total.written, packet.lost_before};
            }
            if (is_told_to_end) {
                alarm(patience_seconds);
            }
        }
        file.flush();
        if (total.written == before && !is_last_round) {
            pollfd ending{.fd = daemon};
            poll(&ending, 1, look_period_ms);
        }
    }
    return total;
}

std::string scope_of(const std::string& node, std::optional<std::uint64_t> qpn) {
    if (qpn) {
        return fmt::format("QP {:#x} of {}", *qpn, node);
    }
    return node.empty() ? "the whole fabric" : node;
}

void capture(const capture_options& chosen) {
    const std::uint64_t buffer_mib = chosen.buffer_mib.value_or(usual_buffer_mib);
    if (buffer_mib == 0 || buffer_mib > largest_buffer_mib) {
        throw usage_error{fmt::format("--buffer takes 1 to {} MiB", largest_buffer_mib)};
    }
    if (chosen.count == 0 || chosen.node == "") {
        throw usage_error{chosen.count == 0 ? "--count must be at least 1" : "--node needs a name"};
    }
    const std::string node = chosen.node.value_or(chosen.qpn ? inherited_host() : "");
    static_cast<void>(std::signal(SIGPIPE, SIG_IGN));

    tally total;
    fabric::ask(
        inherited_folder(), [&](const std::filesystem::path&, fabric::control_connection& daemon) {
            const fabric::capture_settings settings{chosen.qpn, buffer_mib << 20};
            fabric::capture_ring ring{
                daemon.ask("capture", fabric::words_of(node, settings)).file.get()};
            const std::unique_ptr<capture_file> file = open_file(chosen.path);
            file->flush();
            catch_signals();
            complain("capturing " + scope_of(node, chosen.qpn));
            total = copy_packets(ring, *file, daemon.socket(), chosen.count.value_or(UINT64_MAX));
        });
    const std::string summary =
        fmt::format("{} packets written, {} lost", total.written, total.lost);
    if (total.lost != 0) {
        throw std::runtime_error{summary + " because the writing fell behind; raise --buffer"};
    }
    complain(summary);
}

} // namespace

void add_capture(const subcommand& uhca) {
    const subcommand command = uhca.add("capture", "Record packets, for Wireshark");
    auto& chosen = command.runs(capture);
    command.option("-w,--write", "FILE", chosen.path, "A file, a FIFO, or - for standard output");
    command.option("--node", "NAME", chosen.node, "Only what this host sends and receives");
    command.option("--qp", "QPN", chosen.qpn, "Only this QP of that host, or of $UHCA_NODE");
    command.option("-c,--count", "N", chosen.count, "End after this many packets");
    command.option("--buffer", "MIB", chosen.buffer_mib,
                   "How far the writing may fall behind (default: 64)");
    command.footer("It is ready when it prints 'capturing', and ends on SIGINT or SIGTERM.");
}

} // namespace uhca::tool
