#include "receiver.h"

#include "payload.h"

#include <algorithm>

namespace uhca::bench {

receiver::receiver(endpoint& end, const shape& sized)
    : _end(end), _completions(end.arrivals), _shape(sized),
      _grh_bytes(sized.headroom == 0 ? 0 : grh_bytes),
      _base(end.exposed.address() + sized.headroom - _grh_bytes),
      _batch(std::clamp(sized.receives / 8, 1U, longest_batch)), _inspects(end.chosen.inspects()),
      _unposted(end.qps.size(), end.chosen.message_limit()) {
    for (std::uint32_t i = 0; i < longest_batch; ++i) {
        _pieces[i] = {.length = sized.size + _grh_bytes, .lkey = end.exposed.lkey};
        _chain[i] = {.next = &_chain[i + 1], .sg_list = &_pieces[i], .num_sge = 1};
    }
    for (std::uint32_t lane = 0; lane < end.qps.size(); ++lane) {
        _sources[end.qps[lane]->qp_num] = {lane, 0};
        for (std::uint32_t i = 0; i < sized.receives; ++i) {
            repost(work_id::of(lane, lane * end.layout.exposed_lane +
                                         i % sized.exposed_slots * sized.stride));
        }
    }
    flush();
}

void receiver::flush() {
    if (_batched == 0) {
        return;
    }
    ibv_recv_wr& last = _chain[_batched - 1];
    last.next = nullptr;
    ibv_recv_wr* refused = nullptr;
    must(_end.srq ? ibv_post_srq_recv(_end.srq.get(), _chain.data(), &refused)
                  : ibv_post_recv(_end.qps[_batch_lane].get(), _chain.data(), &refused),
         "cannot post a receive");
    last.next = &_chain[std::exchange(_batched, 0)];
}

void receiver::inspect(const ibv_wc& entry) {
    const std::span payload{_end.exposed.bytes + work_id::number(entry.wr_id) + _shape.headroom,
                            _shape.size};
    if (!_end.chosen.verify) {
        touch(payload);
        return;
    }
    source& from = _sources.at(entry.qp_num);
    const message_id message{from.lane, from.received++};
    check_value("length", entry.byte_len - _grh_bytes, _shape.size, message);
    check(payload, pattern_of(message, _shape.size), message);
}

} // namespace uhca::bench
