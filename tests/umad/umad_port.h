// A port of the test's host, opened through Debian's libibumad.
#pragma once

#include "ib/mad.h"
#include "support/verbs.h"

#include <endian.h>
#include <infiniband/umad.h>

// The kernel's header and the library's both define this name.
#define ib_user_mad kernel_user_mad // NOLINT(readability-identifier-naming)
#include <rdma/ib_user_mad.h>
#undef ib_user_mad

namespace uhca::test {

using message_bytes = std::vector<std::uint8_t>;

inline constexpr std::uint32_t test_oui = 0x001405;
inline constexpr int long_timeout_ms = 30'000;

struct agent_options {
    ib::mad_class kind{};
    std::vector<ib::mad_method> methods{};
    std::uint8_t class_version = 1;
    std::uint32_t oui = test_oui;
    std::uint8_t rmpp_version = 0;
    std::uint32_t flags = 0;
};

struct send_options {
    int timeout_ms = 0;
    int retries = 0;
};

struct received {
    std::uint32_t agent;
    std::uint32_t status;
    ib_mad_addr_t from;
    message_bytes bytes;

    [[nodiscard]] ib::mad head() const {
        ib::mad first{};
        std::copy_n(bytes.begin(), std::min(bytes.size(), first.size()), first.begin());
        return first;
    }
};

class umad_port {
public:
    explicit umad_port(int number) : _fd(umad_open_port(nullptr, number)) {
        must(std::max(-_fd, 0), "umad_open_port");
        umad_port_t facts{};
        must(-umad_get_port(nullptr, number, &facts), "umad_get_port");
        _lid = static_cast<std::uint16_t>(facts.base_lid);
        umad_release_port(&facts);
    }
    umad_port(const umad_port&) = delete;
    umad_port& operator=(const umad_port&) = delete;
    ~umad_port() { umad_close_port(_fd); }

    [[nodiscard]] int fd() const { return _fd; }
    [[nodiscard]] std::uint16_t lid() const { return _lid; }
    [[nodiscard]] ib_mad_addr_t address(std::uint32_t qpn = ib::general_services_qpn) const {
        return {
            .qpn = htobe32(qpn), .qkey = htobe32(ib::general_services_qkey), .lid = htobe16(_lid)};
    }

    // An errno value.
    [[nodiscard]] int try_add(const agent_options& options, std::uint32_t& agent) const {
        umad_reg_attr wanted{.mgmt_class = static_cast<std::uint8_t>(options.kind),
                             .mgmt_class_version = options.class_version,
                             .flags = options.flags,
                             .oui = options.oui,
                             .rmpp_version = options.rmpp_version};
        for (const ib::mad_method method : options.methods) {
            wanted.method_mask[0] |= std::uint64_t{1} << static_cast<unsigned>(method);
        }
        return umad_register2(_fd, &wanted, &agent);
    }
    [[nodiscard]] int try_add(const agent_options& options) const {
        std::uint32_t agent = 0;
        return try_add(options, agent);
    }
    [[nodiscard]] std::uint32_t add(const agent_options& options) const {
        std::uint32_t agent = 0;
        must(try_add(options, agent), "umad_register2");
        return agent;
    }

    [[nodiscard]] int try_send(std::uint32_t agent, const ib_mad_addr_t& to,
                               ib::const_mad_bytes message, send_options options = {}) const {
        message_bytes packet(umad_size() + message.size());
        *umad_get_mad_addr(packet.data()) = to;
        std::ranges::copy(message, static_cast<std::uint8_t*>(umad_get_mad(packet.data())));
        return umad_send(_fd, static_cast<int>(agent), packet.data(),
                         static_cast<int>(message.size()), options.timeout_ms, options.retries) == 0
                   ? 0
                   : errno;
    }
    void send(std::uint32_t agent, const ib_mad_addr_t& to, ib::const_mad_bytes message,
              send_options options = {}) const {
        must(try_send(agent, to, message, options), "umad_send");
    }
    void reply(const received& request, ib::const_mad_bytes message,
               send_options options = {}) const {
        ib_mad_addr_t to = request.from;
        to.qkey = htobe32(ib::general_services_qkey);
        send(request.agent, to, message, options);
    }

    // Asks for one MAD's worth first, as OpenSM does. Throws if nothing comes.
    [[nodiscard]] received receive() const {
        int length = ib::mad_size;
        message_bytes packet;
        int result = -ENOSPC;
        for (int attempt = 0; attempt < 2 && result == -ENOSPC; ++attempt) {
            packet.resize(umad_size() + length);
            result = umad_recv(_fd, packet.data(), &length, long_timeout_ms);
        }
        must(std::max(-result, 0), "umad_recv");
        const auto* start = static_cast<const std::uint8_t*>(umad_get_mad(packet.data()));
        return {static_cast<std::uint32_t>(result),
                static_cast<std::uint32_t>(umad_status(packet.data())),
                *umad_get_mad_addr(packet.data()), message_bytes(start, start + length)};
    }
    [[nodiscard]] received ask(std::uint32_t agent, const ib_mad_addr_t& to,
                               ib::const_mad_bytes request) const {
        send(agent, to, request, {.timeout_ms = long_timeout_ms});
        return receive();
    }
    [[nodiscard]] bool stays_quiet() const { return !wait_readable(_fd, glance); }

private:
    int _fd;
    std::uint16_t _lid = 0;
};

[[nodiscard]] inline ib::mad make_request(ib::mad_class kind, ib::mad_method method,
                                          std::uint32_t transaction = 1) {
    ib::mad request = ib::make_mad(kind, 1, method, ib::mad_attribute{0x1234}, 0);
    ib::mad_header::transaction.set(request, transaction);
    if (ib::has_oui(kind)) {
        ib::mad_header::oui.set(request, test_oui);
    }
    return request;
}

} // namespace uhca::test
