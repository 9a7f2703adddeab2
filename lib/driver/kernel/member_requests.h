#pragma once

#include "driver/kernel/kernel.h"

namespace uhca::driver {

struct reply {
    std::vector<std::byte> bytes;
    os::unique_fd file;

    template <typename Reply = requests::nothing>
    [[nodiscard]] static reply of(const Reply& value = {}, os::unique_fd attached = {}) {
        reply made{{}, std::move(attached)};
        append(made.bytes, value);
        return made;
    }
};

// Throws std::system_error or try_again.
[[nodiscard]] reply serve_member(kernel& core, member& process, request_kind kind, reader in,
                                 const std::vector<os::unique_fd>& files);

} // namespace uhca::driver
