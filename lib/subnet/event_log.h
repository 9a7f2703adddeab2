// What has happened on the fabric lately, in sentences, for `uhca events`.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace uhca::subnet {

struct event {
    std::uint64_t serial;                       // from 1; a repeat gets a new one
    std::chrono::system_clock::time_point time; // of the latest repeat
    std::string kind;
    std::string node;
    std::string sentence;
    std::uint64_t count;
};

class event_log {
public:
    static constexpr std::size_t capacity = 4096;
    static constexpr std::size_t longest_sentence = 1024;

    // `kind` is one lower-case word, such as "link". `node` is empty if the event is about none.
    // The sentence starts in lower case and has no full stop; names in it need no escaping.
    //
    // If the latest event of this kind and node said the same, that one is counted again and
    // becomes the newest, so that a storm does not push everything else out.
    void record(std::string_view kind, std::string_view node, std::string sentence,
                std::uint64_t count = 1, std::chrono::nanoseconds age = {});

    // Oldest first.
    [[nodiscard]] std::vector<event> after(std::uint64_t serial);

    // Acts after each record(), until the result is dropped. `act` must not record.
    [[nodiscard]] std::shared_ptr<void> watch(std::function<void()> act);
    // Acts before each after(), for a source that holds events back.
    [[nodiscard]] std::shared_ptr<void> on_reading(std::function<void()> act);

private:
    using source = std::pair<std::string, std::string>;
    using actions = std::vector<std::weak_ptr<std::function<void()>>>;

    static std::shared_ptr<void> add(actions& list, std::function<void()> act);
    static void run(const actions& list);

    std::list<event> _events;
    std::map<source, std::list<event>::iterator> _latest;
    actions _watchers;
    actions _on_reading;
    std::uint64_t _serial = 0;
};

} // namespace uhca::subnet
