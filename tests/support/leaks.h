#pragma once

#include <cstddef>
#include <functional>
#include <string>

namespace uhca::test {

// What the daemon's heap and the fabric's tables occupy.
[[nodiscard]] std::size_t daemon_kibibytes();

// Checks that the daemon ends up holding what it held at first. Create it before any device.
class leak_check {
public:
    leak_check();

    // `body` runs in a process of its own, so that nothing of the test is left afterwards.
    void around(const std::function<void()>& body) const;

private:
    std::string _at_first;
};

} // namespace uhca::test
