#include "subnet/event_log.h"

#include <algorithm>

namespace uhca::subnet {

void event_log::record(std::string_view kind, std::string_view node, std::string sentence,
                       std::uint64_t count, std::chrono::nanoseconds age) {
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
    latest->time = std::chrono::system_clock::now() - age;
    latest->count += count;

    if (_events.size() > capacity) {
        const auto of_oldest = _latest.find({_events.front().kind, _events.front().node});
        if (of_oldest->second == _events.begin()) {
            _latest.erase(of_oldest);
        }
        _events.pop_front();
    }
    run(_watchers);
}

std::vector<event> event_log::after(std::uint64_t serial) {
    run(_on_reading);
    const auto seen =
        std::ranges::find_if(_events.crbegin(), _events.crend(),
                             [serial](const event& each) { return each.serial <= serial; });
    return {seen.base(), _events.cend()};
}

std::shared_ptr<void> event_log::watch(std::function<void()> act) {
    return add(_watchers, std::move(act));
}

std::shared_ptr<void> event_log::on_reading(std::function<void()> act) {
    return add(_on_reading, std::move(act));
}

std::shared_ptr<void> event_log::add(actions& list, std::function<void()> act) {
    std::erase_if(list, [](const auto& each) { return each.expired(); });
    auto kept = std::make_shared<std::function<void()>>(std::move(act));
    list.push_back(kept);
    return kept;
}

void event_log::run(const actions& list) {
    for (const auto& each : list) {
        if (const auto act = each.lock()) {
            (*act)();
        }
    }
}

} // namespace uhca::subnet
