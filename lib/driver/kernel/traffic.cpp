#include "driver/kernel/traffic.h"

#include "hca/paths.h"
#include "hca/routes.h"

namespace uhca::driver {
namespace {

namespace words = hca::header_words;
using hca::tallies;

struct news {
    hca::traffic data;
    std::uint64_t messages;
};

news take_news(qp_object& qp, std::size_t index, std::uint32_t words_per_packet) {
    const hca::message_sums now = qp.pair.sq.sent[index].sums();
    if (now == hca::message_sums{}) {
        return {};
    }
    qp.counted.resize(std::max(qp.counted.size(), index + 1));
    const hca::message_sums before = std::exchange(qp.counted[index], now);
    const std::uint64_t messages = now.messages - before.messages;
    const std::uint64_t packets = messages + now.further_packets - before.further_packets;
    return {{packets, now.words - before.words + (packets * words_per_packet)}, messages};
}

void count_datagrams(hca::wiring& subnet, qp_object& qp, const hca::path_view& path) {
    for (std::size_t index = 0; index < qp.pair.sq.sent.size(); ++index) {
        const news sent = take_news(qp, index, words::every_packet + words::datagram);
        if (sent.data.words != 0) {
            hca::count_route(subnet, path.from.link, {qp.pair.sq.sent[index].dlid.get(), path.pkey},
                             sent.data);
        }
    }
}

// The direct path has no acknowledgements, but a card would send one for each message.
void count_connection(hca::wiring& subnet, qp_object& qp, const hca::path_view& path) {
    const std::uint32_t headers = words::every_packet + (path.has_grh ? words::global_route : 0);
    const news sent = take_news(qp, tallies::outgoing, headers);
    const news fetched = take_news(qp, tallies::responses, headers);
    const hca::traffic out{sent.data.packets + fetched.messages,
                           sent.data.words +
                               (fetched.messages * (headers + words::remote_address))};
    if (out.words == 0 && fetched.data.words == 0) {
        return;
    }
    const hca::route_end end =
        hca::count_route(subnet, path.from.link, {path.dlid, path.pkey}, out);
    if (qp.setup.service == hw::transport::rc && end.fate == hca::route_fate::arrives) {
        hca::count_route(
            subnet, subnet.id_of(*end.port), {path.slid, path.pkey},
            {fetched.data.packets + sent.messages,
             fetched.data.words + (sent.messages * (headers + words::acknowledgement))});
    }
}

} // namespace

void count_traffic_of(kernel& core, qp_object& qp) {
    const hca::path_view path = hca::view_of(qp.owner.host.hca, qp.pair.context.primary);
    if (qp.setup.service == hw::transport::ud) {
        count_datagrams(core.engine.state.subnet, qp, path);
    } else {
        count_connection(core.engine.state.subnet, qp, path);
    }
}

void count_all_traffic(kernel& core) {
    for (auto& [id, process] : core.members) {
        for (auto& [number, opened] : process.contexts) {
            for (auto& [qpn, qp] : opened.qps) {
                count_traffic_of(core, qp);
            }
        }
    }
}

} // namespace uhca::driver
