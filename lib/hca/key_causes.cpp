#include "hca/key_causes.h"

#include "hca/keys.h"

#include <optional>

namespace uhca::hca {
namespace {

using memory::region_state;

// The middle of a sentence, between what was tried and which key it had.
struct broken_rule {
    template <typename... Facts>
    explicit broken_rule(cause<sizeof...(Facts)> clause, Facts... named)
        : text(clause.text), count(sizeof...(Facts)) {
        std::ranges::copy(std::array<fact, sizeof...(Facts)>{fact{named}...}, facts.begin());
    }

    std::string_view text;
    std::array<fact, 3> facts{0, 0, 0};
    std::size_t count;
};

std::optional<broken_rule> check_identity(const memory::region& entry, hw::memory_key key) {
    const memory::region_identity identity = entry.identity.observe();
    if (entry.id.get() == 0) {
        return broken_rule{"uses a key that its host never gave out"};
    }
    if (identity.state == region_state::absent ||
        (identity.key == key && identity.state == region_state::closing)) {
        return broken_rule{"uses a key that has been deregistered, or never was one"};
    }
    if (identity.key != key) {
        return broken_rule{"uses a stale or wrong key: the one in its place is now {}",
                           identity.key};
    }
    if (identity.state == region_state::revoked) {
        return entry.is_window.get()
                   ? broken_rule{"uses a memory window that is not bound"}
                   : broken_rule{"uses a region whose memory has been unmapped or freed"};
    }
    return std::nullopt;
}

std::optional<broken_rule> check_range(const memory::region& entry, const denied_key& denied) {
    const std::uint64_t start = entry.iova.get();
    const std::uint64_t length = entry.length.get();
    if (denied.iova < start) {
        return broken_rule{"starts {} before its region of {} at {}",
                           fact::bytes(start - denied.iova), fact::bytes(length), fact::hex(start)};
    }
    const std::uint64_t offset = denied.iova - start;
    if (offset > length) {
        return broken_rule{"starts {} past its region of {} at {}", fact::bytes(offset - length),
                           fact::bytes(length), fact::hex(start)};
    }
    if (denied.length > length - offset) {
        return broken_rule{"ends {} past its region of {} at {}",
                           fact::bytes(denied.length - (length - offset)), fact::bytes(length),
                           fact::hex(start)};
    }
    return std::nullopt;
}

broken_rule find_rule(const key_space& keys, const denied_key& denied) {
    const memory::region& entry = entry_for(keys, denied.key);
    if (const auto rule = check_identity(entry, denied.key)) {
        return *rule;
    }
    if (entry.pd.get() != keys.pd) {
        return broken_rule{"uses a key of PD {}, but its queue is in PD {}", entry.pd.get(),
                           keys.pd};
    }
    if (entry.is_window.get() && denied.use != key_use::remote) {
        return broken_rule{"uses the key of a memory window, where only a region's will do"};
    }
    if (!memory::grants(entry.rights.get(), denied.needed)) {
        return broken_rule{"needs {}, which its key does not have", denied.needed};
    }
    if (const auto rule = check_range(entry, denied)) {
        return *rule;
    }
    const hw::memory_key target = entry.window_target.get();
    return (entry.is_window.get() ? check_identity(entry_for(keys, target), target) : std::nullopt)
        .value_or(broken_rule{"uses a key that was being changed just then"});
}

std::string_view subject_for(key_use use) {
    switch (use) {
    case key_use::local_buffer:
        return "{}'s buffer of {} ";
    case key_use::receive_buffer:
        return "the receive buffer for {}, with {} to take, ";
    case key_use::address_vector:
        return "{}'s address handle of {} ";
    default:
        return "{} of {} ";
    }
}

} // namespace

[[gnu::noinline]] void explain_denial(device& dev, fate result, parties who, const key_space& keys,
                                      denied_key denied) {
    const broken_rule rule = find_rule(keys, denied);
    const std::string_view key =
        denied.use == key_use::remote ? " (rkey {}, address {})" : " (lkey {}, address {})";
    decltype(incident::cause) clause{};
    char* end = clause.data();
    for (const std::string_view part : {subject_for(denied.use), rule.text, key}) {
        end = std::ranges::copy(part, end).out;
    }
    std::array<fact, 7> facts{denied.operation,
                              fact::bytes(denied.length),
                              rule.facts[0],
                              rule.facts[1],
                              rule.facts[2],
                              0,
                              0};
    facts[2 + rule.count] = denied.key;
    facts[3 + rule.count] = fact::hex(denied.iova);
    record(dev, result, who, {clause.data(), end}, std::span{facts}.first(4 + rule.count));
}

} // namespace uhca::hca
