// A file of /dev/infiniband that the program has open.
#pragma once

#include "os/file.h"

#include <cstddef>
#include <optional>
#include <span>
#include <sys/types.h>

namespace uhca::driver {

enum class write_result : std::uint8_t {
    done,
    // The preload then reads one token from the descriptor, as the program would: it may block,
    // fail with EAGAIN or EINTR, or be cancelled. If it gets one, it repeats the write.
    needs_token,
};

// Each call throws std::system_error with the errno value that the kernel would give. None may wait
// for long: they run with cancellation disabled.
class device_file {
public:
    device_file() = default;
    device_file(const device_file&) = delete;
    device_file& operator=(const device_file&) = delete;
    virtual ~device_file() = default;

    virtual write_result write(std::span<const std::byte> /*bytes*/, bool /*has_token*/) {
        os::fail(EINVAL);
    }
    // The program's read has just taken that many tokens. Returns how many bytes it gets instead.
    virtual std::size_t read(std::span<std::byte> /*buffer*/, std::size_t /*tokens*/) {
        os::fail(EINVAL);
    }
    // False for a request that the file does not know.
    virtual bool control(unsigned long /*request*/, void* /*argument*/) { return false; }
    virtual void* map(std::size_t /*length*/, off_t /*offset*/) { os::fail(ENODEV); }

    // False while a copy of its descriptor is still open.
    [[nodiscard]] virtual bool close() = 0;
};

} // namespace uhca::driver
