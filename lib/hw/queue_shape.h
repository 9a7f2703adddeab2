// The shape of queue buffers. The kernel ABI does not carry strides, so the provider and the driver
// each derive them from the request. Sources: Linux's mthca_qp.c and mthca_srq.c.
//
// Callers check requests against the chip's limits first; nothing here can then overflow.
#pragma once

#include "hw/chip.h"
#include "hw/qp_context.h"
#include "hw/wqe.h"

#include <algorithm>
#include <bit>

namespace uhca::hw {

struct queue_shape {
    std::uint32_t offset; // in the buffer
    std::uint32_t depth;
    std::uint32_t stride;
    std::uint32_t sges; // as granted, which may exceed the request

    [[nodiscard]] constexpr std::uint32_t end() const { return offset + (depth * stride); }
};

struct qp_request {
    transport service;
    std::uint32_t send_depth;
    std::uint32_t receive_depth;
    std::uint32_t send_sges;
    std::uint32_t receive_sges;
    std::uint32_t inline_bytes;
};

struct qp_shape {
    queue_shape rq;
    queue_shape sq;
    std::uint32_t inline_bytes;
    bool fits; // within the chip's descriptor limit
};

[[nodiscard]] constexpr std::uint32_t ring_depth(chip mode, std::uint32_t requested) {
    return mode == chip::arbel && requested != 0 ? std::bit_ceil(requested) : requested;
}

[[nodiscard]] constexpr std::uint32_t stride_for(std::uint32_t body_bytes) {
    return std::bit_ceil(std::max(64U, wqe_unit + body_bytes));
}

// For an RQ or an SRQ. An SRQ's depth includes one spare entry.
[[nodiscard]] constexpr queue_shape receive_shape(chip mode, std::uint32_t depth,
                                                  std::uint32_t sges) {
    const chip_limits limits = limits_of(mode);
    const std::uint32_t stride = stride_for(wqe_unit * sges);
    const std::uint32_t room = std::min(stride, limits.descriptor_bytes) - wqe_unit;
    return {0, ring_depth(mode, depth), stride, std::min(room / wqe_unit, limits.sges)};
}

[[nodiscard]] constexpr qp_shape shape_of(chip mode, const qp_request& request) {
    const chip_limits limits = limits_of(mode);
    const queue_shape rq = receive_shape(mode, request.receive_depth, request.receive_sges);

    const std::uint32_t addressing =
        request.service == transport::ud ? sizeof(arbel_datagram_segment) : sizeof(remote_segment);
    const std::uint32_t inline_units =
        (request.inline_bytes + data_segment::inline_header_bytes + wqe_unit - 1) / wqe_unit;
    const std::uint32_t body = addressing + (wqe_unit * std::max(request.send_sges, inline_units));
    const std::uint32_t stride = stride_for(body);
    const std::uint32_t room = std::min(stride, limits.descriptor_bytes) - wqe_unit - addressing;

    const queue_shape sq{(rq.end() + stride - 1) & ~(stride - 1),
                         ring_depth(mode, request.send_depth), stride,
                         std::min(room / wqe_unit, limits.sges)};
    return {rq, sq, room - data_segment::inline_header_bytes,
            wqe_unit + body <= limits.descriptor_bytes};
}

} // namespace uhca::hw
