#include "driver/client.h"

#include "os/names.h"

#include <fcntl.h>

namespace uhca::driver {

os::unique_fd open_fabric_folder(const char* path) {
    os::unique_fd folder = os::open_file(path, O_PATH | O_DIRECTORY);
    if (!folder) {
        os::fail(errno, "cannot open the fabric's folder");
    }
    return folder;
}

os::unique_fd connect_to_daemon(int folder) {
    os::unique_fd socket = os::connect_in(folder, names::socket);
    if (!os::peer_is_same_user(socket.get())) {
        os::fail(EACCES,
                 "the fabric belongs to another user; set UHCA_FABRIC to a folder of your own");
    }
    call(socket.get(), requests::hello{}, bytes_of(build_identity()));
    return socket;
}

os::message exchange(int socket, std::span<const std::byte> request, std::span<const int> fds) {
    os::message received;
    int error = os::send_message(socket, request, fds);
    if (error == 0) {
        error = os::receive_message(socket, received);
    }
    if (error != 0) {
        os::fail(error, error == EPIPE ? "the fabric's daemon has ended"
                                       : "cannot reach the fabric's daemon");
    }
    reader in{received.bytes};
    if (const auto refusal = in.take<std::int32_t>(); refusal != 0) {
        os::fail(refusal, in.text());
    }
    if (received.lost_fds) {
        os::fail(EMFILE);
    }
    received.bytes.erase(received.bytes.begin(), received.bytes.begin() + sizeof(std::int32_t));
    return received;
}

} // namespace uhca::driver
