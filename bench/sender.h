// Posts one size's requests on all QPs, and reaps their completions.
#pragma once

#include "endpoint.h"
#include "payload.h"

#include <algorithm>

namespace uhca::bench {

class sender {
public:
    sender(endpoint& end, const shape& sized);

    // Lets every QP go on until it has posted this many in all. The last of them is signalled.
    void set_goal(std::uint64_t messages);

    // Gives the next QP with room in its window a turn. False if there is none.
    bool post_turn() {
        if (_ready_count == 0) {
            return false;
        }
        lane& next = *_ready[_ready_head];
        _ready_head = _ready_head + 1 == _ready.size() ? 0 : _ready_head + 1;
        --_ready_count;
        next.is_ready = false;

        const std::uint64_t stop = next.posted + _turn;
        for (std::uint32_t count = postable(next); count != 0 && next.posted < stop;
             count = postable(next)) {
            post(next, count);
        }
        offer(next);
        return true;
    }

    // For a latency test, which has one QP and posts one request at a time.
    [[nodiscard]] bool has_room() const { return postable(_lanes.front()) != 0; }
    void post_one() { post(_lanes.front(), 1); }

    bool reap() {
        return _completions.drain([this](const ibv_wc& entry) {
            lane& done = _lanes[work_id::lane(entry.wr_id)];
            const std::uint64_t reached = work_id::number(entry.wr_id);
            if (_inspects_results) [[unlikely]] {
                inspect_results(done, reached);
            }
            _completed += reached - done.completed;
            done.completed = reached;
            offer(done);
        }) != 0;
    }

    // Of all QPs together.
    [[nodiscard]] std::uint64_t posted() const { return _posted; }
    [[nodiscard]] std::uint64_t completed() const { return _completed; }

private:
    struct lane {
        ibv_qp* qp;
        ibv_qp_ex* extended;
        std::uint64_t local;
        std::uint64_t remote;
        std::uint32_t rkey;
        std::uint32_t remote_qpn;
        std::uint32_t index;
        std::uint32_t until_signal;
        std::uint64_t posted = 0;
        std::uint64_t completed = 0;
        std::uint64_t local_offset = 0;
        std::uint64_t remote_offset = 0;
        bool is_ready = false;
    };

    // What differs from one request to the next.
    struct request {
        std::uint64_t id;
        std::uint64_t sequence;
        std::uint64_t local;
        std::uint64_t remote;
        unsigned flags;
    };

    // A whole list, or the shorter last one, or 0.
    [[nodiscard]] std::uint32_t postable(const lane& at) const {
        const std::uint64_t count = std::min<std::uint64_t>(_list, _goal - at.posted);
        return at.posted + count - at.completed <= _shape.window ? static_cast<std::uint32_t>(count)
                                                                 : 0;
    }

    void offer(lane& at) {
        if (!at.is_ready && postable(at) != 0) {
            const std::size_t tail = _ready_head + _ready_count++;
            _ready[tail < _ready.size() ? tail : tail - _ready.size()] = &at;
            at.is_ready = true;
        }
    }

    request next_request(lane& at, bool ends_post) {
        request next{.id = work_id::of(at.index, at.posted + 1),
                     .sequence = at.posted,
                     .local = at.local + at.local_offset,
                     .remote = at.remote + at.remote_offset,
                     .flags = _flags};
        if (_prepares_payloads) [[unlikely]] {
            prepare_payload(lane{at});
        }
        // A list ends signalled, or a window that is too full for the next could never open.
        if (++at.posted == _goal || --at.until_signal == 0 || (ends_post && _list > 1)) {
            next.flags |= IBV_SEND_SIGNALED;
            at.until_signal = _shape.signal_every;
        }
        step(at.local_offset, _local_bytes);
        step(at.remote_offset, _remote_bytes);
        return next;
    }

    void step(std::uint64_t& offset, std::uint64_t end) const {
        offset = offset + _shape.stride == end ? 0 : offset + _shape.stride;
    }

    void post(lane& at, std::uint32_t count) {
        _posted += count;
        must(at.extended == nullptr ? post_list(at, count) : post_calls(at, count),
             "cannot post a request");
    }

    // A shorter list is the tail of the one that was built.
    int post_list(lane& kept, std::uint32_t count) {
        lane at = kept; // a copy stays in registers
        ibv_send_wr* first = &_chain[_list - count];
        for (ibv_send_wr* each = first; each != nullptr; each = each->next) {
            const request next = next_request(at, each->next == nullptr);
            each->wr_id = next.id;
            each->send_flags = next.flags;
            each->sg_list->addr = next.local;
            if (_opcode == IBV_WR_SEND) {
                each->wr.ud.remote_qpn = at.remote_qpn;
            } else if (_opcode == IBV_WR_RDMA_WRITE || _opcode == IBV_WR_RDMA_READ) {
                each->wr.rdma = {next.remote, at.rkey};
            } else {
                const bool adds = _opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
                each->wr.atomic = {next.remote, adds ? 1 : next.sequence, next.sequence + 1,
                                   at.rkey};
            }
        }
        kept = at;
        ibv_send_wr* refused = nullptr;
        return ibv_post_send(at.qp, first, &refused);
    }

    int post_calls(lane& at, std::uint32_t count) {
        ibv_qp_ex* qp = at.extended;
        ibv_wr_start(qp);
        while (count-- != 0) {
            const request next = next_request(at, count == 0);
            qp->wr_id = next.id;
            qp->wr_flags = next.flags; // Soft-RoCE needs IBV_SEND_INLINE here too
            call_operation(at, next);
            if ((next.flags & IBV_SEND_INLINE) != 0) {
                ibv_wr_set_inline_data(qp, reinterpret_cast<void*>(next.local), _shape.size);
            } else {
                ibv_wr_set_sge(qp, _lkey, next.local, _shape.size);
            }
        }
        return ibv_wr_complete(qp);
    }

    void call_operation(const lane& at, const request& next) const {
        if (_opcode == IBV_WR_SEND) {
            ibv_wr_send(at.extended);
            if (_route != nullptr) {
                ibv_wr_set_ud_addr(at.extended, _route, at.remote_qpn, _qkey);
            }
        } else if (_opcode == IBV_WR_RDMA_WRITE) {
            ibv_wr_rdma_write(at.extended, at.rkey, next.remote);
        } else if (_opcode == IBV_WR_RDMA_READ) {
            ibv_wr_rdma_read(at.extended, at.rkey, next.remote);
        } else if (_opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
            ibv_wr_atomic_fetch_add(at.extended, at.rkey, next.remote, 1);
        } else {
            ibv_wr_atomic_cmp_swp(at.extended, at.rkey, next.remote, next.sequence,
                                  next.sequence + 1);
        }
    }

    [[nodiscard]] std::span<std::byte> slot(const lane& at, std::uint64_t sequence) const;
    void prepare_payload(const lane& at) const;
    void inspect_results(const lane& at, std::uint64_t reached) const;

    const endpoint& _end;
    completion_queue& _completions;
    shape _shape;
    ibv_wr_opcode _opcode;
    unsigned _flags;
    std::uint32_t _lkey;
    std::uint32_t _list;
    std::uint32_t _turn;
    ibv_ah* _route;
    std::uint32_t _qkey;
    std::uint64_t _local_bytes;
    std::uint64_t _remote_bytes;
    bool _prepares_payloads;
    bool _inspects_results;

    std::uint64_t _goal = 0;
    std::uint64_t _posted = 0;
    std::uint64_t _completed = 0;
    std::vector<lane> _lanes;
    // A ring of the lanes that can post, so that a turn costs the same with any number of QPs.
    std::vector<lane*> _ready;
    std::size_t _ready_head = 0;
    std::size_t _ready_count = 0;
    std::vector<ibv_sge> _pieces;
    std::vector<ibv_send_wr> _chain;
};

} // namespace uhca::bench
