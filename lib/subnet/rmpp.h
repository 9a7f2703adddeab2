// The two ends of one RMPP transfer. They know nothing of addresses or clocks.
#pragma once

#include "ib/rmpp.h"

#include <optional>
#include <utility>
#include <vector>

namespace uhca::subnet {

inline constexpr std::uint32_t rmpp_window = 64; // segments, as in Linux

// The first 256 bytes, padded with zeros.
[[nodiscard]] ib::mad head_of(ib::const_mad_bytes message);

// What is wrong with an RMPP packet, whatever transfer it belongs to; `normal` if nothing is.
[[nodiscard]] ib::rmpp_status rmpp_fault_in(const ib::mad& packet);

// A stop or an abort, for the sender of `cause`.
[[nodiscard]] ib::mad rmpp_refusal(const ib::mad& cause, ib::rmpp_status status);

class rmpp_sender {
public:
    // Headers, and then data of any length.
    explicit rmpp_sender(ib::const_mad_bytes message);

    // Empty while the window is full, and after the last.
    [[nodiscard]] std::optional<ib::mad> next_segment();
    // Anything but `normal` ends the transfer.
    [[nodiscard]] ib::rmpp_status take_ack(const ib::mad& ack);
    // After a time-out: goes back to the first segment without an ACK, or else to the last.
    void rewind() { _sent = std::min(_acknowledged, _count - 1); }

    [[nodiscard]] std::uint32_t acknowledged() const { return _acknowledged; }
    [[nodiscard]] bool is_done() const { return _acknowledged == _count; }

    // Once it is done, this opens the window for the response.
    [[nodiscard]] ib::mad turn_round() const;
    [[nodiscard]] ib::mad give_up() const;

private:
    ib::mad _head;
    std::vector<std::uint8_t> _data;
    std::uint32_t _count;
    std::uint32_t _sent = 0;
    std::uint32_t _acknowledged = 0;
    std::uint32_t _window_last = 1;
};

class rmpp_receiver {
public:
    // Takes a data segment without a fault. Returns the ACK to send for it, if one is due.
    [[nodiscard]] std::optional<ib::mad> take_segment(const ib::mad& segment);

    [[nodiscard]] std::uint32_t received() const { return _received; }
    [[nodiscard]] bool is_complete() const { return _is_complete; }
    // The first segment's headers, and all the data. Repeated segments are still acknowledged.
    [[nodiscard]] std::vector<std::uint8_t> release() { return std::exchange(_message, {}); }

private:
    std::vector<std::uint8_t> _message;
    std::uint32_t _received = 0;
    std::uint32_t _window_last = 1;
    bool _is_complete = false;
    bool _has_reported = false; // where it stands, since the last segment that it could use
};

} // namespace uhca::subnet
