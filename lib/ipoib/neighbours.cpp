#include "ipoib/neighbours.h"

namespace uhca::ipoib {
namespace {

using namespace std::chrono_literals;

// As Linux's defaults are.
constexpr unsigned most_questions = 3;
constexpr auto question_interval = 1s;
constexpr auto reachable_time = 30s;
constexpr auto stale_time = 60s;

constexpr std::size_t most_neighbours = 4096;

} // namespace

neighbours::neighbour* neighbours::find_or_add(const ip_address& hop) {
    return _known.size() < most_neighbours || _known.contains(hop) ? &_known[hop] : nullptr;
}

void neighbours::send(const ip_address& hop, const frame& outgoing) {
    neighbour* to = find_or_add(hop);
    if (to == nullptr) {
        return;
    }
    if (to->way && to->hardware) {
        _port.send(to->way, to->hardware->flags_and_qpn.value(), outgoing);
    } else {
        to->waiting.add(outgoing);
    }
    if (std::exchange(to->is_stale, false)) {
        ask_for(hop, *to);
    }
    find_path(hop, *to);
}

void neighbours::ask_for(const ip_address& hop, neighbour& silent) {
    if (silent.questions++ == most_questions) {
        forget(hop);
        return;
    }
    silent.timer = _loop.after(question_interval, [this, hop, &silent] { ask_for(hop, silent); });
    _link.ask_for(hop);
}

void neighbours::learn(const ip_address& hop, const hardware_address& hardware, ib::lid lid,
                       bool is_wanted) {
    neighbour* heard = is_wanted || _known.contains(hop) ? find_or_add(hop) : nullptr;
    if (heard == nullptr) {
        return;
    }
    if (!heard->hardware || heard->hardware->gid != hardware.gid || heard->lid != lid) {
        heard->way.reset();
        heard->is_path_stale = true;
    }
    heard->hardware = hardware;
    heard->lid = lid;
    heard->is_stale = false;
    heard->questions = 0;
    heard->timer = _loop.after(reachable_time, [this, hop, heard] {
        heard->is_stale = true;
        heard->timer = _loop.after(stale_time, [this, hop] { forget(hop); });
    });
    find_path(hop, *heard);
}

void neighbours::find_path(const ip_address& hop, neighbour& known) {
    if (!known.hardware || !std::exchange(known.is_path_stale, false)) {
        return;
    }
    const auto settle = [this, hop, &known](const fabric::ipoib_outcome& outcome) {
        if (outcome.error != 0) {
            // A path outlives the manager that gave it.
            if (!known.way || outcome.error != ETIMEDOUT) {
                forget(hop);
            }
            return;
        }
        known.path_query.reset();
        known.way = _port.way_to(outcome.path);
        for (const kept_frame& each : known.waiting.take()) {
            send(hop, each.view());
        }
    };
    known.path_query = _daemon.find_path(known.hardware->gid, _pkey, settle);
}

void neighbours::doubt_paths() {
    for (auto& [hop, each] : _known) {
        each.is_path_stale = true;
    }
}

void neighbours::forget(const ip_address& hop) {
    for (const kept_frame& each : _known.at(hop).waiting.take()) {
        _link.give_up(each.view());
    }
    _known.erase(hop);
}

} // namespace uhca::ipoib
