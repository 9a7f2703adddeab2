// The header of the reliable multi-packet protocol (IBA volume 1, 13.6), from the start of the MAD.
#pragma once

#include "ib/mad.h"

namespace uhca::ib {

enum class rmpp_type : std::uint8_t { data = 1, ack, stop, abort };

enum class rmpp_status : std::uint8_t {
    normal = 0,
    out_of_resources = 1, // the only one for a stop
    too_slow = 118,
    bad_length = 119,
    bad_segment_number = 120,
    bad_type = 121,
    window_too_small = 122,
    segment_too_high = 123,
    bad_status = 124,
    unsupported_version = 125,
    too_many_retries = 126,
    unspecified = 127,
};

namespace rmpp_header {
inline constexpr std::size_t end = 36;
inline constexpr std::uint8_t supported_version = 1;
inline constexpr std::uint8_t no_response_time = 0x1f;

inline constexpr mad_field<192, 8> version{};
inline constexpr mad_field<200, 8, rmpp_type> type{};
inline constexpr mad_field<208, 5> response_time{};
inline constexpr mad_flag<213> last{};
inline constexpr mad_flag<214> first{};
inline constexpr mad_flag<215> active{};
inline constexpr mad_field<216, 8, rmpp_status> status{};
inline constexpr mad_field<224, 32> segment{}; // from 1 on
// What follows this header: in the last segment, in that one; in the first, in all of them.
inline constexpr mad_field<256, 32> payload_length{};
inline constexpr mad_field<256, 32> window_last{}; // in an ACK
} // namespace rmpp_header

// `message` must reach to rmpp_header::end.
[[nodiscard]] constexpr bool is_rmpp(const_mad_bytes message) {
    return has_rmpp(mad_header::management_class.of(message)) && rmpp_header::active.of(message);
}

} // namespace uhca::ib
