#include "driver/kernel/incident_reporter.h"

namespace uhca::driver {
namespace {

using namespace std::chrono_literals;

constexpr auto look_period = 10ms;
// So that one second's flood leaves some of the log's history.
constexpr std::size_t most_recent = subnet::event_log::capacity / 2;

} // namespace

incident_reporter::incident_reporter(kernel& core)
    : qp_watcher(core.qp_watchers), _core(core), _table(core.engine.state.incidents),
      _on_reading(core.log.on_reading([this] { catch_up(); })) {}

void incident_reporter::collect() {
    if (!empty_table()) {
        _table.watched.atomic().store(false);
        if (!empty_table()) {
            _next_look.reset();
            return;
        }
        _table.watched.set(true);
    }
    _next_look = _core.loop.after(look_period, [this] { collect(); });
}

void incident_reporter::catch_up() {
    empty_table();
    log_repeats();
}

void incident_reporter::clean_up_after(memory::process_id dead) {
    hca::release_incidents(_table, dead);
    collect(); // it may have died before it could tell of its last one
}

void incident_reporter::destroying(qp_object& /*qp*/) {
    if (_table.watched.get()) {
        empty_table();
    }
}

bool incident_reporter::empty_table() {
    const std::vector<hca::incident_run> runs = hca::take_incidents(_table);
    const std::uint64_t lost = _table.lost.atomic().exchange(0);
    _unlogged += lost;
    for (const hca::incident_run& run : runs) {
        if (const auto known = _recent.find(run.fingerprint); known != _recent.end()) {
            known->second = {put_into_words(_core, run.first), known->second.repeats + run.count,
                             true};
        } else if (_recent.size() == most_recent) {
            _unlogged += run.count;
        } else {
            if (run.first.result == hca::fate::failed) {
                log_repeats(); // the attempts that led to it
            }
            const worded_incident& words =
                _recent.emplace(run.fingerprint, recent_incident{put_into_words(_core, run.first)})
                    .first->second.words;
            _core.log.record(words.kind, words.node, words.sentence, run.count,
                             hca::clock::now().time_since_epoch() -
                                 std::chrono::nanoseconds{run.first.time});
        }
    }
    const bool found_any = !runs.empty() || lost != 0;
    if (found_any && !_end_of_second) {
        _end_of_second = _core.loop.after(1s, [this] { end_second(); });
    }
    return found_any;
}

void incident_reporter::log_repeats() {
    for (auto& [fingerprint, each] : _recent) {
        if (each.repeats != 0) {
            _core.log.record(each.words.kind, each.words.node, each.words.sentence,
                             std::exchange(each.repeats, 0));
        }
    }
    if (_unlogged != 0) {
        _core.log.record("lost", "", "a failure or drop came among too many others to be explained",
                         std::exchange(_unlogged, 0));
    }
}

void incident_reporter::end_second() {
    log_repeats();
    std::erase_if(_recent, [](const auto& each) { return !each.second.has_recurred; });
    for (auto& [fingerprint, each] : _recent) {
        each.has_recurred = false;
    }
    _end_of_second = _recent.empty() ? nullptr : _core.loop.after(1s, [this] { end_second(); });
}

} // namespace uhca::driver
