// Keeps receives posted for one size's messages, and takes their completions.
#pragma once

#include "endpoint.h"

#include <unordered_map>

namespace uhca::bench {

class receiver {
public:
    // Posts the first receives. In all it posts one for each message, so none is left over.
    receiver(endpoint& end, const shape& sized);
    receiver(const receiver&) = delete;
    receiver& operator=(const receiver&) = delete;

    // Takes what has arrived. With `Reposts` false, the caller calls catch_up() when it has time.
    template <bool Reposts = true>
    bool reap() {
        const auto take = [this](const ibv_wc& entry) {
            if constexpr (Reposts) {
                repost(entry.wr_id);
            } else {
                _deferred.push_back(entry.wr_id);
            }
        };
        const unsigned found = _inspects ? _completions.drain<true>([&](const ibv_wc& entry) {
            inspect(entry);
            take(entry);
        })
                                         : _completions.drain(take);
        _received += found;
        return found != 0;
    }

    void catch_up() {
        for (const std::uint64_t id : _deferred) {
            repost(id);
        }
        _deferred.clear();
    }

    // Posts the receives that are waiting for their batch to fill.
    void flush();

    // Of all QPs together.
    [[nodiscard]] std::uint64_t received() const { return _received; }

private:
    static constexpr std::uint32_t longest_batch = 32;

    // The number in a receive's wr_id is its slot's offset in the exposed area.
    void repost(std::uint64_t id) {
        const std::uint32_t lane = work_id::lane(id);
        if (_unposted[lane] == 0) {
            return;
        }
        if (lane != _batch_lane) {
            flush();
            _batch_lane = lane;
        }
        _chain[_batched].wr_id = id;
        _pieces[_batched].addr = _base + work_id::number(id);
        ++_batched;
        if (--_unposted[lane] == 0 || _batched == _batch) {
            flush();
        }
    }

    void inspect(const ibv_wc& entry);

    const endpoint& _end;
    completion_queue& _completions;
    shape _shape;
    std::uint32_t _grh_bytes;
    std::uint64_t _base;
    std::uint32_t _batch;
    bool _inspects;

    std::uint64_t _received = 0;
    std::uint32_t _batched = 0;
    std::uint32_t _batch_lane = 0;
    std::vector<std::uint64_t> _unposted;
    std::vector<std::uint64_t> _deferred;
    std::array<ibv_sge, longest_batch> _pieces{};
    std::array<ibv_recv_wr, longest_batch + 1> _chain{};

    // By QP number: an SRQ's receives go to any QP.
    struct source {
        std::uint32_t lane;
        std::uint64_t received;
    };
    std::unordered_map<std::uint32_t, source> _sources;
};

} // namespace uhca::bench
