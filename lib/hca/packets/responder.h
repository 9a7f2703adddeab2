// The receiving half of a QP on the packet path. It keeps packets in sequence and answers them;
// what each one does is decided by the direct path's responder, to which it is a piece of a
// message.
#pragma once

#include "hca/packets/operations.h"
#include "hca/packets/station.h"

#include <deque>
#include <functional>
#include <vector>

namespace uhca::hca {

class packet_responder {
public:
    // `queued_bytes` is the sum over all QPs.
    packet_responder(station& here, std::size_t& queued_bytes)
        : _here(here), _queued_anywhere(queued_bytes) {}
    packet_responder(const packet_responder&) = delete;
    packet_responder& operator=(const packet_responder&) = delete;
    ~packet_responder();

    // For a request that the QP has admitted. It sends nothing; a turn must follow.
    void take(std::uint8_t port, const ib::packet& request,
              const std::function<queue_ticket()>& senders_ticket);
    [[nodiscard]] next_turn take_turn();

    // Flushes the receive that an unfinished message has taken from an SRQ, which fails the QP.
    // False if its CQ is in other hands.
    [[nodiscard]] bool flush_taken_receive();

private:
    struct queued_packet {
        std::uint8_t port;
        ib::packet_headers headers;
        std::vector<std::byte> payload;
        queue_ticket ticket;
    };
    // A send or a write of which more packets are to come.
    struct open_message {
        hw::opcode opcode;
        std::uint32_t received;
        // A write's.
        std::uint64_t address;
        hw::memory_key rkey;
        std::uint32_t length;
    };
    // A read whose data is going out. `asked` is what remains.
    struct open_read {
        request asked;
        bool has_begun;
    };
    struct owed_answer {
        ib::answer verdict;
        std::uint8_t code;
        std::uint32_t psn;
    };
    struct atomic_result {
        std::uint32_t psn;
        std::uint64_t original;
    };

    // Order and waiting (responder.cpp).
    void enqueue(std::uint8_t port, const ib::packet& request, queue_ticket ticket);
    void drop_first_queued();
    [[nodiscard]] bool interrupts_read(const ib::packet_headers& headers);
    [[nodiscard]] bool process(std::uint8_t port, const ib::packet& request);
    [[nodiscard]] bool is_in_sequence(const ib::packet_headers& headers, message_part part);
    [[nodiscard]] bool waits_for_receive();
    void conclude(const ib::packet_headers& headers, outcome result);
    void owe(ib::answer verdict, std::uint8_t code, std::uint32_t psn);
    void send_owed();
    void keep_senders_here(bool keeps);
    [[nodiscard]] ib::packet_headers answer_headers(ib::operation kind, std::uint32_t psn);

    // Effects (responder_effects.cpp). The caller holds the QP's responder.
    [[nodiscard]] std::optional<request> piece_of(const ib::packet& packet, message_part part);
    [[nodiscard]] outcome accept_piece(const ib::packet& packet, message_part part);
    [[nodiscard]] outcome give(const request& piece, const packet_spans& bytes);
    [[nodiscard]] outcome take_receive();
    [[nodiscard]] outcome accept_fetch(const ib::packet_headers& headers, hw::opcode opcode);
    void repeat_fetch(const ib::packet_headers& headers, hw::opcode opcode);
    void send_atomic_result(atomic_result result);
    void continue_read(open_read& read, next_turn& next, std::uint32_t& allowance);

    station& _here;
    std::size_t& _queued_anywhere;
    std::deque<queued_packet> _queue;
    std::size_t _queued_bytes = 0;
    patience _patience;
    std::chrono::nanoseconds _head_start{};
    std::optional<clock::time_point> _head_start_ends;
    std::optional<std::uint64_t> _keeps_senders_since; // a generation of the fabric

    std::optional<open_message> _message;
    std::unique_ptr<receive_queue> _taken_receive;
    send_progress _progress{};
    std::optional<open_read> _read;
    std::deque<atomic_result> _atomic_results;

    std::optional<owed_answer> _owed;
    std::optional<std::uint32_t> _refused_psn; // its NAK is not repeated for each later packet
    std::uint32_t _messages = 0;
};

} // namespace uhca::hca
