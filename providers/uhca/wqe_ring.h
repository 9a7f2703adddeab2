// The slots of an SQ, an RQ or an SRQ.
#pragma once

#include "hw/queue_shape.h"

#include <algorithm>
#include <bit>
#include <cstddef>

namespace uhca::provider {

class wqe_ring {
public:
    wqe_ring(std::byte* buffer, const hw::queue_shape& shape)
        : _first(buffer + shape.offset), _offset(shape.offset), _depth(shape.depth),
          _last(std::max(shape.depth, 1U) - 1),
          _log_stride(static_cast<std::uint32_t>(std::countr_zero(shape.stride))) {}

    [[nodiscard]] std::uint32_t depth() const { return _depth; }
    [[nodiscard]] std::uint32_t stride() const { return 1U << _log_stride; }
    [[nodiscard]] std::uint32_t last() const { return _last; }

    [[nodiscard]] std::uint32_t after(std::uint32_t slot) const {
        return slot == _last ? 0 : slot + 1;
    }
    [[nodiscard]] std::uint32_t before(std::uint32_t slot) const {
        return slot == 0 ? _last : slot - 1;
    }

    [[nodiscard]] hw::next_segment& at(std::uint32_t slot) const {
        return *reinterpret_cast<hw::next_segment*>(_first + (slot << _log_stride));
    }

    // A WQE's address for the device is its offset in the buffer.
    [[nodiscard]] std::uint32_t address_of(std::uint32_t slot) const {
        return _offset + (slot << _log_stride);
    }

    // Some Arbel firmware reports a failed receive in the last slot at a negative address.
    [[nodiscard]] std::uint32_t slot_at(std::uint32_t address) const {
        return std::min((address - _offset) >> _log_stride, _last);
    }

    // Marks every data segment of a receive WQE as the end of its list.
    void end_all_lists(std::uint32_t slot) const {
        auto* const segments = reinterpret_cast<hw::data_segment*>(&at(slot) + 1);
        for (std::uint32_t index = 0; index < stride() / hw::wqe_unit - 1; ++index) {
            segments[index] = end_of_list;
        }
    }

    static constexpr hw::data_segment end_of_list{
        hw::be32{0}, hw::be32{static_cast<std::uint32_t>(hw::data_segment::end_of_list)},
        hw::be64{0}};

private:
    std::byte* const _first;
    const std::uint32_t _offset;
    const std::uint32_t _depth;
    const std::uint32_t _last;
    const std::uint32_t _log_stride;
};

} // namespace uhca::provider
