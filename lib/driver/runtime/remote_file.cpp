#include "driver/runtime/remote_file.h"

#include "driver/runtime/rdma_cm_file.h"
#include "driver/runtime/umad_file.h"

namespace uhca::driver {

void file_line::name_fabric(const char* folder) {
    const std::scoped_lock lock{_in_use};
    if (!_socket) {
        _folder = folder;
    }
}

int file_line::connected() {
    if (!_socket) {
        _socket = connect_to_daemon(open_fabric_folder(_folder.c_str()).get());
    }
    return _socket.get();
}

bool remote_file::close() {
    try {
        return _line.ask(requests::close_file{{}, _id}).reply;
    } catch (const std::system_error& failure) {
        // No daemon, so no file. Any other failure may be that of a vfork child, which has closed
        // its copy of the line and shares this object with its parent.
        return failure.code().value() == EPIPE;
    }
}

std::shared_ptr<device_file> make_remote_file(names::device_kind kind, file_line& line, int fd) {
    switch (kind) {
    case names::device_kind::umad:
        return std::make_shared<umad_file>(line, fd);
    case names::device_kind::rdma_cm:
        return std::make_shared<rdma_cm_file>(line, fd);
    default:
        return std::make_shared<remote_file>(line, fd);
    }
}

} // namespace uhca::driver
