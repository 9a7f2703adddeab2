// The requests about device files other than uverbs. They need no membership, so a program that
// only manages the subnet maps no device memory, and a forked child can go on using its files.
#pragma once

#include "driver/protocol.h"
#include "os/device_nodes.h"

namespace uhca::driver {

// The inode of the file's pipe.
enum class file_id : std::uint64_t {};

// What the service "counters" is asked with.
using padded_host_name = std::array<char, 64>;

namespace requests {

// Tail: the host's name. Gets the pipe's read end.
struct open_file : request<request_kind::open_file> {
    names::device_kind device;
    std::uint8_t port;
};

// The tail, the descriptors and the reply's tail mean what the kind of file makes them mean.
struct use_file : request<request_kind::use_file> {
    file_id file;
};

// A copy of its descriptor may have been closed. The reply says whether the file is gone.
struct close_file : request<request_kind::close_file, bool> {
    file_id file;
};

} // namespace requests
} // namespace uhca::driver
