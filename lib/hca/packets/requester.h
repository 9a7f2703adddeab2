// The sending half of a QP on the packet path. While it has the send queue, it reads ahead of the
// head, cuts WQEs into packets, and repeats from the first that has no answer. It gives the queue
// back whenever nothing is outstanding and the next WQE is not for it, and to fail a WQE.
#pragma once

#include "hca/packets/station.h"
#include "hca/path_choice.h"
#include "hca/send_queue.h"

#include <deque>

namespace uhca::hca {

class packet_requester {
public:
    explicit packet_requester(station& here) : _here(here), _sq(here.pair.sq) {}

    [[nodiscard]] next_turn take_turn();
    // For a response that the QP has admitted. It sends nothing; a turn must follow.
    void take(const ib::packet& response);

    std::weak_ptr<void> ticket;

private:
    // PSNs without their wrap.
    using packet_number = std::uint64_t;

    struct work {
        queued_wqe wqe;
        outcome failure = outcome::done;
        // Once it has started.
        packet_number first = 0;
        packet_number end = 0;
        std::uint32_t length = 0;
    };
    // A WQE with its keys checked. They are checked again in each turn.
    struct opened_work {
        request asked{};
        local_spans<false> local;
    };

    // The send queue (requester.cpp).
    [[nodiscard]] bool visit_queue(next_turn& next);
    void take_over();
    [[nodiscard]] bool retire_finished();
    void read_ahead();
    void give_back(outcome result);

    // Sending (requester_sending.cpp).
    void transmit(next_turn& next);
    [[nodiscard]] outcome open(const work& item, opened_work& opened);
    [[nodiscard]] bool open_for_sending(work& item, opened_work& opened, next_turn& next);
    [[nodiscard]] bool may_start_next();
    [[nodiscard]] bool start(work& item, const request& asked);
    [[nodiscard]] bool send_packet(work& item, const opened_work& opened,
                                   ib::packet_headers& headers);
    [[nodiscard]] outcome exchange(const opened_work& opened, std::uint32_t offset,
                                   std::span<const std::byte> bytes, bool is_gathered);

    // Answers and their absence (requester_answers.cpp).
    [[nodiscard]] work& containing(packet_number packet);
    void take_refusal(packet_number refused, const ib::packet_headers& headers);
    void take_data(const ib::packet& response);
    [[nodiscard]] bool acknowledge_before(packet_number limit);
    void advance_to(packet_number done);
    void go_back();
    void retry();
    void pause_for_receiver(std::uint8_t timer_code);
    void watch_time(next_turn& next);

    static constexpr std::uint32_t widest_window = 2048;
    static constexpr std::uint32_t window_after_loss = 32;

    station& _here;
    send_queue& _sq;
    bearings _known{};
    path _path = path::direct; // of _known.way

    std::deque<work> _works;      // from the head on; empty unless it has the queue
    std::size_t _started = 0;     // of those
    std::uint32_t _announced = 0; // how much of the SQ's count those behind the head stand for
    std::uint32_t _fetches = 0;   // reads and atomics that have started and lack their data
    bool _is_barred = false;      // the next WQE is not for this path

    // _done <= _next <= _sent <= _end
    packet_number _done = 0;
    packet_number _next = 0;
    packet_number _sent = 0;
    packet_number _end = 0;
    std::uint32_t _window = widest_window;

    std::uint32_t _retries = 0;
    std::uint32_t _rnr_retries = 0;
    clock::time_point _rnr_worth_a_word;
    bool _has_gone_back = false; // since _done last moved
    bool _was_armed = false;
    std::optional<clock::time_point> _waiting_since;
    std::optional<clock::time_point> _paused_until;
    patience _patience;
};

} // namespace uhca::hca
