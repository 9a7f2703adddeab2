// One end's memory and queues.
#pragma once

#include "area.h"
#include "completion_queue.h"
#include "handshake.h"
#include "shape.h"

namespace uhca::bench {

inline constexpr std::uint8_t endless_retries = 7;
inline constexpr std::uint8_t shortest_rnr_delay = 1; // 10 us

// A wr_id holds a QP's index, and above it a number that its queue's owner chooses.
struct work_id {
    [[nodiscard]] static std::uint64_t of(std::uint32_t lane, std::uint64_t number) {
        return number << 16 | lane;
    }
    [[nodiscard]] static std::uint32_t lane(std::uint64_t id) { return id & 0xffff; }
    [[nodiscard]] static std::uint64_t number(std::uint64_t id) { return id >> 16; }
};

// Members are in the order of their creation.
struct endpoint {
    endpoint(const settings& options, role own_part, const device& opened, const plan& planned);

    [[nodiscard]] std::vector<qp_address> addresses() const;
    void connect(std::uint32_t mtu); // to `peers`

    const settings& chosen;
    role part;
    const device& card;
    const plan& layout;

    owner<ibv_pd, ibv_dealloc_pd> domain;
    area local;
    area exposed;
    owner<ibv_comp_channel, ibv_destroy_comp_channel> events;
    completion_queue requests;
    completion_queue arrivals;
    owner<ibv_srq, ibv_destroy_srq> srq;
    owner<ibv_ah, ibv_destroy_ah> route; // for UD
    std::vector<owner<ibv_qp, ibv_destroy_qp>> qps;
    std::vector<qp_address> peers;
    std::uint32_t qkey = 0x11111111; // perftest's

private:
    [[nodiscard]] ibv_qp* create_qp() const;
    [[nodiscard]] ibv_ah_attr path_to(const qp_address& peer) const;
    void bring_up(ibv_qp* qp, const qp_address& peer, std::uint32_t mtu) const;
};

} // namespace uhca::bench
