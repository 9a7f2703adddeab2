#include "os/message_socket.h"

#include <array>
#include <cstring>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

namespace uhca::os {
namespace {

struct alignas(cmsghdr) control_buffer {
    std::array<char, CMSG_SPACE(max_message_fds * sizeof(int))> bytes{};
};

template <typename Attach>
unique_fd socket_in(int folder, const char* name, Attach attach, const char* what) {
    sockaddr_un address{.sun_family = AF_UNIX};
    (path_of(folder) + "/" + name).copy(address.sun_path, sizeof(address.sun_path) - 1);
    unique_fd fd{checked(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), "socket")};
    checked(TEMP_FAILURE_RETRY(
                attach(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address))),
            what);
    return fd;
}

} // namespace

unique_fd listen_in(int folder, const char* name) {
    unique_fd fd = socket_in(folder, name, bind, "bind");
    checked(listen(fd.get(), SOMAXCONN), "listen");
    return fd;
}

unique_fd connect_in(int folder, const char* name) {
    return socket_in(folder, name, connect, "connect");
}

bool peer_is_same_user(int socket) {
    ucred peer{};
    socklen_t size = sizeof(peer);
    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

// Sending and receiving use raw calls: libc's are cancellation points, and a thread that was
// cancelled between a request and its reply would leave the connection out of step.

int send_message(int socket, std::span<const std::byte> bytes, std::span<const int> fds) noexcept {
    if (fds.size() > max_message_fds) {
        return EINVAL;
    }
    iovec data{const_cast<std::byte*>(bytes.data()), bytes.size()};
    msghdr header{.msg_iov = &data, .msg_iovlen = 1};
    control_buffer control;
    if (!fds.empty()) {
        header.msg_control = control.bytes.data();
        header.msg_controllen = CMSG_SPACE(fds.size_bytes());
        cmsghdr* rights = CMSG_FIRSTHDR(&header);
        rights->cmsg_len = CMSG_LEN(fds.size_bytes());
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        std::memcpy(CMSG_DATA(rights), fds.data(), fds.size_bytes());
    }
    if (TEMP_FAILURE_RETRY(syscall(SYS_sendmsg, socket, &header, MSG_NOSIGNAL)) < 0) {
        return errno == ECONNRESET ? EPIPE : errno;
    }
    return 0;
}

int receive_message(int socket, message& received, int flags) {
    received = {};
    received.bytes.resize(max_message_bytes);
    iovec data{received.bytes.data(), received.bytes.size()};
    control_buffer control;
    msghdr header{.msg_iov = &data,
                  .msg_iovlen = 1,
                  .msg_control = control.bytes.data(),
                  .msg_controllen = control.bytes.size()};
    const long size =
        TEMP_FAILURE_RETRY(syscall(SYS_recvmsg, socket, &header, flags | MSG_CMSG_CLOEXEC));
    if (size < 0) {
        return errno == ECONNRESET ? EPIPE : errno;
    }
    const cmsghdr* rights = CMSG_FIRSTHDR(&header);
    if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
        for (std::size_t at = 0; CMSG_LEN(at) < rights->cmsg_len; at += sizeof(int)) {
            int fd = -1;
            std::memcpy(&fd, CMSG_DATA(rights) + at, sizeof(fd));
            received.fds.emplace_back(fd);
        }
    }
    received.lost_fds = (header.msg_flags & MSG_CTRUNC) != 0;
    received.bytes.resize(size);
    if ((header.msg_flags & MSG_TRUNC) != 0) {
        return EMSGSIZE;
    }
    return size == 0 ? EPIPE : 0;
}

} // namespace uhca::os
