// The MTU, rate and packet lifetime of a path or a group, and how a request's selectors limit them.
#pragma once

#include "ib/sa.h"
#include "ib/smp.h"

#include <optional>

namespace uhca::subnet::sm {

struct limits {
    std::uint8_t mtu; // a code
    std::uint32_t megabits;
    std::uint8_t lifetime;

    // Narrows it to what the link at a port carries.
    void cross(const ib::smp_data& port_info) {
        mtu = std::min(mtu, ib::port_info::neighbour_mtu.of(port_info));
        megabits = std::min(megabits, ib::port_info::rate_of(port_info).megabits());
    }

    // Record is a path or member record, here and below.
    template <typename Record>
    [[nodiscard]] static limits of(const Record& record) {
        return {Record::mtu.of(record), megabits_of(Record::rate.of(record)),
                Record::lifetime.of(record)};
    }

    template <typename Record>
    void write_to(Record& record) const {
        Record::mtu_selector.set(record, ib::sa::selector::exactly);
        Record::mtu.set(record, mtu);
        Record::rate_selector.set(record, ib::sa::selector::exactly);
        Record::rate.set(record, ib::sa::rate_within(megabits));
        Record::lifetime_selector.set(record, ib::sa::selector::exactly);
        Record::lifetime.set(record, lifetime);
    }

    bool operator==(const limits&) const = default;
};

// The value from `least` to `most` that a selector admits and that is nearest to `usual`.
[[nodiscard]] constexpr std::optional<std::uint32_t>
admitted(ib::sa::selector how, std::uint32_t asked, std::uint32_t usual, std::uint32_t least,
         std::uint32_t most) {
    using enum ib::sa::selector;
    std::uint32_t chosen = usual;
    if (how == exactly) {
        chosen = asked;
    } else if (how == greater && usual <= asked) {
        chosen = std::max(most, asked + 1);
    } else if (how == less && usual >= asked) {
        chosen = asked - 1;
    }
    return chosen >= least && chosen <= most ? std::optional{chosen} : std::nullopt;
}

// `usual`, changed as far as the request demands and `most` allows. A value counts only together
// with its selector.
template <typename Record>
[[nodiscard]] std::optional<limits> admitted(const ib::sa::query<Record>& wanted, limits usual,
                                             limits most) {
    const auto how = [&](const auto& selector, const auto& value) {
        return wanted.has(selector) && wanted.has(value) ? selector.of(wanted.record)
                                                         : ib::sa::selector::best;
    };
    const limits asked = limits::of(wanted.record);
    const auto mtu =
        admitted(how(Record::mtu_selector, Record::mtu), asked.mtu, usual.mtu, 1, most.mtu);
    const auto megabits =
        admitted(how(Record::rate_selector, Record::rate), asked.megabits, usual.megabits,
                 megabits_of(ib::sa::rate::gbps_2_5), most.megabits);
    const auto lifetime = admitted(how(Record::lifetime_selector, Record::lifetime), asked.lifetime,
                                   usual.lifetime, 0, most.lifetime);
    if (!mtu || !megabits || !lifetime) {
        return std::nullopt;
    }
    return limits{static_cast<std::uint8_t>(*mtu), *megabits, static_cast<std::uint8_t>(*lifetime)};
}

inline constexpr std::uint8_t longest_lifetime = 63;

// Whether a P_Key is of the one partition that this manager has.
[[nodiscard]] constexpr bool is_default_partition(std::uint16_t pkey) {
    return ib::pkeys_match(pkey, ib::default_pkey);
}

} // namespace uhca::subnet::sm
