// The messages of the communication manager (IBA volume 1, 12.6 to 12.11). "Local" and "remote" are
// as the sender sees them.
#pragma once

#include "ib/mad.h"
#include "os/file.h"

#include <optional>
#include <variant>

namespace uhca::cm {

inline constexpr std::uint8_t class_version = 2;
inline constexpr std::uint8_t longest_time = 31; // as a code of ib::ack_timeout()

enum class comm_id : std::uint32_t { unknown };
enum class service_id : std::uint64_t {};
enum class transport_type : std::uint8_t { rc, uc, rd };

// Which message a REJ or an MRA is about. A REJ has no code for a LAP, and means "none" by it.
enum class subject : std::uint8_t { request, reply, other };

enum class reject_reason : std::uint16_t {
    timeout = 4,
    invalid_comm_id = 6,
    invalid_service_id = 8,
    invalid_transport = 9,
    stale_connection = 10,
    invalid_gid = 12,
    invalid_alternate_gid = 18,
    invalid_mtu = 26,
    consumer = 28,
    vendor_option = 35,
};

enum class path_status : std::uint8_t {
    loaded = 0,
    invalid_comm_id = 1,
    rejected = 3,
    wrong_qpn = 6,
    invalid_gid = 8,
};

enum class lookup_status : std::uint8_t { found = 0, unsupported = 1, rejected = 2 };

template <std::size_t Size>
struct padded_bytes : std::array<std::uint8_t, Size> {
    // EINVAL if there are too many.
    void assign(ib::const_mad_bytes bytes) {
        if (bytes.size() > Size) {
            os::fail(EINVAL);
        }
        std::fill(std::ranges::copy(bytes, this->begin()).out, this->end(), std::uint8_t{0});
    }
};

struct path {
    ib::lid local_lid{};
    ib::lid remote_lid{};
    ib::gid local_gid{};
    ib::gid remote_gid{};
    std::uint32_t flow_label = 0;
    std::uint8_t rate = 0;
    std::uint8_t traffic_class = 0;
    std::uint8_t hop_limit = 0;
    std::uint8_t service_level = 0;
    bool is_subnet_local = true;
    std::uint8_t ack_timeout = 0;

    [[nodiscard]] path reversed() const {
        path back = *this;
        std::swap(back.local_lid, back.remote_lid);
        std::swap(back.local_gid, back.remote_gid);
        return back;
    }
};

// What REQ and REP each say about their sender's QP.
struct offer {
    std::uint32_t qpn = 0;
    std::uint8_t responder_resources = 0;
    std::uint8_t initiator_depth = 0;
    std::uint8_t rnr_retry_count = 0; // for the other end to use
    bool has_flow_control = false;
    bool has_srq = false;
};

struct request {
    static constexpr ib::mad_attribute attribute{0x10};
    comm_id local_id{};
    service_id service{};
    std::uint64_t ca_guid = 0;
    offer qp;
    std::uint32_t starting_psn = 0; // of the other end's sends
    transport_type transport{};
    std::uint8_t retry_count = 0;
    std::uint8_t remote_response_time = 0;
    std::uint8_t local_response_time = 0;
    std::uint8_t cm_retries = 0;
    std::uint16_t pkey = 0;
    std::uint8_t mtu = 0;
    path primary;
    path alternate{.is_subnet_local = false}; // none while its LIDs are 0
    padded_bytes<92> private_data{};
};

struct receipt {
    static constexpr ib::mad_attribute attribute{0x11};
    comm_id local_id{};
    comm_id remote_id{};
    subject about{};
    std::uint8_t service_time = 0;
    padded_bytes<222> private_data{};
};

struct rejection {
    static constexpr ib::mad_attribute attribute{0x12};
    comm_id local_id{};
    comm_id remote_id{};
    subject about{};
    reject_reason reason{};
    // After a time-out the additional information is the sender's CA, as it may know no remote id.
    std::uint8_t information_bytes = 0;
    std::uint64_t ca_guid = 0;
    padded_bytes<148> private_data{};
};

struct reply {
    static constexpr ib::mad_attribute attribute{0x13};
    comm_id local_id{};
    comm_id remote_id{};
    std::uint64_t ca_guid = 0;
    offer qp;
    std::uint32_t starting_psn = 0;
    std::uint8_t target_ack_delay = 0;
    std::uint8_t failover_refusal = 0; // 0 accepts the REQ's alternate path
    padded_bytes<196> private_data{};
};

struct ready_to_use {
    static constexpr ib::mad_attribute attribute{0x14};
    comm_id local_id{};
    comm_id remote_id{};
    padded_bytes<224> private_data{};
};

struct disconnect_request {
    static constexpr ib::mad_attribute attribute{0x15};
    comm_id local_id{};
    comm_id remote_id{};
    std::uint32_t remote_qpn = 0;
    padded_bytes<220> private_data{};
};

struct disconnect_reply {
    static constexpr ib::mad_attribute attribute{0x16};
    comm_id local_id{};
    comm_id remote_id{};
    padded_bytes<224> private_data{};
};

// SIDR_REQ
struct lookup_request {
    static constexpr ib::mad_attribute attribute{0x17};
    comm_id request_id{};
    std::uint16_t pkey = 0;
    service_id service{};
    padded_bytes<216> private_data{};
};

// SIDR_REP
struct lookup_reply {
    static constexpr ib::mad_attribute attribute{0x18};
    comm_id request_id{};
    lookup_status status{};
    std::uint32_t qpn = 0;
    service_id service{};
    std::uint32_t qkey = 0;
    padded_bytes<136> private_data{};
};

// LAP
struct path_request {
    static constexpr ib::mad_attribute attribute{0x19};
    comm_id local_id{};
    comm_id remote_id{};
    std::uint32_t remote_qpn = 0;
    std::uint8_t remote_response_time = 0;
    path alternate;
    padded_bytes<168> private_data{};
};

// APR
struct path_reply {
    static constexpr ib::mad_attribute attribute{0x1a};
    comm_id local_id{};
    comm_id remote_id{};
    path_status status{};
    padded_bytes<148> private_data{};
};

using message =
    std::variant<request, receipt, rejection, reply, ready_to_use, disconnect_request,
                 disconnect_reply, lookup_request, lookup_reply, path_request, path_reply>;

[[nodiscard]] ib::mad encode(message content, std::uint64_t transaction);

// Empty unless it is a Send of this class and version with one of the attributes above.
[[nodiscard]] std::optional<message> decode(const ib::mad& packet);

} // namespace uhca::cm
