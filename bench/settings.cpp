#include "settings.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <filesystem>
#include <fmt/format.h>
#include <sched.h>

namespace uhca::bench {
namespace {

// In the order of `verb`.
constexpr std::array tools{"send_bw", "send_lat", "write_bw",  "write_lat",
                           "read_bw", "read_lat", "atomic_bw", "atomic_lat"};

settings defaults_of(const std::string& tool) {
    const auto* found = std::ranges::find(tools, tool);
    if (found == tools.end()) {
        throw usage_error(fmt::format("{}; the tools are {}",
                                      tool.empty() ? "name a tool" : "no tool '" + tool + "'",
                                      fmt::join(tools, ", ")));
    }
    settings chosen{.tool = tool,
                    .operation = static_cast<verb>((found - tools.begin()) / 2),
                    .is_latency = tool.ends_with("_lat")};
    if (tool == "write_bw") {
        chosen.iterations = 5000;
    }
    return chosen;
}

class parser {
public:
    explicit parser(const std::string& tool)
        : _chosen(defaults_of(tool)),
          _app("Without an address this is the server. Give both ends the same options.",
               "uhca bench " + tool) {
        _app.set_version_flag("-V,--version", "uhca " UHCA_VERSION);
        _app.get_formatter()->column_width(28);
        _app.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
        add_ends();
        add_device();
        add_work();
        add_queues();
        add_memory();
        add_output();
    }

    std::optional<settings> parse(std::vector<std::string> words) {
        std::ranges::reverse(words);
        try {
            _app.parse(words);
        } catch (const CLI::Success& help_or_version) {
            _app.exit(help_or_version);
            return std::nullopt;
        } catch (const CLI::ParseError& error) {
            throw usage_error(fmt::format("{}; see '{} --help'", error.what(), _app.get_name()));
        }
        return _chosen;
    }

private:
    template <typename Value>
    CLI::Option* number(const char* names, Value& value, std::int64_t least, std::int64_t most,
                        const char* help) {
        return _app.add_option(names, value, help)
            ->check(CLI::Range(least, most).description(""))
            ->type_name("N");
    }

    CLI::Option* word(const char* names, const std::vector<std::string>& allowed, const char* help,
                      const std::function<void(const std::string&)>& take) {
        return _app.add_option_function<std::string>(names, take, help)
            ->check(CLI::IsMember(allowed).description(""))
            ->type_name(fmt::format("{}", fmt::join(allowed, "|")));
    }

    void group(const char* title) { _app.option_defaults()->group(title); }

    void add_ends() {
        auto* address = _app.add_option("address", _chosen.server, "The server's host");
        group("The two ends");
        number("-p,--port", _chosen.tcp_port, 1, 65535, "The server's port (18515)");
        _app.add_flag("-R,--rdma_cm", _chosen.rdma_cm, "Meet and connect through librdmacm");
        auto* local = _app.add_flag("--local", _chosen.local,
                                    "Start both ends, on a private fabric unless on one already")
                          ->excludes(address);
        number("--cpus", _chosen.cpus, 0, CPU_SETSIZE - 1, "Pin the client and the server")
            ->delimiter(',')
            ->expected(2)
            ->needs(local);
        number("--patience", _chosen.patience_seconds, 1, 86400,
               "Give up after N seconds without progress (30)");
    }

    void add_device() {
        group("Device");
        _app.add_option("-d,--ib-dev", _chosen.device, "Device (the first)")->type_name("NAME");
        number("-i,--ib-port", _chosen.port, 1, 255, "Its port (1)");
        number("-x,--gid-index", _chosen.gid_index, 0, 255, "Address by this GID");
        word("-m,--mtu", {"256", "512", "1024", "2048", "4096"}, "Path MTU (the port's)",
             [this](const std::string& bytes) { _chosen.mtu = std::stoul(bytes); });
        word("-c,--connection", {"RC", "UC", "UD"}, "Transport (RC)",
             [this](const std::string& name) {
                 if (name != "RC") {
                     _chosen.connection = name == "UC" ? transport::uc : transport::ud;
                 }
             });
        number("-u,--qp-timeout", _chosen.qp_timeout, 0, 31, "ACK timeout of 4 us * 2^N (14)");
    }

    void add_work() {
        group("Work");
        auto* size = number("-s,--size", _chosen.size, 1, std::int64_t{1} << 31,
                            "Bytes in a message, or with K, M or G (65536; latency: 2)")
                         ->transform(CLI::AsSizeValue(false).description(""));
        auto* all = _app.add_flag("-a,--all", _chosen.all_sizes, "Each power of two, 2 B to 8 MiB")
                        ->excludes(size);
        auto* count = number("-n,--iters", _chosen.iterations, 5, std::int64_t{1} << 40,
                             "Messages on each QP (1000; write_bw: 5000)");
        number("-D,--duration", _chosen.duration_seconds, 1, 1'000'000, "Run for N seconds")
            ->excludes(count, all);
        _app.add_flag("-b,--bidirectional", _chosen.duplex, "Both ends send");
        word("-A,--atomic_type", {"FETCH_AND_ADD", "CMP_AND_SWAP"}, "The atomic operation",
             [this](const std::string& name) { _chosen.compare_and_swap = name.front() == 'C'; });
        _app.add_flag("--verify", _chosen.verify, "Check every payload");
        _app.add_flag("--touch", _chosen.touch, "The receiver reads every byte");
    }

    void add_queues() {
        constexpr int deepest = 1 << 20;
        group("Queues");
        number("-q,--qp", _chosen.qps, 1, 65535, "QPs, which share their CQs (1)");
        number("-t,--tx-depth", _chosen.tx_depth, 1, deepest, "Send queue depth (128; latency: 1)");
        number("-r,--rx-depth", _chosen.rx_depth, 1, deepest, "Receive queue depth (512)");
        number("-l,--post_list", _chosen.post_list, 1, deepest, "Requests in each post (1)");
        number("-Q,--cq-mod", _chosen.cq_moderation, 1, deepest,
               "Signal every Nth request (100; above 8 KiB: 1)");
        number("-I,--inline_size", _chosen.inline_bytes, 0, deepest,
               "Send up to N bytes inline (0)");
        number("-o,--outs", _chosen.outstanding_reads, 1, 255,
               "Outstanding reads and atomics (the device's limit)");
        _app.add_flag("-e,--events", _chosen.events, "Sleep on completion events");
        _app.add_flag("--use-srq", _chosen.srq, "Receive through a shared receive queue");
        _app.add_flag("--wr-api", _chosen.wr_api, "Post with ibv_wr_*, and poll an extended CQ");
    }

    void add_memory() {
        group("Memory");
        const auto source = [this](const char* name, memory_source which, const char* help) {
            return _app.add_flag_callback(name, [this, which] { _chosen.memory = which; }, help);
        };
        auto* huge = source("--use_hugepages", memory_source::hugepages, "Buffers on hugepages");
        auto* pool = source("--mempool", memory_source::mempool, "Buffers from a DPDK pool");
        source("--unaligned", memory_source::heap, "Buffers from malloc, at odd addresses")
            ->excludes(huge, pool);
        huge->excludes(pool);
        _app.add_flag("--threaded", _chosen.threaded, "Start an idle thread before registering");
    }

    void add_output() {
        group("Output");
        _app.add_flag("--report_gbits", _chosen.gigabits, "Gb/s in place of MiB/s");
        _app.add_flag("--json", _chosen.json, "Print JSON in place of the table");
        number("--progress", _chosen.progress_seconds, 0, 86400,
               "Report progress every N seconds; 0 for never (5)");
        _app.add_flag("-F,--CPU-freq")
            ->description("Ignored, as no timing here rests on the CPU's frequency");
    }

    settings _chosen;
    CLI::App _app;
};

void check_combination(const settings& chosen) {
    const auto refuse = [&](bool asked, const char* option, const char* reason) {
        if (asked) {
            throw usage_error(fmt::format("{} cannot use {}: {}", chosen.tool, option, reason));
        }
    };
    const bool sends = chosen.operation == verb::send;
    const bool atomic = chosen.operation == verb::atomic;
    const bool writes = chosen.operation == verb::write;
    const char* one_at_a_time = "latency is measured one message at a time";
    const char* no_receives = "it posts no receives";
    const char* one_word = "an atomic operation works on 8 aligned bytes";

    refuse(chosen.is_latency && chosen.duplex, "-b", one_at_a_time);
    refuse(chosen.is_latency && chosen.qps > 1, "-q", one_at_a_time);
    refuse(chosen.is_latency && chosen.post_list > 1, "-l", one_at_a_time);
    refuse(chosen.is_latency && chosen.fetches() && chosen.cq_moderation > 1, "-Q", one_at_a_time);
    refuse(!sends && chosen.connection == transport::ud, "-c UD", "UD carries only sends");
    refuse(chosen.fetches() && !chosen.is_reliable(), "-c UC", "UC carries only sends and writes");
    refuse(chosen.rdma_cm && chosen.connection == transport::uc, "-c UC with -R",
           "librdmacm connects only RC and UD");
    refuse(chosen.rdma_cm && (chosen.mtu || chosen.gid_index), "-m or -x with -R",
           "the route decides them");
    refuse(!sends && chosen.srq, "--use-srq", no_receives);
    refuse(chosen.fetches() && chosen.inline_bytes != 0, "-I", "its requests carry no payload");
    refuse(!chosen.fetches() && chosen.outstanding_reads, "-o", "it makes no reads or atomics");
    refuse(!atomic && chosen.compare_and_swap, "-A", "it makes no atomics");
    refuse(atomic && chosen.all_sizes, "-a", one_word);
    refuse(atomic && chosen.size.value_or(8) != 8, "-s", one_word);
    refuse(atomic && chosen.memory == memory_source::heap, "--unaligned", one_word);
    refuse(writes && chosen.is_latency && chosen.events, "-e", "a write raises no event");
    refuse(writes && !chosen.is_latency && chosen.touch, "--touch",
           "the target does not learn of a write");
    refuse(chosen.tx_depth && chosen.post_list > chosen.tx_depth, "this -l",
           "the list is longer than the send queue (-t)");
    refuse(chosen.tx_depth && chosen.cq_moderation > chosen.tx_depth, "this -Q",
           "the send queue (-t) would fill before a request is signalled");
    refuse(chosen.srq && chosen.rx_depth && chosen.rx_depth < chosen.qps, "this -r",
           "the SRQ needs a receive for each QP");
}

} // namespace

std::optional<settings> parse_command_line(std::vector<std::string> words) {
    std::string tool = std::filesystem::path{words.at(0)}.filename();
    words.erase(words.begin());
    if (tool.starts_with("ib_")) {
        tool.erase(0, 3);
    } else if (words.empty()) {
        tool.clear();
    } else if (words.front() == "--help" || words.front() == "-h") {
        fmt::print("Usage: uhca bench TOOL [OPTIONS] [address]\n\nTools: {}\n\n"
                   "'uhca bench TOOL --help' lists the options.\n",
                   fmt::join(tools, " "));
        return std::nullopt;
    } else {
        tool = words.front();
        words.erase(words.begin());
    }
    std::optional<settings> chosen = parser{tool}.parse(std::move(words));
    if (chosen) {
        check_combination(*chosen);
    }
    return chosen;
}

} // namespace uhca::bench
