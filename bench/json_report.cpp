#include "report.h"
#include "text.h"

#include <nlohmann/json.hpp>

namespace uhca::bench {
namespace {

using json = nlohmann::ordered_json;

class document final : public report {
public:
    explicit document(const settings& chosen) : _chosen(chosen) {}

    void connected(const endpoint& end, std::uint32_t mtu) override {
        constexpr std::array sources{"pages", "unaligned", "hugepages", "mempool"};
        _root = {{"tool", _chosen.tool},
                 {"role", end.part.is_client ? "client" : "server"},
                 {"device", end.card.name},
                 {"port", _chosen.port},
                 {"connection", _chosen.connection_name()},
                 {"mtu", mtu},
                 {"qps", _chosen.qps},
                 {"tx_depth", end.layout.window},
                 {"rx_depth", end.layout.receives},
                 {"post_list", _chosen.post_list},
                 {"inline_size", _chosen.inline_bytes},
                 {"memory", sources.at(static_cast<std::size_t>(_chosen.memory))},
                 {"bidirectional", _chosen.duplex},
                 {"events", _chosen.events},
                 {"srq", _chosen.srq},
                 {"wr_api", _chosen.wr_api},
                 {"threaded", _chosen.threaded},
                 {"verify", _chosen.verify},
                 {"touch", _chosen.touch},
                 {"results", json::array()}};
    }

    void add(const bandwidth_result& result) override {
        const auto size = static_cast<double>(result.size);
        _root["results"].push_back({{"bytes", result.size},
                                    {"iterations", result.messages},
                                    {"lost", result.lost},
                                    {"bytes_per_second", result.rate * size},
                                    {"peak_bytes_per_second", result.peak_rate * size},
                                    {"messages_per_second", result.rate}});
    }

    void add(const latency_result& result) override {
        _root["results"].push_back({{"bytes", result.size},
                                    {"iterations", result.iterations},
                                    {"min_us", result.least},
                                    {"median_us", result.median},
                                    {"mean_us", result.mean},
                                    {"stdev_us", result.deviation},
                                    {"p99_us", result.p99},
                                    {"p99_9_us", result.p99_9},
                                    {"p99_99_us", result.p99_99},
                                    {"max_us", result.most}});
    }

    void finish() override {
        tool::print(_root.dump(2, ' ', false, json::error_handler_t::replace) + '\n');
    }

private:
    const settings& _chosen;
    json _root;
};

} // namespace

std::unique_ptr<report> json_report(const settings& chosen) {
    return std::make_unique<document>(chosen);
}

} // namespace uhca::bench
