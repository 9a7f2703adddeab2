#include "subnet/event_log.h"

#include <algorithm>

namespace uhca::subnet {

void event_log::record(std::string_view kind, std::string_view node, std::string sentence) {
    sentence.resize(std::min(sentence.size(), longest_sentence));
    auto& latest = _latest.try_emplace(source{kind, node}, _events.end()).first->second;
    if (latest != _events.end() && latest->sentence == sentence) {
        _events.splice(_events.end(), _events, latest);
    } else {
        latest = _events.insert(_events.end(), {.kind = std::string{kind},
                                                .node = std::string{node},
                                                .sentence = std::move(sentence)});
    }
    latest->serial = ++_serial;
    latest->time = std::chrono::system_clock::now();
    ++latest->count;

    if (_events.size() > capacity) {
        const auto of_oldest = _latest.find({_events.front().kind, _events.front().node});
        if (of_oldest->second == _events.begin()) {
            _latest.erase(of_oldest);
        }
        _events.pop_front();
    }
    for (const auto& watcher : _watchers) {
        if (const auto act = watcher.lock()) {
            (*act)();
        }
    }
}

std::vector<event> event_log::after(std::uint64_t serial) const {
    const auto seen = std::find_if(_events.rbegin(), _events.rend(),
                                   [serial](const event& each) { return each.serial <= serial; });
    return {seen.base(), _events.end()};
}

std::shared_ptr<void> event_log::watch(std::function<void()> act) {
    std::erase_if(_watchers, [](const auto& watcher) { return watcher.expired(); });
    auto kept = std::make_shared<std::function<void()>>(std::move(act));
    _watchers.push_back(kept);
    return kept;
}

} // namespace uhca::subnet
