// The one encoder of send WQEs, behind ibv_post_send, ibv_bind_mw and the ibv_wr_ calls.
//
// A WQE is begun, given its segments, and finished. Nothing leads the device to the batch until it
// is committed, so a request that is refused, or a batch that is dropped, has only marked free
// slots. The caller holds the SQ's lock throughout. Functions that can fail return 0 or an errno
// value.
#pragma once

#include "address_handle.h"
#include "posting.h"
#include "queue_pair.h"

#include <cstring>

namespace uhca::provider {

struct send_operation {
    hw::opcode opcode;
    std::uint8_t header_units; // the next segment and those that the opcode adds, on RC and UC
};

// By ibv_wr_opcode.
inline constexpr std::array<send_operation, IBV_WR_BIND_MW + 1> send_operations{{
    {hw::opcode::rdma_write, 2},
    {hw::opcode::rdma_write_immediate, 2},
    {hw::opcode::send, 1},
    {hw::opcode::send_immediate, 1},
    {hw::opcode::rdma_read, 2},
    {hw::opcode::compare_swap, 3},
    {hw::opcode::fetch_add, 3},
    {hw::opcode::nop, 1}, // IBV_WR_LOCAL_INV, which no QP allows
    {hw::opcode::bind_window, 3},
}};

[[nodiscard]] inline const void* address_of(const ibv_sge& piece) {
    return reinterpret_cast<const void*>(piece.addr);
}

[[nodiscard]] inline const void* address_of(const ibv_data_buf& piece) {
    return piece.addr;
}

template <hw::chip Chip>
class send_batch {
    using next = hw::next_segment;

public:
    send_batch(queue_pair& qp, send_progress& progress) : _qp(qp), _sq(qp.sq), _now(progress) {}

    void start() {
        _now.finished = 0;
        _now.slot = _sq.next_slot;
        _now.wqe = nullptr;
        _now.error = 0;
    }

    [[nodiscard, gnu::always_inline]] int begin(unsigned verb, std::uint64_t wr_id,
                                                unsigned flags) {
        if (!is_accepting() || verb >= send_operations.size() ||
            ((_qp.operations >> verb) & 1) == 0) [[unlikely]] {
            return EINVAL;
        }
        if (!_sq.has_room(_now.finished)) [[unlikely]] {
            return ENOMEM;
        }
        constexpr std::uint32_t datagram_units = sizeof(hw::arbel_datagram_segment) / hw::wqe_unit;
        _now.wqe = &_sq.ring.at(_now.slot);
        _now.wr_id = wr_id;
        _now.flags = flags;
        _now.opcode = send_operations[verb].opcode;
        _now.header_units =
            send_operations[verb].header_units + (_qp.datagrams ? datagram_units : 0);
        _now.data_units = 0;
        _now.lacks_destination = _qp.datagrams;
        return 0;
    }

    void set_immediate(__be32 value) { _now.wqe->immediate = hw::be32::from_stored(value); }

    void set_remote(std::uint32_t rkey, std::uint64_t address) {
        *segment<hw::remote_segment>(1) = {hw::be64{address}, hw::be32{rkey}, hw::be32{0}};
    }

    void set_atomic(std::uint32_t rkey, std::uint64_t address, std::uint64_t swap_or_add,
                    std::uint64_t compare) {
        set_remote(rkey, address);
        *segment<hw::atomic_segment>(2) = {hw::be64{swap_or_add}, hw::be64{compare}};
    }

    void set_binding(std::uint32_t new_rkey, const ibv_mw_bind_info& binding) {
        using bind = hw::bind_segment;
        const auto grants = [&](unsigned right) { return (binding.mw_access_flags & right) != 0; };
        *segment<bind>(1) = {.rights = hw::be32{bind::atomic(grants(IBV_ACCESS_REMOTE_ATOMIC)) |
                                                bind::write(grants(IBV_ACCESS_REMOTE_WRITE)) |
                                                bind::read(grants(IBV_ACCESS_REMOTE_READ))},
                             .reserved = hw::be32{0},
                             .new_rkey = hw::be32{new_rkey},
                             .lkey = hw::be32{binding.mr != nullptr ? binding.mr->lkey : 0},
                             .address = hw::be64{binding.addr},
                             .length = hw::be64{binding.length}};
    }

    [[nodiscard, gnu::always_inline]] int set_destination(const ibv_ah* ah, std::uint32_t qpn,
                                                          std::uint32_t qkey) {
        if (!_qp.datagrams || ah == nullptr || ah->context != _qp.qp_base.context) [[unlikely]] {
            return EINVAL;
        }
        const auto& handle = *static_cast<const address_handle*>(ah);
        auto& datagram =
            *segment<std::conditional_t<Chip == hw::chip::arbel, hw::arbel_datagram_segment,
                                        hw::tavor_datagram_segment>>(1);
        if constexpr (Chip == hw::chip::arbel) {
            datagram.vector = handle.vector;
        } else {
            datagram.vector_lkey = hw::be32{handle.registered.lkey};
            datagram.vector_address =
                hw::be64{reinterpret_cast<std::uintptr_t>(handle.registered.vector)};
        }
        datagram.remote_qpn = hw::be32{qpn};
        datagram.qkey = hw::be32{qkey};
        _now.lacks_destination = false;
        return 0;
    }

    [[nodiscard, gnu::always_inline]] int set_gather_list(const ibv_sge* list, std::size_t count) {
        const int written = write_data_segments(segment<hw::data_segment>(_now.header_units), list,
                                                count, is_atomic() ? 1 : _sq.max_sges);
        _now.data_units = static_cast<std::uint32_t>(written);
        return written < 0 ? EINVAL : 0;
    }

    // All the pieces go into one segment.
    template <typename Piece>
    [[nodiscard, gnu::always_inline]] int set_inline(const Piece* list, std::size_t count,
                                                     std::uint32_t limit) {
        using data = hw::data_segment;
        if (_now.opcode >= hw::opcode::rdma_read || !is_valid_list(list, count, limit))
            [[unlikely]] {
            return EINVAL;
        }
        if (count == 0) {
            _now.data_units = 0;
            return 0;
        }
        std::byte* const payload =
            segment<std::byte>(_now.header_units) + data::inline_header_bytes;
        std::uint32_t total = 0;
        for (const Piece* piece = list; piece != list + count; ++piece) {
            if (piece->length == 0) {
                continue;
            }
            if (piece->length > _qp.max_inline - total || address_of(*piece) == nullptr)
                [[unlikely]] {
                return EINVAL;
            }
            std::memcpy(payload + total, address_of(*piece), piece->length);
            total += static_cast<std::uint32_t>(piece->length);
        }
        *segment<hw::be32>(_now.header_units) =
            hw::be32{data::is_inline(true) | data::inline_length(total)};
        _now.data_units = (data::inline_header_bytes + total + hw::wqe_unit - 1) / hw::wqe_unit;
        return 0;
    }

    [[nodiscard, gnu::always_inline]] int finish() {
        if (_now.lacks_destination || (is_atomic() && _now.data_units != 1)) [[unlikely]] {
            return EINVAL;
        }
        if constexpr (Chip == hw::chip::tavor) {
            // Tavor follows links until it finds an empty one. Arbel counts.
            _now.wqe->link_address.store(0);
            _now.wqe->link_size.store(0);
        }
        _now.wqe->flags =
            hw::be32{next::signalled(has_flag(IBV_SEND_SIGNALED)) |
                     next::solicited(has_flag(IBV_SEND_SOLICITED)) | next::is_send(true)};

        const wqe_summary summary{_now.opcode, has_flag(IBV_SEND_FENCE),
                                  _now.header_units + _now.data_units};
        if (_now.finished == 0) {
            _now.first = summary;
        } else {
            link_to(_now.slot, summary, Chip == hw::chip::arbel);
        }
        _sq.remember(_now.slot, _now.wr_id, _sq.posted + ++_now.finished);
        _now.slot = _sq.ring.after(_now.slot);
        _now.wqe = nullptr;
        return 0;
    }

    // Hands the finished WQEs to the device.
    [[gnu::always_inline]] void commit() {
        if (_now.finished == 0) [[unlikely]] {
            return;
        }
        const std::uint32_t first_slot = _sq.next_slot;
        _sq.next_slot = _now.slot;
        if constexpr (Chip == hw::chip::arbel) {
            link_to(first_slot, _now.first, true);
            if (_now.finished <= hw::send_doorbell::arbel_batch_limit) [[likely]] {
                ring_arbel(_now.first, _now.finished);
            } else {
                ring_arbel_in_parts(_qp, _now.finished);
            }
        } else {
            // In a batch that fills the ring, the first WQE's predecessor has become the last WQE.
            if (_now.finished == 1 || _now.finished != _sq.ring.depth()) {
                link_to(first_slot, _now.first, true);
            }
            _sq.posted += _now.finished;
            ring(_sq.ring.address_of(first_slot), _now.first);
        }
    }

private:
    template <typename Segment>
    [[nodiscard]] Segment* segment(std::uint32_t units_from_start) const {
        return reinterpret_cast<Segment*>(_now.wqe + units_from_start);
    }

    [[nodiscard]] bool has_flag(unsigned flag) const { return (_now.flags & flag) != 0; }

    [[nodiscard]] bool is_atomic() const {
        return _now.opcode == hw::opcode::compare_swap || _now.opcode == hw::opcode::fetch_add;
    }

    // A QP that cannot send yet may since have failed, and must then accept and flush.
    [[nodiscard]] bool is_accepting() const {
        if (_sq.accepting.load(std::memory_order_relaxed)) [[likely]] {
            return true;
        }
        _qp.refresh();
        return _sq.accepting.load(std::memory_order_relaxed);
    }

    // The device may be reading the predecessor now. The size, stored last, makes the link valid.
    void link_to(std::uint32_t slot, wqe_summary summary, bool own_doorbell) const {
        next& predecessor = _sq.ring.at(_sq.ring.before(slot));
        predecessor.link_address.store(_sq.ring.address_of(slot) |
                                       next::next_opcode(summary.opcode));
        _qp.link.order_stores();
        predecessor.link_size.store(next::own_doorbell(own_doorbell) |
                                        next::next_fenced(summary.fenced) |
                                        next::next_units(summary.units),
                                    std::memory_order_release);
    }

    void ring(std::uint32_t position, wqe_summary first) const {
        namespace bell = hw::send_doorbell;
        _qp.link.ring(hw::uar_register::send,
                      {position | bell::fenced(first.fenced) | bell::first_opcode(first.opcode),
                       bell::qpn(_qp.number()) | bell::first_units(first.units)});
    }

    void ring_arbel(wqe_summary first, std::uint32_t count) const {
        const std::uint32_t before = _sq.posted;
        _sq.posted = before + count;
        _qp.sq_record.publish(_qp.link, hw::doorbell_record::wqes_posted(before + count));
        ring(hw::send_doorbell::arbel_count(count) | hw::send_doorbell::arbel_counter(before),
             first);
    }

    // Static, so that the usual path need not keep its batch in memory for the sake of this one.
    [[gnu::noinline]] static void ring_arbel_in_parts(queue_pair& qp, std::uint32_t count) {
        send_progress unused{};
        const send_batch batch{qp, unused};
        while (count > 0) {
            const std::uint32_t part = std::min(count, hw::send_doorbell::arbel_batch_limit);
            const next& link = qp.sq.ring.at((qp.sq.posted - 1) & qp.sq.ring.last());
            const std::uint32_t size = link.link_size.load();
            batch.ring_arbel({next::next_opcode.of(link.link_address.load()),
                              next::next_fenced.of(size), next::next_units.of(size)},
                             part);
            count -= part;
        }
    }

    queue_pair& _qp;
    work_queue& _sq;
    send_progress& _now;
};

} // namespace uhca::provider
