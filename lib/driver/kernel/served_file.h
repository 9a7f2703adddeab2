// The daemon's half of the device files other than uverbs (see runtime/remote_file.h).
#pragma once

#include "driver/file_protocol.h"
#include "driver/kernel/member_requests.h"

namespace uhca::driver {

// It is destroyed when the last copy of its descriptor has been closed, in whichever process.
class served_file {
public:
    served_file() = default;
    served_file(const served_file&) = delete;
    served_file& operator=(const served_file&) = delete;
    virtual ~served_file() = default;

    // Answers remote_file::ask, with reply::of() followed by a tail; or throws std::system_error.
    [[nodiscard]] virtual reply serve(reader /*request*/, std::vector<os::unique_fd>& /*files*/) {
        os::fail(EINVAL);
    }
};

class file_table;

// What a new file is given. All of it outlasts the file.
struct file_opening {
    kernel& core;
    file_table& table;
    host_driver& host;
    std::uint32_t port;
    int pipe; // the write end, non-blocking, for names::device_token
};

class file_table {
public:
    explicit file_table(kernel& core) : _core(core) {}

    // For the requests of file_protocol.h.
    [[nodiscard]] reply serve(request_kind kind, reader in, std::vector<os::unique_fd>& files);

    // Null if there is none.
    [[nodiscard]] served_file* find(file_id id);

private:
    struct entry {
        os::unique_fd pipe;
        os::event_loop::wait until_closed;
        std::shared_ptr<void> residence; // in its opener's network namespace, for rdma_cm
        std::unique_ptr<served_file> file;
    };

    [[nodiscard]] os::unique_fd open(requests::open_file wanted, const std::string& host,
                                     std::vector<os::unique_fd>& sockets);
    [[nodiscard]] bool close_if_unused(file_id id);

    kernel& _core;
    std::map<file_id, entry> _open;
};

} // namespace uhca::driver
