// uhca bench: perftest's eight tools, on plain libibverbs and librdmacm. See docs/benchmarks.md.

#include "local.h"
#include "rdma_channel.h"
#include "run.h"
#include "text.h"

#include <cstdlib>

namespace uhca::bench {
namespace {

void obey(const std::vector<std::string>& words) {
    const std::optional<settings> parsed = parse_command_line(words);
    if (!parsed) {
        return;
    }
    const settings& chosen = *parsed;
    const std::unique_ptr<report> output = chosen.json ? json_report(chosen) : table_report(chosen);
    if (chosen.local) {
        ensure_fabric(chosen, words);
        run_both_ends(chosen, *output);
        return;
    }
    const auto meet_peer = [&] {
        if (chosen.rdma_cm) {
            return meet_by_rdma(chosen, [&] { output->listening(); });
        }
        if (chosen.server) {
            return connect_to(*chosen.server, chosen.tcp_port, chosen.patience());
        }
        os::unique_fd listener = listen_on(chosen.tcp_port);
        output->listening();
        return accept_client(std::move(listener));
    };
    run_end(chosen, chosen.server.has_value(), meet_peer, *output);
}

} // namespace
} // namespace uhca::bench

int main(int argc, char** argv) {
    try {
        uhca::bench::obey({argv, argv + argc});
        return EXIT_SUCCESS;
    } catch (const uhca::bench::usage_error& error) {
        uhca::tool::complain(error.what());
        return 2;
    } catch (const std::exception& error) {
        uhca::tool::complain(error.what());
        std::_Exit(EXIT_FAILURE);
    }
}
