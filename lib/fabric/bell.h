// How a service tells its client to ask again, without ever waiting for it.
#pragma once

#include "os/file.h"

#include <array>
#include <fcntl.h>
#include <unistd.h>

namespace uhca::fabric {

class bell {
public:
    bell() { os::checked(fcntl(_ends.write.get(), F_SETFL, O_NONBLOCK), "fcntl"); }

    // Once, for the client.
    [[nodiscard]] os::unique_fd listening_end() { return std::move(_ends.read); }

    void ring() const {
        // A full pipe is ringing already.
        [[maybe_unused]] const ssize_t written = write(_ends.write.get(), "", 1);
    }

private:
    os::pipe_ends _ends = os::make_pipe();
};

// Waits for a ring, if the descriptor blocks. False once the bell is gone.
[[nodiscard]] inline bool hear(const os::unique_fd& listening_end) {
    std::array<char, 1U << 16> rings{};
    return TEMP_FAILURE_RETRY(read(listening_end.get(), rings.data(), rings.size())) != 0;
}

} // namespace uhca::fabric
