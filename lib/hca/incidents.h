// Saying why: each place that fails a request or drops a packet gives the cause here, and the
// daemon puts it into the event log. Recording allocates nothing and waits for nobody. A flood only
// raises a count, and costs one system call in all.
#pragma once

#include "hca/device.h"

#include <algorithm>
#include <string_view>
#include <vector>

namespace uhca::hca {

// A number that a cause names, with the way to word it.
struct fact {
    // NOLINTBEGIN(google-explicit-constructor, hicpp-explicit-conversions)
    constexpr fact(fact_kind how, std::uint64_t number) : kind(how), value(number) {}
    constexpr fact(std::uint64_t number) : fact(fact_kind::number, number) {}
    constexpr fact(ib::lid address) : fact(fact_kind::number, address) {}
    constexpr fact(hw::memory_key key) : fact(fact_kind::hex, key) {}
    constexpr fact(hw::qp_state state) : fact(fact_kind::qp_state, state) {}        // INIT
    constexpr fact(hw::transport service) : fact(fact_kind::service, service) {}    // RC
    constexpr fact(hw::opcode operation) : fact(fact_kind::operation, operation) {} // a write
    constexpr fact(hw::syndrome status) : fact(fact_kind::status, status) {} // IBV_WC_LOC_LEN_ERR
    constexpr fact(port_id port) : fact(fact_kind::port, port) {}            // NODE:PORT
    constexpr fact(memory::right right) : fact(fact_kind::right, right) {}
    constexpr fact(std::chrono::microseconds time) : fact(fact_kind::microseconds, time.count()) {}
    // NOLINTEND(google-explicit-constructor, hicpp-explicit-conversions)

    [[nodiscard]] static constexpr fact hex(std::uint64_t number) {
        return {fact_kind::hex, number};
    }
    [[nodiscard]] static constexpr fact bytes(std::uint64_t count) {
        return {fact_kind::bytes, count};
    }

    fact_kind kind;
    std::uint64_t value;

private:
    template <typename Enum>
        requires std::is_enum_v<Enum>
    constexpr fact(fact_kind how, Enum named) : fact(how, static_cast<std::uint64_t>(named)) {}
};

// A clause with {} for each of its facts. One that is too long or miscounts does not compile.
template <std::size_t Facts>
struct cause {
    // NOLINTNEXTLINE(google-explicit-constructor, hicpp-explicit-conversions)
    consteval cause(const char* clause) : text(clause) {
        if (text.size() >= sizeof(incident::cause) || Facts > incident::max_facts ||
            std::ranges::count(text, '{') != Facts) {
            std::abort();
        }
    }

    std::string_view text;
};

// Whom an incident concerns.
struct parties {
    party requester;
    party responder;
};

[[nodiscard]] inline party party_of(const host& on, const qp& pair) {
    return {true, on.id, {}, pair.context.local_qpn.load()};
}
[[nodiscard]] inline party party_at(ib::lid address, std::uint32_t qpn) {
    return {false, {}, address, qpn};
}
// For a matter of the requester's own.
[[nodiscard]] inline parties only(const host& on, const qp& pair) {
    return {party_of(on, pair), {}};
}
[[nodiscard]] inline parties between(const envelope& headers) {
    return {party_at(headers.slid, headers.source_qpn),
            party_at(headers.dlid, headers.destination_qpn)};
}
// For a route that has reached its QP, which may be one member of a group.
[[nodiscard]] inline parties between(const route& way) {
    return {between(way.headers).requester, party_of(*way.to.on, *way.to.pair)};
}

// An unreliable responder just drops what it refuses.
[[nodiscard]] constexpr fate rejection(hw::transport service) {
    return service == hw::transport::rc ? fate::refused : fate::dropped;
}

[[gnu::cold]] void record(device& dev, fate result, const parties& who, std::string_view clause,
                          std::span<const fact> facts) noexcept;

template <typename... Facts>
[[gnu::cold, gnu::noinline]] void say_why(device& dev, fate result, parties who,
                                          cause<sizeof...(Facts)> clause, Facts... facts) noexcept {
    record(dev, result, who, clause.text, std::array<fact, sizeof...(Facts)>{fact{facts}...});
}

// The rest is for the daemon.

// Incidents of one fingerprint: the same cause, between the same parties.
struct incident_run {
    incident first;
    std::uint32_t fingerprint;
    std::uint32_t count;
};

// Empties the table, oldest first.
[[nodiscard]] std::vector<incident_run> take_incidents(incident_table& table);

// Frees what a dead process had half written.
void release_incidents(incident_table& table, process_id dead);

} // namespace uhca::hca
