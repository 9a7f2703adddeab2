// The messages of perftest 4.5's protocol, whose version is 6.06. Each is an exchange of equal
// amounts in both directions. Two ends that are both ours find that out, and exchange more.
#pragma once

#include "channel.h"
#include "results.h"
#include "settings.h"

#include <array>
#include <span>

namespace uhca::bench {

// How to reach one QP and its lane of exposed memory.
struct qp_address {
    std::uint16_t lid = 0;
    std::uint8_t reads = 0; // that it may have outstanding
    std::uint32_t qpn = 0;
    std::uint32_t psn = 0;
    std::uint32_t rkey = 0;
    std::uint64_t memory = 0;
    std::optional<std::array<std::uint8_t, 16>> gid;
};

class handshake {
public:
    // Agrees on the version, the buffer cycle and the MTU. Throws if the two ends' options differ.
    handshake(channel socket, const settings& chosen, std::uint32_t mtu, bool uses_gid);

    [[nodiscard]] bool peer_is_ours() const { return _peer_is_ours; }
    [[nodiscard]] std::uint32_t mtu() const { return _mtu; }
    [[nodiscard]] std::uint32_t cycle() const { return _cycle; }
    [[nodiscard]] const channel& socket() const { return _socket; }

    std::vector<qp_address> exchange_addresses(std::span<const qp_address> ours);
    // Repeats the first QP's address, which is how perftest's ends wait for each other. Before
    // there is one, only on an RDMA channel or with a peer that is ours.
    void barrier();
    // A barrier for an end that cannot tell how long the peer's work will take.
    void await_peer();
    bandwidth_result exchange_results(const bandwidth_result& ours);
    void say_goodbye();

    // Beyond its use for results, only if the peer is ours.
    std::uint64_t exchange_number(std::uint64_t ours);

private:
    template <std::unsigned_integral Number>
    Number exchange_big_endian(Number ours, channel::limit patience);
    [[nodiscard]] std::string encode(const qp_address& qp) const;
    double exchange_real(double ours);
    void exchange_versions();
    void compare_options(bool uses_gid);

    channel _socket;
    const settings& _chosen;
    bool _peer_is_ours = false;
    std::uint32_t _mtu = 0;
    std::uint32_t _cycle = 0;
    std::string _barrier_message;
};

} // namespace uhca::bench
