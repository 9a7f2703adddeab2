// Between a WQE's opcode and the opcodes of its packets.
#pragma once

#include "hw/wqe.h"
#include "ib/packet.h"

#include <algorithm>

namespace uhca::hca {

// Which packet of which message a request is. Only a last packet shows immediate data.
struct message_part {
    hw::opcode opcode;
    bool is_first;
    bool is_last;

    friend bool operator==(const message_part&, const message_part&) = default;
};

inline constexpr std::array<std::pair<ib::operation, message_part>, 15> request_operations{{
    {ib::operation::send_first, {hw::opcode::send, true, false}},
    {ib::operation::send_middle, {hw::opcode::send, false, false}},
    {ib::operation::send_last, {hw::opcode::send, false, true}},
    {ib::operation::send_last_immediate, {hw::opcode::send_immediate, false, true}},
    {ib::operation::send_only, {hw::opcode::send, true, true}},
    {ib::operation::send_only_immediate, {hw::opcode::send_immediate, true, true}},
    {ib::operation::write_first, {hw::opcode::rdma_write, true, false}},
    {ib::operation::write_middle, {hw::opcode::rdma_write, false, false}},
    {ib::operation::write_last, {hw::opcode::rdma_write, false, true}},
    {ib::operation::write_last_immediate, {hw::opcode::rdma_write_immediate, false, true}},
    {ib::operation::write_only, {hw::opcode::rdma_write, true, true}},
    {ib::operation::write_only_immediate, {hw::opcode::rdma_write_immediate, true, true}},
    {ib::operation::read_request, {hw::opcode::rdma_read, true, true}},
    {ib::operation::compare_swap, {hw::opcode::compare_swap, true, true}},
    {ib::operation::fetch_add, {hw::opcode::fetch_add, true, true}},
}};

[[nodiscard]] constexpr hw::opcode without_immediate(hw::opcode opcode) {
    if (opcode == hw::opcode::send_immediate) {
        return hw::opcode::send;
    }
    return opcode == hw::opcode::rdma_write_immediate ? hw::opcode::rdma_write : opcode;
}

// Whether its answer is data rather than an ACK.
[[nodiscard]] constexpr bool fetches(hw::opcode opcode) {
    return opcode == hw::opcode::rdma_read || opcode == hw::opcode::compare_swap ||
           opcode == hw::opcode::fetch_add;
}

// `kind` is no response.
[[nodiscard]] constexpr message_part part_of(ib::operation kind) {
    return std::ranges::find(request_operations, kind, [](auto entry) { return entry.first; })
        ->second;
}

// `part` is of a WQE that has been read, and so checked.
[[nodiscard]] constexpr ib::operation operation_for(message_part part) {
    part.opcode = part.is_last ? part.opcode : without_immediate(part.opcode);
    return std::ranges::find(request_operations, part, [](auto entry) { return entry.second; })
        ->first;
}

} // namespace uhca::hca
