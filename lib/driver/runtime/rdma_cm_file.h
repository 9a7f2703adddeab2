// The program's half of /dev/infiniband/rdma_cm. It does what only the caller's process can: it
// follows a command's pointers and descriptors, and waits for events.
//
// The daemon gets the command as it was written, followed by an option's value, or by the file_id
// of the channel that an id migrates from.
#pragma once

#include "driver/runtime/remote_file.h"

namespace uhca::driver {

class rdma_cm_file final : public remote_file {
public:
    using remote_file::remote_file;

    write_result write(std::span<const std::byte> bytes, bool has_token) override;
};

} // namespace uhca::driver
