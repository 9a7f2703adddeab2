#include "subnet/rmpp.h"

namespace uhca::subnet {
namespace {

using ib::rmpp_status;
using ib::rmpp_type;

// The class's own header counts as payload, in every segment.
std::size_t class_header_size(const ib::mad& packet) {
    return ib::data_offset(packet.management_class()) - ib::rmpp_header::end;
}

// The headers of `model`, with a new RMPP header and no data.
ib::mad start_packet(ib::mad model, rmpp_type type) {
    std::fill(model.begin() + ib::mad_header::size, model.begin() + ib::rmpp_header::end, 0);
    std::ranges::fill(model.payload(), 0);
    ib::rmpp_header::version.set(model, ib::rmpp_header::supported_version);
    ib::rmpp_header::type.set(model, type);
    ib::rmpp_header::response_time.set(model, ib::rmpp_header::no_response_time);
    ib::rmpp_header::active.set(model, true);
    return model;
}

// What goes against the data has the other value in the method's response bit.
ib::mad reversed(ib::mad packet) {
    const auto method = static_cast<std::uint8_t>(packet.method());
    ib::mad_header::method.set(packet, static_cast<ib::mad_method>(method ^ ib::mad_response_bit));
    return packet;
}

ib::mad make_ack(const ib::mad& model, std::uint32_t segment, std::uint32_t window_last) {
    ib::mad ack = start_packet(model, rmpp_type::ack);
    ib::rmpp_header::segment.set(ack, segment);
    ib::rmpp_header::window_last.set(ack, window_last);
    return ack;
}

ib::mad make_ending(const ib::mad& model, rmpp_status status) {
    ib::mad ending = start_packet(
        model, status == rmpp_status::out_of_resources ? rmpp_type::stop : rmpp_type::abort);
    ib::rmpp_header::status.set(ending, status);
    return ending;
}

rmpp_status fault_in_data(const ib::mad& segment) {
    const std::uint32_t number = ib::rmpp_header::segment.of(segment);
    if (number == 0 || (number == 1) != ib::rmpp_header::first.of(segment)) {
        return rmpp_status::bad_segment_number;
    }
    return rmpp_status::normal;
}

// As in Linux, a length that makes no sense stands for a full segment.
ib::const_mad_bytes data_in(const ib::mad& segment) {
    const std::size_t stated = ib::rmpp_header::payload_length.of(segment);
    if (!ib::rmpp_header::last.of(segment) || stated > ib::mad_size - ib::rmpp_header::end) {
        return segment.payload();
    }
    return segment.payload().first(stated - std::min(stated, class_header_size(segment)));
}

} // namespace

ib::mad head_of(ib::const_mad_bytes message) {
    ib::mad head{};
    std::ranges::copy(message.first(std::min(message.size(), ib::mad_size)), head.begin());
    return head;
}

rmpp_status rmpp_fault_in(const ib::mad& packet) {
    if (ib::rmpp_header::version.of(packet) != ib::rmpp_header::supported_version) {
        return rmpp_status::unsupported_version;
    }
    const bool has_status = ib::rmpp_header::status.of(packet) != rmpp_status::normal;
    switch (ib::rmpp_header::type.of(packet)) {
    case rmpp_type::data:
        return has_status ? rmpp_status::bad_status : fault_in_data(packet);
    case rmpp_type::ack:
        if (has_status) {
            return rmpp_status::bad_status;
        }
        return ib::rmpp_header::window_last.of(packet) < ib::rmpp_header::segment.of(packet)
                   ? rmpp_status::window_too_small
                   : rmpp_status::normal;
    case rmpp_type::stop:
    case rmpp_type::abort:
        return rmpp_status::normal; // never answered, or two ends could go on for ever
    }
    return rmpp_status::bad_type;
}

ib::mad rmpp_refusal(const ib::mad& cause, rmpp_status status) {
    return reversed(make_ending(cause, status));
}

rmpp_sender::rmpp_sender(ib::const_mad_bytes message)
    : _head(start_packet(head_of(message), rmpp_type::data)) {
    const ib::const_mad_bytes data =
        message.subspan(std::min(message.size(), ib::data_offset(_head.management_class())));
    _data.assign(data.begin(), data.end());
    _count = data.empty()
                 ? 1
                 : static_cast<std::uint32_t>((data.size() - 1) / _head.payload().size()) + 1;
}

std::optional<ib::mad> rmpp_sender::next_segment() {
    if (_sent >= std::min(_count, _window_last)) {
        return std::nullopt;
    }
    ib::mad segment = _head;
    const ib::const_mad_bytes rest = std::span{_data}.subspan(_sent * segment.payload().size());
    const std::size_t taken = std::min(rest.size(), segment.payload().size());
    std::ranges::copy(rest.first(taken), segment.payload().begin());

    ib::rmpp_header::segment.set(segment, ++_sent);
    ib::rmpp_header::first.set(segment, _sent == 1);
    ib::rmpp_header::last.set(segment, _sent == _count);
    if (_sent == 1 || _sent == _count) {
        const std::size_t headers = (_count - _sent + 1) * class_header_size(segment);
        ib::rmpp_header::payload_length.set(segment,
                                            static_cast<std::uint32_t>(headers + rest.size()));
    }
    return segment;
}

rmpp_status rmpp_sender::take_ack(const ib::mad& ack) {
    const std::uint32_t segment = ib::rmpp_header::segment.of(ack);
    const std::uint32_t window_last = ib::rmpp_header::window_last.of(ack);
    if (segment > std::min(_count, _window_last)) {
        return rmpp_status::segment_too_high;
    }
    if (segment >= _acknowledged && window_last >= _window_last) { // or else it is an old one
        _acknowledged = segment;
        _window_last = window_last;
        _sent = std::max(_sent, segment);
    }
    return rmpp_status::normal;
}

ib::mad rmpp_sender::turn_round() const {
    return make_ack(_head, 0, rmpp_window);
}

ib::mad rmpp_sender::give_up() const {
    return make_ending(_head, rmpp_status::too_many_retries);
}

std::optional<ib::mad> rmpp_receiver::take_segment(const ib::mad& segment) {
    const std::uint32_t number = ib::rmpp_header::segment.of(segment);
    bool is_due = false;
    if (_is_complete || number != _received + 1) {
        // One ACK for a run of them tells the sender where to go on, and so does each repetition
        // of the latest, whose ACK may have been lost again.
        is_due = !std::exchange(_has_reported, true) || number == _received;
    } else {
        if (++_received == 1) {
            const std::size_t headers = ib::data_offset(segment.management_class());
            _message.assign(segment.begin(), segment.begin() + headers);
        }
        const ib::const_mad_bytes data = data_in(segment);
        _message.insert(_message.end(), data.begin(), data.end());
        _has_reported = false;
        _is_complete = ib::rmpp_header::last.of(segment);
        is_due = _is_complete || _received == _window_last;
        if (is_due && !_is_complete) {
            _window_last += rmpp_window;
        }
    }
    return is_due ? std::optional{reversed(make_ack(segment, _received, _window_last))}
                  : std::nullopt;
}

} // namespace uhca::subnet
