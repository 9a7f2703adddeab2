// Has a process's empty polls yield while it has packets, and sleep while those come in bulk: the
// scheduler still gives a process that yields as much time as a daemon of another session.
#pragma once

#include "hw/model_chores.h"
#include "memory/tables.h"
#include "os/event_loop.h"

#include <map>

namespace uhca::hca {

class yield_requests {
public:
    yield_requests(memory::tables& shared, os::event_loop& loop) : _shared(shared), _loop(loop) {}

    void count(memory::process_id process, std::uint64_t bytes) {
        if (_bytes.empty()) {
            begin_term();
        }
        const auto [entry, is_new] = _bytes.try_emplace(process, 0);
        entry->second += bytes;
        if (is_new) {
            _shared.process(process).chores.fetch_or(hw::packets_flowing);
        }
    }

private:
    // More than an exchange of short messages comes to, whose latency a nap would multiply.
    static constexpr std::chrono::milliseconds term{5};
    static constexpr std::uint64_t bulk = 2U << 20;

    void begin_term() {
        _end_of_term = _loop.after(term, [this] { end_term(); });
    }

    void end_term() {
        for (auto at = _bytes.begin(); at != _bytes.end();) {
            std::atomic<std::uint64_t>& chores = _shared.process(at->first).chores;
            if (at->second >= bulk) {
                chores.fetch_or(hw::packets_in_bulk);
                (at++)->second = 0;
            } else {
                chores.fetch_and(~hw::packet_bits);
                at = _bytes.erase(at);
            }
        }
        if (!_bytes.empty()) {
            begin_term();
        }
    }

    memory::tables& _shared;
    os::event_loop& _loop;
    std::map<memory::process_id, std::uint64_t> _bytes; // in this term
    os::event_loop::wait _end_of_term;
};

} // namespace uhca::hca
