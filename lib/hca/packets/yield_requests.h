// Asks the empty polls of processes to yield their cores, and withdraws that a little later.
#pragma once

#include "hw/model_chores.h"
#include "memory/tables.h"
#include "os/event_loop.h"

#include <utility>
#include <vector>

namespace uhca::hca {

class yield_requests {
public:
    yield_requests(memory::tables& shared, os::event_loop& loop) : _shared(shared), _loop(loop) {}

    void ask(memory::process_id process) {
        std::atomic<std::uint64_t>& chores = _shared.process(process).chores;
        if ((chores.load() & hw::packets_flowing) != 0) {
            return;
        }
        chores.fetch_or(hw::packets_flowing);
        if (_asked.empty()) {
            _withdrawal = _loop.after(term, [this] { withdraw(); });
        }
        _asked.push_back(process);
    }

private:
    static constexpr std::chrono::milliseconds term{20};

    void withdraw() {
        for (const memory::process_id process : std::exchange(_asked, {})) {
            _shared.process(process).chores.fetch_and(~hw::packets_flowing);
        }
    }

    memory::tables& _shared;
    os::event_loop& _loop;
    std::vector<memory::process_id> _asked;
    os::event_loop::wait _withdrawal;
};

} // namespace uhca::hca
