#include "shape.h"

#include <algorithm>
#include <fmt/core.h>

namespace uhca::bench {
namespace {

// Default depths shrink as QPs are added, so that one CQ of any device holds them all.
constexpr unsigned all_requests = 16000;
constexpr unsigned all_receives = 32000;
// A payload that is read needs a slot of its own. Default depths keep those near this size.
constexpr std::uint64_t inspected_bytes = 4 << 20;

unsigned default_depth(const settings& chosen, unsigned usual, unsigned of_all_qps,
                       std::optional<std::uint64_t> own_slot_bytes) {
    std::uint64_t depth = std::min(usual, of_all_qps / chosen.qps);
    if (own_slot_bytes && !chosen.is_latency) {
        const std::uint64_t affordable = inspected_bytes / chosen.qps / *own_slot_bytes;
        depth = std::min(depth, std::max<std::uint64_t>(affordable, 4));
    }
    return std::max(static_cast<unsigned>(depth), 1U);
}

unsigned window_of(const settings& chosen, std::optional<std::uint64_t> own_slot_bytes) {
    const unsigned usual =
        default_depth(chosen, chosen.is_latency ? 1 : 128, all_requests, own_slot_bytes);
    return chosen.tx_depth.value_or(
        std::max({usual, chosen.post_list, chosen.cq_moderation.value_or(1)}));
}

unsigned receives_of(const settings& chosen, std::optional<std::uint64_t> own_slot_bytes) {
    if (chosen.rx_depth) {
        return *chosen.rx_depth / (chosen.srq ? chosen.qps : 1);
    }
    // Nothing holds an unreliable sender back.
    const unsigned usual = chosen.is_reliable() || chosen.is_latency ? 512 : 4096;
    return default_depth(chosen, usual, chosen.srq ? usual : all_receives, own_slot_bytes);
}

unsigned signal_interval(const settings& chosen, std::uint32_t size, unsigned window) {
    if (chosen.post_list > 1) {
        return chosen.post_list;
    }
    return chosen.is_latency || size > 8192 ? 1 : std::min(100U, window);
}

shape shape_of(const settings& chosen, std::uint32_t size, std::uint32_t cycle) {
    const std::uint32_t headroom = chosen.connection == transport::ud ? cache_line : 0;
    const std::uint64_t stride = round_up(std::uint64_t{size} + headroom, cache_line);
    const bool sends = chosen.operation == verb::send;
    const bool own_local_slots = chosen.verify || (chosen.touch && chosen.fetches());
    const bool own_receive_slots = sends && chosen.inspects();
    const auto slot_if = [&](bool own) { return own ? std::optional{stride} : std::nullopt; };

    shape result{.size = size,
                 .headroom = headroom,
                 .stride = stride,
                 .window = window_of(chosen, slot_if(own_local_slots)),
                 .receives = sends ? receives_of(chosen, slot_if(own_receive_slots)) : 0,
                 .local_slots = 1,
                 .exposed_slots = 1};
    result.signal_every =
        chosen.cq_moderation.value_or(signal_interval(chosen, size, result.window));
    if (chosen.is_latency) {
        return result;
    }

    if (chosen.memory != memory_source::heap) {
        result.local_slots = std::max(static_cast<std::uint32_t>(cycle / stride), 1U);
        result.exposed_slots = result.local_slots;
    }
    if (own_local_slots) {
        result.local_slots = result.window;
    }
    if (own_receive_slots) {
        result.exposed_slots = result.receives;
    } else if (chosen.verify) {
        // Checked atomics count on one word.
        result.exposed_slots = chosen.operation == verb::atomic ? 1 : result.window;
    }
    return result;
}

} // namespace

std::vector<std::uint32_t> sizes_of(const settings& chosen, std::uint32_t mtu) {
    const bool datagrams = chosen.connection == transport::ud;
    if (chosen.all_sizes) {
        std::vector<std::uint32_t> sizes;
        for (std::uint32_t size = 2; size <= (datagrams ? mtu : 8U << 20); size *= 2) {
            sizes.push_back(size);
        }
        return sizes;
    }
    if (chosen.size) {
        if (datagrams && *chosen.size > mtu) {
            throw std::runtime_error(fmt::format(
                "a UD message of {} bytes does not fit the MTU of {}", *chosen.size, mtu));
        }
        return {static_cast<std::uint32_t>(*chosen.size)};
    }
    if (chosen.operation == verb::atomic) {
        return {8};
    }
    if (chosen.is_latency) {
        return {2};
    }
    return {datagrams ? mtu : 65536};
}

plan::plan(const settings& chosen, std::uint32_t mtu, std::uint32_t cycle) {
    // The peer's RDMA may walk through a whole cycle, whatever our own slots are.
    if (chosen.operation != verb::send && !chosen.is_latency) {
        exposed_lane = cycle;
    }
    for (const std::uint32_t size : sizes_of(chosen, mtu)) {
        const shape& added = shapes.emplace_back(shape_of(chosen, size, cycle));
        window = std::max(window, added.window);
        receives = std::max(receives, added.receives);
        local_lane = std::max(local_lane, added.local_slots * added.stride);
        exposed_lane = std::max(exposed_lane, added.exposed_slots * added.stride);
    }
}

} // namespace uhca::bench
