#include "sender.h"

#include <cstring>

namespace uhca::bench {
namespace {

// A post may do the copying itself, so a turn is kept short enough for the watch to get a look in.
constexpr std::uint32_t turn_bytes = 16 << 20;

ibv_wr_opcode opcode_of(const settings& chosen) {
    switch (chosen.operation) {
    case verb::write:
        return IBV_WR_RDMA_WRITE;
    case verb::read:
        return IBV_WR_RDMA_READ;
    case verb::atomic:
        return chosen.compare_and_swap ? IBV_WR_ATOMIC_CMP_AND_SWP : IBV_WR_ATOMIC_FETCH_AND_ADD;
    default:
        return IBV_WR_SEND;
    }
}

} // namespace

sender::sender(endpoint& end, const shape& sized)
    : _end(end), _completions(end.requests), _shape(sized), _opcode(opcode_of(end.chosen)),
      _flags(sized.size <= end.chosen.inline_bytes ? IBV_SEND_INLINE : 0), _lkey(end.local.lkey),
      _list(end.chosen.post_list), _turn(std::max(turn_bytes / sized.size, 1U)),
      _route(end.route.get()), _qkey(end.qkey), _local_bytes(sized.local_slots * sized.stride),
      _remote_bytes(sized.exposed_slots * sized.stride), _prepares_payloads(end.chosen.verify),
      _inspects_results(end.chosen.inspects() && end.chosen.fetches()), _ready(end.qps.size()),
      _pieces(_list, {.length = sized.size, .lkey = _lkey}), _chain(_list) {
    for (std::uint32_t index = 0; index < end.qps.size(); ++index) {
        ibv_qp* qp = end.qps[index].get();
        _lanes.push_back({.qp = qp,
                          .extended = end.chosen.wr_api ? ibv_qp_to_qp_ex(qp) : nullptr,
                          .local = end.local.address() + index * end.layout.local_lane,
                          .remote = end.peers[index].memory,
                          .rkey = end.peers[index].rkey,
                          .remote_qpn = end.peers[index].qpn,
                          .index = index,
                          .until_signal = sized.signal_every});
    }
    for (std::uint32_t i = 0; i < _list; ++i) {
        _chain[i] = {.next = i + 1 < _list ? &_chain[i + 1] : nullptr,
                     .sg_list = &_pieces[i],
                     .num_sge = 1,
                     .opcode = _opcode,
                     .wr{.ud{.ah = _route, .remote_qkey = _qkey}}};
    }
}

void sender::set_goal(std::uint64_t messages) {
    _goal = messages;
    for (lane& each : _lanes) {
        offer(each);
    }
}

std::span<std::byte> sender::slot(const lane& at, std::uint64_t sequence) const {
    return {reinterpret_cast<std::byte*>(at.local + sequence % _shape.local_slots * _shape.stride),
            _shape.size};
}

void sender::prepare_payload(const lane& at) const {
    // A slot that awaits a read or an atomic is filled too, so that what it held cannot pass.
    std::span<std::byte> payload = slot(at, at.posted);
    if (_end.chosen.is_latency && _opcode == IBV_WR_RDMA_WRITE) {
        payload = payload.first(payload.size() - 1); // the last byte announces the message
    }
    fill(payload, pattern_of({at.index, at.posted}, _shape.size));
}

void sender::inspect_results(const lane& at, std::uint64_t reached) const {
    for (std::uint64_t sequence = at.completed; sequence < reached; ++sequence) {
        const std::span<const std::byte> payload = slot(at, sequence);
        if (!_end.chosen.verify) {
            touch(payload);
        } else if (_opcode == IBV_WR_RDMA_READ) {
            const std::uint64_t offset = at.index * _end.layout.exposed_lane +
                                         sequence % _shape.exposed_slots * _shape.stride;
            check(payload, pattern_at(offset), {at.index, sequence});
        } else {
            // Each operation counts its QP's word up by one.
            std::uint64_t before = 0;
            std::memcpy(&before, payload.data(), sizeof(before));
            check_value("result", before, sequence, {at.index, sequence});
        }
    }
}

} // namespace uhca::bench
