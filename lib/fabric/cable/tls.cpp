#include "fabric/cable/tls.h"

#include <algorithm>
#include <cstring>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <string_view>
#include <system_error>

namespace uhca::fabric::cable {
namespace {

constexpr std::string_view key_identity = "uhca cable";
constexpr std::size_t read_ahead_bytes = 256 * 1024;

unsigned copy_key(const SSL* connection, unsigned char* out, unsigned room) {
    const auto& secret =
        *static_cast<const key*>(SSL_CTX_get_app_data(SSL_get_SSL_CTX(connection)));
    if (room < secret.size()) {
        return 0;
    }
    std::ranges::copy(secret, out);
    return static_cast<unsigned>(secret.size());
}

unsigned offer_key(SSL* connection, const char* /*hint*/, char* identity, unsigned identity_room,
                   unsigned char* out, unsigned room) {
    if (identity_room <= key_identity.size()) {
        return 0;
    }
    *std::ranges::copy(key_identity, identity).out = '\0';
    return copy_key(connection, out, room);
}

unsigned find_key(SSL* connection, const char* identity, unsigned char* out, unsigned room) {
    return identity != nullptr && identity == key_identity ? copy_key(connection, out, room) : 0;
}

[[noreturn]] void fail_with_queued_error() {
    const int reason = ERR_GET_REASON(ERR_peek_error());
    const char* text = ERR_reason_error_string(ERR_peek_error());
    ERR_clear_error();
    // The server finds the client's proof wrong; which alert it then sends depends on its version.
    if (reason == SSL_R_BINDER_DOES_NOT_VERIFY || reason == SSL_R_SSLV3_ALERT_ILLEGAL_PARAMETER ||
        reason == SSL_R_TLSV1_ALERT_DECRYPT_ERROR) {
        throw tls_failure("the keys differ", true);
    }
    throw tls_failure(std::string{"TLS failed: "} + (text != nullptr ? text : "no reason given"),
                      false);
}

void require(bool holds) {
    if (!holds) {
        fail_with_queued_error();
    }
}

} // namespace

tls_context::tls_context(tls_side side, const key& secret)
    : _side(side), _secret(secret), _context(SSL_CTX_new(TLS_method()), SSL_CTX_free) {
    SSL_CTX* context = _context.get();
    require(context != nullptr && SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) == 1 &&
            SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") == 1 &&
            SSL_CTX_set_num_tickets(context, 0) == 1 &&
            SSL_CTX_set_app_data(context, &_secret) == 1);
    if (side == tls_side::client) {
        SSL_CTX_set_psk_client_callback(context, offer_key);
        // No certificate is trusted, so a server that offers one instead of the key fails.
        SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
    } else {
        SSL_CTX_set_psk_server_callback(context, find_key);
    }
    // Frames have their own lengths, so a stream that is cut short misleads nobody.
    SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_clear_options(context, SSL_OP_ALLOW_NO_DHE_KEX);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    SSL_CTX_set_read_ahead(context, 1);
    SSL_CTX_set_default_read_buffer_len(context, read_ahead_bytes);
}

tls_context::~tls_context() {
    OPENSSL_cleanse(_secret.data(), _secret.size());
}

tls_stream::tls_stream(const tls_context& context, int socket)
    : _connection(SSL_new(context._context.get()), SSL_free) {
    require(_connection && SSL_set_fd(_connection.get(), socket) == 1);
    (context._side == tls_side::client ? SSL_set_connect_state
                                       : SSL_set_accept_state)(_connection.get());
}

tls_stream::need tls_stream::need_after(int result) const {
    const int system_error = errno;
    switch (SSL_get_error(_connection.get(), result)) {
    case SSL_ERROR_NONE:
        return need::nothing;
    case SSL_ERROR_WANT_READ:
        return need::input;
    case SSL_ERROR_WANT_WRITE:
        return need::room;
    case SSL_ERROR_ZERO_RETURN:
        throw tls_failure("the peer has closed the connection", false);
    case SSL_ERROR_SYSCALL:
        ERR_clear_error();
        throw tls_failure(std::generic_category().message(system_error), false);
    default:
        fail_with_queued_error();
    }
}

tls_stream::need tls_stream::shake_hands() {
    const need next = need_after(SSL_do_handshake(_connection.get()));
    if (next == need::nothing && SSL_session_reused(_connection.get()) != 1) {
        throw tls_failure("the peer has not shown the key", true);
    }
    return next;
}

tls_stream::progress tls_stream::read(std::span<std::byte> into) {
    if (_postponed) {
        std::rethrow_exception(_postponed);
    }
    progress done;
    try {
        while (done.bytes < into.size() && done.waits_for == need::nothing) {
            std::size_t taken = 0;
            done.waits_for = need_after(SSL_read_ex(_connection.get(), &into[done.bytes],
                                                    into.size() - done.bytes, &taken));
            done.bytes += taken;
        }
    } catch (const tls_failure&) {
        _postponed = std::current_exception();
    }
    return done;
}

tls_stream::progress tls_stream::write(std::span<const std::byte> from) {
    // OpenSSL writes each record by itself. Held back, several share a segment and a wake-up.
    const auto set_cork = [&](int is_on) {
        if (from.size() > SSL3_RT_MAX_PLAIN_LENGTH) {
            setsockopt(SSL_get_fd(_connection.get()), IPPROTO_TCP, TCP_CORK, &is_on, sizeof(is_on));
        }
    };
    set_cork(1);
    progress done;
    while (done.bytes < from.size() && done.waits_for == need::nothing) {
        std::size_t taken = 0;
        done.waits_for = need_after(
            SSL_write_ex(_connection.get(), &from[done.bytes], from.size() - done.bytes, &taken));
        done.bytes += taken;
    }
    set_cork(0);
    return done;
}

} // namespace uhca::fabric::cable
