#pragma once

#include <cstdint>

namespace uhca::os {

// A bool in a message from another process. Unlike a real one, any byte is a valid value.
class sent_bool {
public:
    sent_bool() = default;
    constexpr sent_bool(bool value) : _byte(value ? 1 : 0) {}
    constexpr operator bool() const { return _byte != 0; }

private:
    std::uint8_t _byte;
};

} // namespace uhca::os
