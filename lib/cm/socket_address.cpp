#include "cm/socket_address.h"

#include <cstring>
#include <infiniband/ib.h>
#include <netinet/in.h>

namespace uhca::cm {
namespace {

constexpr std::uint64_t port_bits = 0xffff;

constexpr ib::mad_field<0, 8> header_version{};
constexpr ib::mad_field<8, 4> ip_version{};
constexpr ib::mad_field<16, 16> source_port{};
constexpr ib::mad_block<32, 128> source_address{};
constexpr ib::mad_block<160, 128> destination_address{};

// An IPv4 address is the last 4 bytes of its field.
std::size_t address_bytes(bool is_v4) {
    return is_v4 ? sizeof(in_addr) : sizeof(in6_addr);
}

template <typename Address>
Address take(std::span<const std::byte> bytes) {
    if (bytes.size() < sizeof(Address)) {
        os::fail(EINVAL);
    }
    Address taken{};
    std::memcpy(&taken, bytes.data(), sizeof(taken));
    return taken;
}

std::uint16_t put(std::span<std::byte> bytes, const void* address, std::size_t size) {
    std::memcpy(bytes.data(), address, std::min(size, bytes.size()));
    return static_cast<std::uint16_t>(size);
}

} // namespace

socket_address socket_address::parse(std::span<const std::byte> bytes) {
    socket_address parsed{.family = take<sa_family_t>(bytes)};
    if (parsed.family == AF_INET) {
        const auto given = take<sockaddr_in>(bytes);
        parsed.address = ip_address::v4(ntohl(given.sin_addr.s_addr));
        parsed.port = ntohs(given.sin_port);
    } else if (parsed.family == AF_INET6) {
        const auto given = take<sockaddr_in6>(bytes);
        parsed.address = std::bit_cast<ip_address>(given.sin6_addr);
        parsed.port = ntohs(given.sin6_port);
        parsed.scope = given.sin6_scope_id;
    } else if (parsed.is_ib()) {
        const auto given = take<sockaddr_ib>(bytes);
        parsed.address = std::bit_cast<ip_address>(given.sib_addr);
        parsed.port = static_cast<std::uint16_t>(be64toh(given.sib_sid & given.sib_sid_mask));
        parsed.pkey = ntohs(given.sib_pkey);
        parsed.service_prefix = be64toh(given.sib_sid) & ~port_bits;
        parsed.prefix_mask = be64toh(given.sib_sid_mask) & ~port_bits;
        // A destination's service ID counts whole, and programs leave its mask out.
        if (given.sib_sid_mask == 0) {
            parsed.port = static_cast<std::uint16_t>(be64toh(given.sib_sid));
        }
    } else {
        os::fail(EINVAL);
    }
    return parsed;
}

socket_address socket_address::of_gid(const ib::gid& gid, std::uint16_t pkey, service_id service) {
    const auto number = static_cast<std::uint64_t>(service);
    return {.family = AF_IB,
            .address = std::bit_cast<ip_address>(gid),
            .port = static_cast<std::uint16_t>(number),
            .pkey = pkey,
            .service_prefix = number & ~port_bits,
            .prefix_mask = ~port_bits};
}

std::uint16_t socket_address::write_to(std::span<std::byte> bytes) const {
    if (family == AF_UNSPEC) {
        return 0;
    }
    if (is_ib()) {
        const sockaddr_ib made{.sib_family = AF_IB,
                               .sib_pkey = htons(pkey),
                               .sib_addr = std::bit_cast<ib_addr>(address),
                               .sib_sid = htobe64(service_prefix | port),
                               .sib_sid_mask = htobe64(prefix_mask | port_bits)};
        return put(bytes, &made, sizeof(made));
    }
    if (family == AF_INET) {
        const sockaddr_storage made = address.to_socket(port);
        return put(bytes, &made, sizeof(sockaddr_in));
    }
    const sockaddr_in6 made{AF_INET6, htons(port), 0, std::bit_cast<in6_addr>(address), scope};
    return put(bytes, &made, sizeof(made));
}

std::string socket_address::text() const {
    if (family == AF_UNSPEC) {
        return {};
    }
    return (address.is_v4() ? address.text() : "[" + address.text() + "]") + ":" +
           std::to_string(port);
}

std::optional<ip_header> ip_header::parse(ib::const_mad_bytes private_data) {
    const std::uint8_t version = ip_version.of(private_data);
    if (header_version.of(private_data) != 0 || (version != 4 && version != 6)) {
        return std::nullopt;
    }
    const auto address_in = [is_v4 = version == 4](ib::const_mad_bytes field) {
        return socket_address{
            static_cast<sa_family_t>(is_v4 ? AF_INET : AF_INET6),
            ip_address::from_bytes(field.last(address_bytes(is_v4))).value_or(ip_address{})};
    };
    ip_header parsed{address_in(source_address.of(private_data)),
                     address_in(destination_address.of(private_data))};
    parsed.source.port = source_port.of(private_data);
    return parsed;
}

std::array<std::uint8_t, ip_header::size> ip_header::bytes() const {
    const bool is_v4 = destination.address.is_v4();
    std::array<std::uint8_t, size> made{};
    const auto write = [count = address_bytes(is_v4)](ib::mad_bytes field, const ip_address& from) {
        std::ranges::copy(std::span{from.bytes}.last(count), field.last(count).begin());
    };
    ip_version.set(made, is_v4 ? 4 : 6);
    source_port.set(made, source.port);
    write(source_address.in(made), source.address);
    write(destination_address.in(made), destination.address);
    return made;
}

std::optional<comparison> ip_header::filter_for(const socket_address& listening,
                                                bool own_family_only) {
    const bool is_any = listening.address.is_any();
    if (listening.is_ib() || (is_any && !own_family_only)) {
        return std::nullopt;
    }
    comparison filter;
    std::ranges::copy(ip_header{{}, listening}.bytes(), filter.value.begin());
    ip_version.set(filter.mask, 0xf);
    if (!is_any) {
        std::ranges::fill(
            destination_address.in(filter.mask).last(address_bytes(listening.address.is_v4())),
            0xff);
    }
    return filter;
}

} // namespace uhca::cm
