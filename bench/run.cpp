// The order of the exchanges is perftest's, which differs from tool to tool.

#include "run.h"

#include "measure.h"
#include "payload.h"
#include "rdma_links.h"
#include "text.h"

#include <fmt/core.h>
#include <future>
#include <thread>

namespace uhca::bench {
namespace {

// A thread that only sleeps. A device may have to treat a threaded program's memory differently.
class idle_thread {
public:
    idle_thread() = default;
    idle_thread(const idle_thread&) = delete;
    idle_thread& operator=(const idle_thread&) = delete;
    ~idle_thread() { _end.set_value(); }

private:
    std::promise<void> _end;
    std::jthread _thread{[ended = _end.get_future()] { ended.wait(); }};
};

void connect(endpoint& end, handshake& peer) {
    const bool sends = end.chosen.operation == verb::send;
    const std::vector<qp_address> ours = end.addresses();
    if (end.chosen.is_latency && !sends) {
        peer.exchange_addresses(ours);
    }
    end.peers = peer.exchange_addresses(ours);
    if (!end.chosen.rdma_cm) {
        end.connect(peer.mtu());
    }
    if (sends) {
        peer.barrier();
    }
    peer.exchange_addresses(ours);
    if (!sends) {
        peer.barrier();
    }
}

void run_latency(endpoint& end, handshake& peer, rdma_links* links, report& output) {
    if (!end.part.posts) {
        peer.await_peer();
        peer.say_goodbye();
        return;
    }
    for (const shape& sized : end.layout.shapes) {
        output.add(measure_latency(end, sized, peer));
    }
    if (end.chosen.operation == verb::write && !peer.peer_is_ours()) {
        // perftest's write_lat just leaves. Until then its last write may need our QP.
        if (links != nullptr) {
            links->await_end();
        } else {
            std::ignore = peer.socket().await_news(end.chosen.patience());
        }
        return;
    }
    peer.barrier();
    peer.say_goodbye();
}

void report_losses(const endpoint& end, const bandwidth_result& result) {
    const std::string text =
        fmt::format("{} messages of {} bytes were lost, as {} allows; a deeper -r may help",
                    result.lost, result.size, end.chosen.connection_name());
    // The receives that they left behind are too short for the next size.
    if (result.size != end.layout.shapes.back().size || result.messages == 0) {
        throw std::runtime_error(text);
    }
    if (end.part.is_client || !end.chosen.local) {
        tool::complain(text);
    }
}

void run_bandwidth(endpoint& end, handshake& peer, report& output) {
    const settings& chosen = end.chosen;
    const bool is_passive = !end.part.posts && !end.part.receives;
    const bool checks_writes = chosen.verify && chosen.operation == verb::write;
    bandwidth_result last;
    for (const shape& sized : end.layout.shapes) {
        if (is_passive && !checks_writes) {
            break;
        }
        last = measure_bandwidth(end, sized, peer);
        if (!is_passive) {
            output.add(last);
        }
        if (last.lost != 0) {
            report_losses(end, last);
        }
        if (chosen.operation == verb::send && chosen.all_sizes) {
            peer.barrier();
        }
    }
    if (is_passive) {
        peer.await_peer();
        output.add(peer.exchange_results({}));
    } else if (chosen.operation != verb::send && !chosen.duplex) {
        peer.barrier();
        peer.exchange_results(last);
    }
    peer.barrier();
    peer.say_goodbye();
}

void run_with(endpoint& end, handshake& peer, report& output) {
    const settings& chosen = end.chosen;
    if (chosen.verify && chosen.operation == verb::read && end.part.is_target) {
        fill({end.exposed.bytes, end.layout.exposed_lane * chosen.qps}, pattern_at(0));
    }
    const auto links = chosen.rdma_cm ? std::make_unique<rdma_links>(end, peer) : nullptr;
    connect(end, peer);
    output.connected(end, links ? links->mtu() : peer.mtu());
    if (chosen.is_latency) {
        run_latency(end, peer, links.get(), output);
    } else {
        run_bandwidth(end, peer, output);
    }
    output.finish();
}

} // namespace

void run_end(const settings& chosen, bool is_client, const std::function<channel()>& meet_peer,
             report& output) {
    const auto bystander = chosen.threaded ? std::make_unique<idle_thread>() : nullptr;
    auto card = std::make_unique<device>(chosen);
    handshake peer{meet_peer(), chosen, card->mtu, card->gid_index.has_value()};
    const plan layout{chosen, peer.mtu(), peer.cycle()};
    auto end = std::make_unique<endpoint>(chosen, role{chosen, is_client}, *card, layout);
    try {
        run_with(*end, peer, output);
    } catch (...) {
        // Destroying a QP may wait for the very peer that is stuck.
        std::ignore = end.release();
        std::ignore = card.release();
        throw;
    }
}

} // namespace uhca::bench
