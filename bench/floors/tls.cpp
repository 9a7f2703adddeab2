#include "floors.h"
#include "os/file.h"
#include "two_processes.h"

#include <memory>
#include <netinet/in.h>
#include <openssl/ssl.h>
#include <span>
#include <stdexcept>
#include <vector>

namespace uhca::floors {
namespace {

void require(bool holds, const char* what) {
    if (!holds) {
        throw std::runtime_error(std::string{"TLS: "} + what + " failed");
    }
}

std::array<os::unique_fd, 2> loopback_pair() {
    const auto tcp_socket = [] {
        return os::unique_fd{os::checked(socket(AF_INET, SOCK_STREAM, 0), "socket")};
    };
    const os::unique_fd listener = tcp_socket();
    os::unique_fd client = tcp_socket();
    sockaddr_in place{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* address = reinterpret_cast<sockaddr*>(&place);
    socklen_t length = sizeof(place);
    os::checked(bind(listener.get(), address, length), "bind");
    os::checked(listen(listener.get(), 1), "listen");
    os::checked(getsockname(listener.get(), address, &length), "getsockname");
    os::checked(connect(client.get(), address, length), "connect");
    return {std::move(client),
            os::unique_fd{os::checked(accept(listener.get(), nullptr, nullptr), "accept")}};
}

// The stream holds only zeros, so its key need be no secret.
unsigned write_key(unsigned char* key) {
    constexpr unsigned key_bytes = 32;
    std::fill_n(key, key_bytes, 1);
    return key_bytes;
}

std::unique_ptr<SSL, decltype(&SSL_free)> shake_hands(int socket, bool is_client) {
    const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> context{SSL_CTX_new(TLS_method()),
                                                                    SSL_CTX_free};
    require(context && SSL_CTX_set_min_proto_version(context.get(), TLS1_3_VERSION) == 1 &&
                SSL_CTX_set_ciphersuites(context.get(), "TLS_AES_128_GCM_SHA256") == 1,
            "choosing the cipher");
    SSL_CTX_set_psk_server_callback(context.get(), [](SSL*, const char*, unsigned char* key,
                                                      unsigned) { return write_key(key); });
    SSL_CTX_set_psk_client_callback(
        context.get(), [](SSL*, const char*, char* name, unsigned, unsigned char* key, unsigned) {
            std::copy_n("floor", sizeof("floor"), name);
            return write_key(key);
        });
    // Many records for each read call.
    SSL_CTX_set_read_ahead(context.get(), 1);
    SSL_CTX_set_default_read_buffer_len(context.get(), 256U << 10);
    std::unique_ptr<SSL, decltype(&SSL_free)> session{SSL_new(context.get()), SSL_free};
    require(session && SSL_set_fd(session.get(), socket) == 1 &&
                (is_client ? SSL_connect : SSL_accept)(session.get()) == 1,
            "the handshake");
    return session;
}

void transfer(SSL* session, bool writes, std::span<std::byte> bytes) {
    for (std::size_t done = 0; !bytes.empty(); bytes = bytes.subspan(done)) {
        require((writes ? SSL_write_ex(session, bytes.data(), bytes.size(), &done)
                        : SSL_read_ex(session, bytes.data(), bytes.size(), &done)) == 1,
                "a transfer");
    }
}

} // namespace

double tls_bandwidth(const settings& given) {
    const std::array sockets = loopback_pair();
    return given.mib_per_second(run_both(given, [&](int side) {
        const bool sends = side == 0;
        const auto session = shake_hands(sockets.at(side).get(), sends);
        std::vector<std::byte> message(given.bytes);
        return seconds_of(given, [&](std::uint64_t messages) {
            for (std::uint64_t i = 0; i < messages; ++i) {
                transfer(session.get(), sends, message);
            }
            transfer(session.get(), !sends, std::span{message}.first(1)); // all has arrived
        });
    }));
}

} // namespace uhca::floors
