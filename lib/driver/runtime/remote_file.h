// The program's half of a device file whose state is in the daemon (see kernel/served_file.h).
#pragma once

#include "driver/client.h"
#include "driver/file_protocol.h"
#include "driver/runtime/device_file.h"

#include <memory>
#include <mutex>

namespace uhca::driver {

// A process's one connection for all such files. Their requests are answered at once, so threads
// can take turns.
class file_line {
public:
    void name_fabric(const char* folder);

    template <typename Request>
    answer<typename Request::reply> ask(const Request& request,
                                        std::span<const std::byte> tail = {},
                                        std::span<const int> fds = {}) {
        const std::scoped_lock lock{_in_use};
        return call(connected(), request, tail, fds);
    }

    void before_fork() { _in_use.lock(); }
    void after_fork_in_parent() { _in_use.unlock(); }
    // The child makes a connection of its own, if it needs one.
    void after_fork_in_child() {
        _socket.reset();
        _in_use.unlock();
    }

private:
    [[nodiscard]] int connected();

    std::mutex _in_use;
    std::string _folder;
    os::unique_fd _socket;
};

// By itself, a file that is only held open.
class remote_file : public device_file {
public:
    // `fd` is the program's descriptor, and is not kept.
    remote_file(file_line& line, int fd) : _line(line), _id{os::pipe_inode(fd)} {}

    [[nodiscard]] bool close() override;

protected:
    // Calls served_file::serve. At most os::max_message_bytes, less 16, go each way.
    answer<requests::nothing> ask(std::span<const std::byte> request,
                                  std::span<const int> fds = {}) {
        return _line.ask(requests::use_file{{}, _id}, request, fds);
    }

private:
    file_line& _line;
    file_id _id;
};

[[nodiscard]] std::shared_ptr<device_file> make_remote_file(names::device_kind kind,
                                                            file_line& line, int fd);

} // namespace uhca::driver
