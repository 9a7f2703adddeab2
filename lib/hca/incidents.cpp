#include "hca/incidents.h"

#include <optional>

namespace uhca::hca {
namespace {

// How many entries an incident may try, from the one that its fingerprint names.
constexpr std::size_t reach = 16;

std::uint64_t mixed(std::uint64_t hash, std::uint64_t word) {
    constexpr std::uint64_t scatter = 0x9e37'79b9'7f4a'7c15;
    return std::rotl((hash ^ word) * scatter, 32);
}

std::uint32_t fingerprint_of(fate result, const parties& who, std::string_view clause,
                             std::span<const fact> facts) {
    std::uint64_t hash = std::hash<std::string_view>{}(clause);
    for (const party& end : {who.requester, who.responder}) {
        hash = mixed(mixed(mixed(hash, static_cast<std::uint64_t>(end.host)),
                           static_cast<std::uint64_t>(end.lid)),
                     end.qpn);
    }
    // Drops can come by the million, each with an address or a PSN of its own. Anything else stops
    // a QP, and its numbers are worth a line.
    for (const fact& named : facts) {
        const bool varies = named.kind == fact_kind::number || named.kind == fact_kind::hex ||
                            named.kind == fact_kind::bytes;
        hash = mixed(hash, result == fate::dropped && varies ? 0 : named.value);
    }
    return static_cast<std::uint32_t>(hash) | 1U << 31;
}

bool count_again(cell<incident_ticket>& ticket, std::uint32_t fingerprint) {
    incident_ticket seen = ticket.get();
    while (seen.fingerprint == fingerprint && seen.count != 0) {
        if (ticket.atomic().compare_exchange_weak(
                seen, {fingerprint, std::max(seen.count, seen.count + 1)})) {
            return true;
        }
    }
    return false;
}

bool reserve(cell<incident_ticket>& ticket, process_id writer) {
    incident_ticket free{};
    return ticket.get() == free &&
           ticket.atomic().compare_exchange_strong(free, {static_cast<std::uint32_t>(writer), 0});
}

// The first entry within reach that `takes` accepts.
template <typename Predicate>
std::optional<std::size_t> find_entry(incident_table& table, std::uint32_t fingerprint,
                                      Predicate takes) {
    for (std::size_t step = 0; step < reach; ++step) {
        if (const std::size_t index = (fingerprint + step) % incident_table::capacity;
            takes(table.tickets[index])) {
            return index;
        }
    }
    return std::nullopt;
}

} // namespace

[[gnu::noinline]] void record(device& dev, fate result, const parties& who, std::string_view clause,
                              std::span<const fact> facts) noexcept {
    incident_table& table = dev.state.incidents;
    const std::uint32_t fingerprint = fingerprint_of(result, who, clause, facts);
    if (find_entry(table, fingerprint,
                   [&](auto& ticket) { return count_again(ticket, fingerprint); })) {
        return;
    }
    if (const auto index = find_entry(table, fingerprint,
                                      [&](auto& ticket) { return reserve(ticket, dev.self); })) {
        incident& entry = table.entries[*index];
        entry = {clock::now().time_since_epoch().count(), who.requester, who.responder, result};
        std::ranges::transform(facts, entry.kinds.begin(), &fact::kind);
        std::ranges::transform(facts, entry.values.begin(), &fact::value);
        std::ranges::copy(clause, entry.cause.begin());
        table.tickets[*index].atomic().store({fingerprint, 1});
    } else {
        table.lost.atomic().fetch_add(1);
    }
    // The daemon clears this before its last look, so one of the two sees the other's store.
    if (!table.watched.atomic().exchange(true)) {
        dev.daemon.notify({{}, object_kind::incidents, 0});
    }
}

std::vector<incident_run> take_incidents(incident_table& table) {
    std::vector<incident_run> taken;
    for (std::size_t index = 0; index < incident_table::capacity; ++index) {
        if (cell<incident_ticket>& ticket = table.tickets[index];
            ticket.atomic().load().count != 0) {
            const incident first = table.entries[index];
            const incident_ticket last = ticket.atomic().exchange({});
            taken.push_back({first, last.fingerprint, last.count});
        }
    }
    std::ranges::sort(taken, {}, [](const incident_run& run) { return run.first.time; });
    return taken;
}

void release_incidents(incident_table& table, process_id dead) {
    for (cell<incident_ticket>& ticket : table.tickets) {
        if (ticket.get() == incident_ticket{static_cast<std::uint32_t>(dead), 0}) {
            ticket.set({});
        }
    }
}

} // namespace uhca::hca
