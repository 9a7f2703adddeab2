// What the command line asks for. See docs/benchmarks.md.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace uhca::bench {

enum class verb { send, write, read, atomic };
enum class transport { rc, uc, ud };
enum class memory_source { pages, heap, hugepages, mempool };

struct settings {
    std::string tool;
    verb operation = verb::send;
    bool is_latency = false;

    std::optional<std::string> server; // absent: be the server
    std::uint16_t tcp_port = 18515;
    bool rdma_cm = false;
    bool local = false;
    std::vector<unsigned> cpus; // with `local`: the client's, then the server's
    unsigned patience_seconds = 30;

    std::optional<std::string> device;
    unsigned port = 1;
    std::optional<unsigned> gid_index;
    std::optional<unsigned> mtu;
    transport connection = transport::rc;
    unsigned qp_timeout = 14;

    std::optional<std::uint64_t> size;
    bool all_sizes = false;
    std::uint64_t iterations = 1000; // of each QP
    unsigned duration_seconds = 0;   // if not 0, it replaces `iterations`
    bool duplex = false;
    bool compare_and_swap = false;

    unsigned qps = 1;
    std::optional<unsigned> tx_depth;
    std::optional<unsigned> rx_depth;
    std::optional<unsigned> cq_moderation;
    std::optional<unsigned> outstanding_reads;
    unsigned post_list = 1;
    unsigned inline_bytes = 0;
    bool events = false;
    bool srq = false;
    bool wr_api = false;

    memory_source memory = memory_source::pages;
    bool threaded = false;
    bool verify = false;
    bool touch = false;

    bool gigabits = false;
    bool json = false;
    unsigned progress_seconds = 5;

    [[nodiscard]] bool is_timed() const { return duration_seconds != 0; }
    [[nodiscard]] bool is_reliable() const { return connection == transport::rc; }
    // Whether the payload travels back to the requester.
    [[nodiscard]] bool fetches() const {
        return operation == verb::read || operation == verb::atomic;
    }
    [[nodiscard]] bool is_ping_pong() const { return is_latency && !fetches(); }
    [[nodiscard]] bool inspects() const { return verify || touch; }
    [[nodiscard]] std::chrono::seconds patience() const {
        return std::chrono::seconds{patience_seconds};
    }
    // Of each QP. A timed run never reaches it.
    [[nodiscard]] std::uint64_t message_limit() const {
        return is_timed() ? std::uint64_t{1} << 47 : iterations;
    }
    [[nodiscard]] const char* connection_name() const {
        if (connection == transport::ud) {
            return "UD";
        }
        return is_reliable() ? "RC" : "UC";
    }
};

// One end's part in a run.
struct role {
    bool is_client;
    bool posts;
    bool is_target; // of the peer's requests
    bool receives;

    role(const settings& chosen, bool client)
        : is_client(client), posts(client || chosen.duplex || chosen.is_ping_pong()),
          is_target(!client || chosen.duplex || chosen.is_ping_pong()),
          receives(is_target && chosen.operation == verb::send) {}
};

struct usage_error : std::runtime_error {
    using runtime_error::runtime_error;
};

// A failure whose cause probably lies at the other end.
struct peer_error : std::runtime_error {
    using runtime_error::runtime_error;
};

// The tool is the program's name without "ib_", or else the first argument. Absent if only help or
// the version was asked for, which is then printed.
[[nodiscard]] std::optional<settings> parse_command_line(std::vector<std::string> words);

} // namespace uhca::bench
