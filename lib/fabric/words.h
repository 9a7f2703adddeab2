// A request to a service, or its answer: texts of any length and plain values, read in the order in
// which they were written. Both sides are the same build.
#pragma once

#include "os/file.h"

#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace uhca::fabric {

template <typename T>
concept plain_word = std::is_trivially_copyable_v<T> && !std::is_pointer_v<T> &&
                     !std::is_convertible_v<T, std::string_view>;

template <plain_word T>
void append_word(std::string& words, const T& value) {
    words.append(reinterpret_cast<const char*>(&value), sizeof(T));
}

inline void append_word(std::string& words, std::string_view text) {
    append_word(words, text.size());
    words += text;
}

template <typename... Words>
[[nodiscard]] std::string words_of(const Words&... each) {
    std::string words;
    (append_word(words, each), ...);
    return words;
}

// Fails with EINVAL past the end.
class word_reader {
public:
    explicit word_reader(std::string_view words) : _rest(words) {}

    template <plain_word T>
    [[nodiscard]] T value() {
        T taken{};
        std::memcpy(static_cast<void*>(&taken), take(sizeof(T)).data(), sizeof(T));
        return taken;
    }
    [[nodiscard]] std::string text() { return std::string{take(value<std::size_t>())}; }
    [[nodiscard]] bool at_end() const { return _rest.empty(); }

private:
    std::string_view take(std::size_t size) {
        if (size > _rest.size()) {
            os::fail(EINVAL);
        }
        const std::string_view taken = _rest.substr(0, size);
        _rest.remove_prefix(size);
        return taken;
    }

    std::string_view _rest;
};

} // namespace uhca::fabric
