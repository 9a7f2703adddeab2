// Takes a line of text apart from the left. Blanks before each part are skipped, and a part that is
// not there takes nothing.
#pragma once

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string_view>

namespace uhca::subnet {

class line_scanner {
public:
    explicit line_scanner(std::string_view line) : _rest(line) {}

    [[nodiscard]] std::string_view rest() {
        constexpr std::string_view no_break_space = "\xc2\xa0";
        for (;;) {
            if (_rest.starts_with(' ') || _rest.starts_with('\t')) {
                _rest.remove_prefix(1);
            } else if (_rest.starts_with(no_break_space)) {
                _rest.remove_prefix(no_break_space.size());
            } else {
                return _rest;
            }
        }
    }

    // In either case of letters. A word does not match the beginning of a longer one.
    bool take(std::string_view text) {
        const auto same = [](unsigned char a, unsigned char b) {
            return std::tolower(a) == std::tolower(b);
        };
        if (!std::ranges::equal(rest().substr(0, text.size()), text, same) ||
            (is_letter(text, text.size() - 1) && is_letter(_rest, text.size()))) {
            return false;
        }
        _rest.remove_prefix(text.size());
        return true;
    }

    // Hexadecimal after "0x", and otherwise in `base`.
    std::optional<std::uint64_t> number(int base = 10) {
        std::string_view digits = rest();
        if (digits.starts_with("0x") || digits.starts_with("0X")) {
            digits.remove_prefix(2);
            base = 16;
        }
        std::uint64_t value = 0;
        const char* const end = std::to_address(digits.end());
        const auto [stop, error] =
            std::from_chars(std::to_address(digits.begin()), end, value, base);
        if (error != std::errc{}) {
            return std::nullopt;
        }
        _rest = {stop, end};
        return value;
    }

    // Takes the mark too.
    std::optional<std::string_view> up_to(char mark) {
        const std::size_t end = _rest.find(mark);
        if (end == std::string_view::npos) {
            return std::nullopt;
        }
        const std::string_view taken = _rest.substr(0, end);
        _rest.remove_prefix(end + 1);
        return taken;
    }

private:
    static bool is_letter(std::string_view text, std::size_t at) {
        return at < text.size() && std::isalpha(static_cast<unsigned char>(text[at])) != 0;
    }

    std::string_view _rest;
};

} // namespace uhca::subnet
