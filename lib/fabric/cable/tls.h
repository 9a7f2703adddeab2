// TLS 1.3 in which a pre-shared key, and no certificate, proves both ends. The keys of each
// connection come from an ephemeral exchange, so a key that leaks later opens no recording.
#pragma once

#include "fabric/cable/settings.h"

#include <exception>
#include <memory>
#include <span>
#include <stdexcept>

struct ssl_ctx_st;
struct ssl_st;

namespace uhca::fabric::cable {

enum class tls_side : std::uint8_t { client, server };

// Its text is a clause, such as "the keys differ".
struct tls_failure : std::runtime_error {
    tls_failure(const std::string& cause, bool is_key)
        : std::runtime_error(cause), is_about_key(is_key) {}

    bool is_about_key;
};

// It must outlive its streams.
class tls_context {
public:
    tls_context(tls_side side, const key& secret);
    tls_context(const tls_context&) = delete;
    tls_context& operator=(const tls_context&) = delete;
    ~tls_context();

private:
    friend class tls_stream;

    tls_side _side;
    key _secret;
    std::unique_ptr<ssl_ctx_st, void (*)(ssl_ctx_st*)> _context;
};

// On a socket that it does not own. OpenSSL reads and writes that itself, which saves two copies.
// Each call throws tls_failure.
class tls_stream {
public:
    enum class need : std::uint8_t { nothing, input, room };
    struct progress {
        std::size_t bytes = 0;
        need waits_for = need::nothing;
    };

    tls_stream(const tls_context& context, int socket);

    [[nodiscard]] need shake_hands();
    // Each goes on until the span is used up or the socket would block.
    [[nodiscard]] progress read(std::span<std::byte> into);
    // After a wait, `from` must start with the bytes that were not taken.
    [[nodiscard]] progress write(std::span<const std::byte> from);

private:
    [[nodiscard]] need need_after(int result) const;

    std::unique_ptr<ssl_st, void (*)(ssl_st*)> _connection;
    std::exception_ptr _postponed; // to the next read, so that the last bytes before it arrive
};

} // namespace uhca::fabric::cable
