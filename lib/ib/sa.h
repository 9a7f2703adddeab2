// Subnet administration: its header and records (IBA volume 1, 15.2; libibumad's umad_sa.h).
#pragma once

#include "ib/mad.h"

#include <utility>

namespace uhca::ib::sa {

inline constexpr std::uint8_t class_version = 2;

// These count from the start of the MAD.
namespace header {
inline constexpr mad_field<288, 64> sm_key{};
inline constexpr mad_field<352, 16> record_words{}; // a table's stride, in units of 8 bytes
inline constexpr mad_field<384, 64> components{};   // which fields of the record count
inline constexpr std::size_t size = data_offset(mad_class::subnet_administration);
} // namespace header

namespace status {
inline constexpr mad_status no_resources{0x100};
inline constexpr mad_status invalid_request{0x200};
inline constexpr mad_status no_records{0x300};
inline constexpr mad_status too_many_records{0x400};
inline constexpr mad_status invalid_gid{0x500};
inline constexpr mad_status insufficient_components{0x600};
inline constexpr mad_status denied{0x700};
} // namespace status

// How a request's MTU, rate or lifetime limits the answer's. `best` is the largest MTU or rate, and
// the shortest lifetime.
enum class selector : std::uint8_t { greater, less, exactly, best };

// The codes are those of ibv_rate, and are not in order of speed.
enum class rate : std::uint8_t { gbps_2_5 = 2, gbps_10 = 3, gbps_20 = 6 };

inline constexpr std::array<std::uint32_t, 23> megabits_by_rate{
    0,       0,       2'500,   10'000, 30'000, 5'000,   20'000,  40'000,
    60'000,  80'000,  120'000, 14'000, 56'000, 112'000, 168'000, 25'000,
    100'000, 200'000, 300'000, 28'000, 50'000, 400'000, 600'000};

// 0 for a code that means nothing.
[[nodiscard]] constexpr std::uint32_t megabits_of(rate code) {
    const auto index = static_cast<std::size_t>(code);
    return index < megabits_by_rate.size() ? megabits_by_rate[index] : 0;
}

// The fastest rate that a link of this speed can carry.
[[nodiscard]] constexpr rate rate_within(std::uint32_t megabits) {
    rate best = rate::gbps_2_5;
    for (std::size_t code = 0; code < megabits_by_rate.size(); ++code) {
        if (megabits_by_rate[code] <= megabits && megabits_by_rate[code] > megabits_of(best)) {
            best = static_cast<rate>(code);
        }
    }
    return best;
}

// A field of a record, and its bit in the component mask.
template <unsigned Bit, typename Field>
struct component : Field {
    static constexpr std::uint64_t bit = std::uint64_t{1} << Bit;
};

// A record's fields are static members, and it converts to a span: `path.dlid.of(path)`.
template <std::uint16_t Attribute, std::size_t Size>
struct record : std::array<std::uint8_t, Size> {
    static_assert(Size % 8 == 0);
    static constexpr mad_attribute attribute{Attribute};
};

struct node_record : record<0x11, 112> {
    static constexpr component<0, mad_field<0, 16, ib::lid>> lid{};
    static constexpr mad_block<32, 320> node_info{};
    static constexpr mad_block<352, 512> description{};
};

struct port_record : record<0x12, 72> {
    static constexpr component<0, mad_field<0, 16, ib::lid>> lid{};
    static constexpr component<1, mad_field<16, 8>> port{};
    static constexpr mad_block<32, 512> port_info{};
};

struct path_record : record<0x35, 64> {
    static constexpr mad_field<0, 64> service_id{};
    static constexpr std::uint64_t service_id_bits = 3;
    static constexpr component<2, mad_gid_field<64>> dgid{};
    static constexpr component<3, mad_gid_field<192>> sgid{};
    static constexpr component<4, mad_field<320, 16, lid>> dlid{};
    static constexpr component<5, mad_field<336, 16, lid>> slid{};
    static constexpr component<6, mad_flag<352>> raw_traffic{};
    static constexpr component<8, mad_field<356, 20>> flow_label{};
    static constexpr component<9, mad_field<376, 8>> hop_limit{};
    static constexpr component<10, mad_field<384, 8>> traffic_class{};
    static constexpr component<11, mad_flag<392>> reversible{};
    static constexpr component<12, mad_field<393, 7>> path_count{};
    static constexpr component<13, mad_field<400, 16>> pkey{};
    static constexpr component<14, mad_field<416, 12>> qos_class{};
    static constexpr component<15, mad_field<428, 4>> service_level{};
    static constexpr component<16, mad_field<432, 2, selector>> mtu_selector{};
    static constexpr component<17, mad_field<434, 6>> mtu{};
    static constexpr component<18, mad_field<440, 2, selector>> rate_selector{};
    static constexpr component<19, mad_field<442, 6, sa::rate>> rate{};
    static constexpr component<20, mad_field<448, 2, selector>> lifetime_selector{};
    static constexpr component<21, mad_field<450, 6>> lifetime{};
    static constexpr component<22, mad_field<456, 8>> preference{};
};

// The bits of a join state.
namespace join {
inline constexpr std::uint8_t full_member = 1;
inline constexpr std::uint8_t non_member = 2;
inline constexpr std::uint8_t send_only_non_member = 4;
inline constexpr std::uint8_t send_only_full_member = 8;
inline constexpr std::uint8_t creating = full_member | send_only_full_member;
inline constexpr std::uint8_t receiving = full_member | non_member;
} // namespace join

struct member_record : record<0x38, 56> {
    static constexpr component<0, mad_gid_field<0>> mgid{};
    static constexpr component<1, mad_gid_field<128>> port_gid{};
    static constexpr component<2, mad_field<256, 32>> qkey{};
    static constexpr component<3, mad_field<288, 16, lid>> mlid{};
    static constexpr component<4, mad_field<304, 2, selector>> mtu_selector{};
    static constexpr component<5, mad_field<306, 6>> mtu{};
    static constexpr component<6, mad_field<312, 8>> traffic_class{};
    static constexpr component<7, mad_field<320, 16>> pkey{};
    static constexpr component<8, mad_field<336, 2, selector>> rate_selector{};
    static constexpr component<9, mad_field<338, 6, sa::rate>> rate{};
    static constexpr component<10, mad_field<344, 2, selector>> lifetime_selector{};
    static constexpr component<11, mad_field<346, 6>> lifetime{};
    static constexpr component<12, mad_field<352, 4>> service_level{};
    static constexpr component<13, mad_field<356, 20>> flow_label{};
    static constexpr component<14, mad_field<376, 8>> hop_limit{};
    static constexpr component<15, mad_field<384, 4>> scope{};
    static constexpr component<16, mad_field<388, 4>> join_state{};
    static constexpr component<17, mad_flag<392>> proxy_join{};
};

// A record, and which of its fields count: `wanted.with(path_record::dlid, lid{3})`.
template <typename Record>
struct query {
    Record record{};
    std::uint64_t components = 0;

    template <typename Component, typename Value>
    constexpr query& with(const Component& field, const Value& value) {
        field.set(record, static_cast<decltype(field.of(record))>(value));
        components |= Component::bit;
        return *this;
    }
    template <typename Component>
    [[nodiscard]] constexpr bool has(const Component& /*field*/) const {
        return (components & Component::bit) != 0;
    }

    [[nodiscard]] constexpr mad as_mad(mad_method method) const {
        mad made =
            make_mad(mad_class::subnet_administration, class_version, method, Record::attribute);
        header::components.set(made, components);
        std::ranges::copy(record, made.payload().begin());
        return made;
    }
    [[nodiscard]] static constexpr query in(const mad& packet) {
        query found{.components = header::components.of(packet)};
        std::ranges::copy(const_mad_bytes{packet}.subspan(header::size, sizeof(Record)),
                          found.record.begin());
        return found;
    }
};

// IPoIB's broadcast group of a partition, at link-local scope (RFC 4391, section 4).
[[nodiscard]] constexpr gid broadcast_gid(std::uint16_t pkey) {
    return make_gid(0xff12'401b'8000'0000 | std::uint64_t{pkey} << 16, 0xffff'ffff);
}
inline constexpr std::uint32_t broadcast_qkey = 0x0b1b;

} // namespace uhca::ib::sa
