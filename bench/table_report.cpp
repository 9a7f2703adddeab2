#include "report.h"
#include "text.h"

#include <fmt/format.h>

namespace uhca::bench {
namespace {

using tool::print;

std::string rule() {
    return std::string(87, '-') + '\n';
}

std::string title(const settings& chosen) {
    const std::array<const char*, 4> verbs{"Send", "RDMA_Write", "RDMA_Read",
                                           chosen.compare_and_swap ? "Atomic CMP_AND_SWAP"
                                                                   : "Atomic FETCH_AND_ADD"};
    return fmt::format(
        "{:20}{} {}{}{} Test\n", "", verbs.at(static_cast<std::size_t>(chosen.operation)),
        chosen.duplex ? "Bidirectional " : "", chosen.post_list > 1 ? "Post List " : "",
        chosen.is_latency ? "Latency" : "BW");
}

std::string description(const endpoint& end, std::uint32_t mtu) {
    const settings& chosen = end.chosen;
    std::string text;
    const auto line = [&](bool applies, const char* name, const auto& value) {
        text += applies ? fmt::format(" {:<16}: {}\n", name, value) : "";
    };
    line(true, "Device", end.card.name);
    line(true, "Number of qps", chosen.qps);
    line(true, "Connection type", chosen.connection_name());
    line(chosen.srq, "Using SRQ", "ON");
    line(true, "ibv_wr* API", chosen.wr_api ? "ON" : "OFF");
    line(chosen.rdma_cm, "rdma_cm QPs", "ON");
    line(chosen.events, "Events", "ON");
    line(end.part.posts, "TX depth", end.layout.window);
    line(chosen.post_list > 1, "Post List", chosen.post_list);
    line(end.part.receives, "RX depth", end.layout.receives);
    line(end.part.posts, "CQ Moderation", end.layout.shapes.front().signal_every);
    line(true, "Mtu", fmt::format("{}[B]", mtu));
    line(true, "Link type", end.card.is_ethernet() ? "Ethernet" : "IB");
    line(end.card.gid_index.has_value(), "GID index", end.card.gid_index.value_or(0));
    line(!chosen.fetches(), "Max inline data", fmt::format("{}[B]", chosen.inline_bytes));
    line(chosen.fetches(), "Outstand reads", end.card.reads);
    line(chosen.inspects(), "Payloads", chosen.verify ? "verified" : "read");
    return text;
}

std::string address_line(const char* side, const qp_address& qp) {
    return fmt::format(" {} address: LID {:#04x} QPN {:#06x} PSN {:#08x} RKey {:#010x} "
                       "VAddr {:#016x}\n",
                       side, qp.lid, qp.qpn, qp.psn, qp.rkey, qp.memory);
}

// Scripts find perftest's columns by these words, or by their position.
std::string heading(const settings& chosen) {
    if (!chosen.is_latency) {
        return fmt::format(" #bytes     #iterations    BW peak[{0}/sec]    BW average[{0}/sec]   "
                           "MsgRate[Mpps]\n",
                           chosen.gigabits ? "Gb" : "MB");
    }
    return fmt::format("{}   99% percentile[usec]   99.9% percentile[usec]   "
                       "99.99% percentile[usec]\n",
                       chosen.is_timed()
                           ? " #bytes        #iterations       t_avg[usec]    tps average"
                           : " #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]"
                             "    t_avg[usec]    t_stdev[usec]");
}

class table final : public report {
public:
    explicit table(const settings& chosen) : _chosen(chosen) {}

    void listening() override {
        print(fmt::format("Waiting for a client on TCP port {}\n", _chosen.tcp_port));
    }

    void connected(const endpoint& end, std::uint32_t mtu) override {
        print(rule() + title(_chosen) + description(end, mtu) + rule() +
              address_line("local", end.addresses().front()) +
              address_line("remote", end.peers.front()) + rule() + heading(_chosen));
    }

    void add(const bandwidth_result& result) override {
        const double scale = static_cast<double>(result.size) / bandwidth_unit(_chosen.gigabits);
        const int digits = result.rate * scale < 0.1 ? 6 : 2;
        print(fmt::format(" {:<10} {:<14} {:<18.{}f} {:<20.{}f} {:.6f}\n", result.size,
                          result.messages, result.peak_rate * scale, digits, result.rate * scale,
                          digits, result.rate / 1e6));
    }

    void add(const latency_result& result) override {
        const std::string usual =
            _chosen.is_timed()
                ? fmt::format(" {:<13} {:<17} {:<14.3f} {:<13.2f}", result.size, result.iterations,
                              result.mean, result.round_trips_per_second)
                : fmt::format(" {:<7} {:<13} {:<14.3f} {:<12.3f} {:<18.3f} {:<14.3f} {:<15.3f}",
                              result.size, result.iterations, result.least, result.most,
                              result.median, result.mean, result.deviation);
        print(fmt::format("{} {:<22.3f} {:<24.3f} {:.3f}\n", usual, result.p99, result.p99_9,
                          result.p99_99));
    }

    void finish() override { print(rule()); }

private:
    const settings& _chosen;
};

} // namespace

std::unique_ptr<report> table_report(const settings& chosen) {
    return std::make_unique<table>(chosen);
}

} // namespace uhca::bench
