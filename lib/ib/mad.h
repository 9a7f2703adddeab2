// Management datagrams: what all classes share (IBA volume 1, 13.4; libibumad's umad_types.h).
#pragma once

#include "hw/big_endian.h"
#include "ib/link.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

namespace uhca::ib {

using mad_bytes = std::span<std::uint8_t>;
using const_mad_bytes = std::span<const std::uint8_t>;

inline constexpr std::size_t mad_size = 256;
inline constexpr std::uint8_t mad_base_version = 1;
inline constexpr std::uint32_t subnet_management_qpn = 0;
inline constexpr std::uint32_t general_services_qpn = 1;
inline constexpr std::uint32_t general_services_qkey = 0x8001'0000;
inline constexpr lid permissive_lid{0xffff};

// Any value of these types may arrive; only those that we use have names.
enum class mad_class : std::uint8_t {
    subnet_lid_routed = 0x01,
    subnet_administration = 0x03,
    performance = 0x04,
    baseboard = 0x05,
    device_management = 0x06,
    communication = 0x07,
    snmp = 0x08,
    device_administration = 0x10,
    boot_information = 0x12,
    congestion_control = 0x21,
    first_with_oui = 0x30,
    last_with_oui = 0x4f,
    subnet_directed_route = 0x81,
};

enum class mad_method : std::uint8_t {
    get = 0x01,
    set = 0x02,
    send = 0x03,
    trap = 0x05,
    report = 0x06,
    trap_repress = 0x07,
    get_table = 0x12,
    get_trace_table = 0x13,
    get_multi = 0x14,
    remove = 0x15, // the SA's Delete
    get_response = 0x81,
    report_response = 0x86,
    get_table_response = 0x92,
    get_multi_response = 0x94,
    remove_response = 0x95,
};
inline constexpr std::uint8_t mad_response_bit = 0x80;

// A class's own codes are in the high byte.
enum class mad_status : std::uint16_t {
    success = 0,
    busy = 1,
    redirect = 2,
    bad_version = 1 << 2,
    unsupported_method = 2 << 2,
    unsupported_attribute = 3 << 2, // the combination of method and attribute
    invalid_value = 7 << 2,
};

// Each class numbers its own attributes, beyond these.
enum class mad_attribute : std::uint16_t { class_port_info = 1, notice = 2, inform_info = 3 };

[[nodiscard]] constexpr bool is_subnet_management(mad_class kind) {
    return kind == mad_class::subnet_lid_routed || kind == mad_class::subnet_directed_route;
}
[[nodiscard]] constexpr bool has_oui(mad_class kind) {
    return kind >= mad_class::first_with_oui && kind <= mad_class::last_with_oui;
}
[[nodiscard]] constexpr std::uint32_t qpn_of(mad_class kind) {
    return is_subnet_management(kind) ? subnet_management_qpn : general_services_qpn;
}

// Whether the class has an RMPP header after the common one.
[[nodiscard]] constexpr bool has_rmpp(mad_class kind) {
    return kind == mad_class::subnet_administration || kind == mad_class::device_management ||
           kind == mad_class::device_administration || kind == mad_class::boot_information ||
           has_oui(kind);
}

// Where the attribute starts. RMPP repeats everything before it in each segment.
[[nodiscard]] constexpr std::size_t data_offset(mad_class kind) {
    if (kind == mad_class::subnet_administration) {
        return 56;
    }
    if (has_oui(kind)) {
        return 40;
    }
    const bool padded = is_subnet_management(kind) || has_rmpp(kind) ||
                        kind == mad_class::performance || kind == mad_class::baseboard;
    return padded ? 64 : 24;
}

[[nodiscard]] constexpr mad_method response_to(mad_method request) {
    if (request == mad_method::trap) {
        return mad_method::trap_repress;
    }
    const mad_method answered = request == mad_method::set ? mad_method::get : request;
    return static_cast<mad_method>(static_cast<std::uint8_t>(answered) | mad_response_bit);
}

template <unsigned Bits>
using unsigned_for = std::conditional_t<
    Bits <= 8, std::uint8_t,
    std::conditional_t<Bits <= 16, std::uint16_t,
                       std::conditional_t<Bits <= 32, std::uint32_t, std::uint64_t>>>;

// A number of `Width` bits that starts `Offset` bits into an attribute, as the specification's
// tables count: from the most significant bit of byte 0. Value may be an enum or bool.
//   inline constexpr mad_field<128, 16, lid> base_lid{};
//   base_lid.set(smp.payload(), base_lid.of(other.payload()));
template <unsigned Offset, unsigned Width, typename Value = unsigned_for<Width>>
    requires(Width > 0 && (Offset % 8) + Width <= 64)
struct mad_field {
    static constexpr std::size_t end_byte = (Offset + Width + 7) / 8; // `bytes` must reach this far

    [[nodiscard]] constexpr Value of(const_mad_bytes bytes) const {
        return static_cast<Value>((gather(bytes) & mask) >> shift);
    }
    constexpr void set(mad_bytes bytes, Value value) const {
        std::uint64_t word =
            (gather(bytes) & ~mask) | ((static_cast<std::uint64_t>(value) << shift) & mask);
        for (std::size_t at = end_byte; at-- > Offset / 8; word >>= 8) {
            bytes[at] = static_cast<std::uint8_t>(word);
        }
    }

private:
    static constexpr unsigned shift = (end_byte * 8) - Offset - Width;
    static constexpr std::uint64_t mask = (~std::uint64_t{0} >> (64 - Width)) << shift;

    static constexpr std::uint64_t gather(const_mad_bytes bytes) {
        std::uint64_t word = 0;
        for (std::size_t at = Offset / 8; at < end_byte; ++at) {
            word = word << 8 | bytes[at];
        }
        return word;
    }
};

template <unsigned Offset>
using mad_flag = mad_field<Offset, 1, bool>;

template <unsigned Offset>
struct mad_gid_field {
    [[nodiscard]] constexpr gid of(const_mad_bytes bytes) const {
        return make_gid(prefix.of(bytes), guid.of(bytes));
    }
    constexpr void set(mad_bytes bytes, const gid& value) const {
        prefix.set(bytes, std::uint64_t{value[0].value()} << 32 | value[1].value());
        guid.set(bytes, std::uint64_t{value[2].value()} << 32 | value[3].value());
    }

    static constexpr mad_field<Offset, 64> prefix{};
    static constexpr mad_field<Offset + 64, 64> guid{};
};

// Whole bytes: a text, private data, or one attribute inside another. Offset and Width are in bits.
template <unsigned Offset, unsigned Width>
    requires(Offset % 8 == 0 && Width % 8 == 0)
struct mad_block {
    static constexpr std::size_t size = Width / 8;

    [[nodiscard]] constexpr const_mad_bytes of(const_mad_bytes bytes) const {
        return bytes.subspan(Offset / 8, size);
    }
    [[nodiscard]] constexpr mad_bytes in(mad_bytes bytes) const {
        return bytes.subspan(Offset / 8, size);
    }
    // Cuts what is too long, and pads with zeros.
    constexpr void set(mad_bytes bytes, const_mad_bytes value) const {
        const auto copied =
            std::ranges::copy(value.first(std::min(size, value.size())), in(bytes).begin());
        std::fill(copied.out, in(bytes).end(), std::uint8_t{0});
    }
};

// The headers. Unlike an attribute's fields, these count from the start of the MAD.
namespace mad_header {
inline constexpr std::size_t size = 24;
inline constexpr mad_field<0, 8> base_version{};
inline constexpr mad_field<8, 8, mad_class> management_class{};
inline constexpr mad_field<16, 8> class_version{};
inline constexpr mad_field<24, 8, mad_method> method{};
inline constexpr mad_field<32, 16, mad_status> status{};
inline constexpr mad_field<48, 16> class_specific{};
inline constexpr mad_field<64, 64> transaction{};
inline constexpr mad_field<128, 16, mad_attribute> attribute{};
inline constexpr mad_field<160, 32> modifier{};

// A directed-route SMP keeps its direction in the status's top bit.
inline constexpr mad_flag<32> returning{};
inline constexpr mad_field<33, 15, mad_status> directed_status{};

inline constexpr mad_field<296, 24> oui{}; // where has_oui()
} // namespace mad_header

// One datagram. It converts to a span of its bytes, so `mad_header::modifier.set(packet, 1)` works.
struct alignas(8) mad : std::array<std::uint8_t, mad_size> {
    [[nodiscard]] constexpr mad_class management_class() const {
        return mad_header::management_class.of(*this);
    }
    [[nodiscard]] constexpr mad_method method() const { return mad_header::method.of(*this); }
    [[nodiscard]] constexpr mad_attribute attribute() const {
        return mad_header::attribute.of(*this);
    }
    [[nodiscard]] constexpr std::uint32_t modifier() const {
        return mad_header::modifier.of(*this);
    }
    [[nodiscard]] constexpr std::uint64_t transaction() const {
        return mad_header::transaction.of(*this);
    }
    [[nodiscard]] constexpr bool is_directed() const {
        return management_class() == mad_class::subnet_directed_route;
    }
    [[nodiscard]] constexpr mad_status status() const {
        return is_directed() ? mad_header::directed_status.of(*this) : mad_header::status.of(*this);
    }

    [[nodiscard]] constexpr bool is_response() const {
        const bool baseboard_reply = management_class() == mad_class::baseboard &&
                                     method() == mad_method::send && (modifier() & 1) != 0;
        return (static_cast<std::uint8_t>(method()) & mad_response_bit) != 0 ||
               method() == mad_method::trap_repress || baseboard_reply;
    }

    // The attribute's bytes.
    [[nodiscard]] constexpr mad_bytes payload() {
        return mad_bytes{*this}.subspan(data_offset(management_class()), payload_size());
    }
    [[nodiscard]] constexpr const_mad_bytes payload() const {
        return const_mad_bytes{*this}.subspan(data_offset(management_class()), payload_size());
    }

private:
    [[nodiscard]] constexpr std::size_t payload_size() const {
        constexpr std::size_t smp_payload = 64; // the paths follow it
        return is_subnet_management(management_class())
                   ? smp_payload
                   : mad_size - data_offset(management_class());
    }
};
static_assert(sizeof(mad) == mad_size && std::is_trivially_copyable_v<mad>);

[[nodiscard]] constexpr mad make_mad(mad_class kind, std::uint8_t class_version, mad_method method,
                                     mad_attribute attribute, std::uint32_t modifier = 0) {
    mad made{};
    mad_header::base_version.set(made, mad_base_version);
    mad_header::management_class.set(made, kind);
    mad_header::class_version.set(made, class_version);
    mad_header::method.set(made, method);
    mad_header::attribute.set(made, attribute);
    mad_header::modifier.set(made, modifier);
    return made;
}

// The request turned round, with its payload still in place.
[[nodiscard]] constexpr mad make_response(mad request, mad_status status = mad_status::success) {
    mad_header::method.set(request, response_to(request.method()));
    mad_header::status.set(request, status);
    if (request.is_directed()) {
        mad_header::returning.set(request, true);
    }
    return request;
}

// ClassPortInfo, which every class but subnet management has.
namespace class_port_info {
inline constexpr mad_field<0, 8> base_version{};
inline constexpr mad_field<8, 8> class_version{};
inline constexpr mad_field<16, 16> capabilities{};
inline constexpr mad_field<32, 27> more_capabilities{};
inline constexpr mad_field<59, 5> response_time{};
inline constexpr std::size_t size = 72;
} // namespace class_port_info

} // namespace uhca::ib
